site_name: gpusim
site_description: How long will this GPU kernel take, and why?
site_dir: build/site
use_directory_urls: false # so that the built site opens from the disk

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - Topics:
      - Describing a kernel:
          - PyTorch programs: programs.md
          - Triton kernels: triton.md
          - CUDA kernels: cuda.md
          - CuTe DSL, TileLang and cuTile:
              - Overview: languages.md
              - CuTe DSL: cute.md
              - TileLang: tilelang.md
              - cuTile: cutile.md
          - Recording a real run: recording.md
          - Built-in workloads: workloads.md
          - Attention: attention.md
          - A model's step: decoder.md
          - The kernel builder: kernels.md
      - Why is it slow?:
          - Results: results.md
          - Advice: advice.md
          - Reports: reports.md
          - Sweeps and tuning: studies.md
          - Worked studies: worked-studies.md
          - Two compilers, one kernel: compilers.md
      - Is it correct?:
          - Checking: checking.md
          - Hangs and races: races.md
          - Faults in global memory: global-memory.md
          - Layouts: layouts.md
          - Tile IR tokens: tileir.md
      - Hardware:
          - GPUs and what-ifs: gpus.md
          - Cache policies: policies.md
          - Hints, partial writes and translation: memory.md
          - Profiles: profiles.md
          - Calibration: calibration.md
      - Accuracy and speed:
          - H100 and H200: validation.md
          - B200 and MI300X: public-tables.md
          - Speed: speed.md
  - Reference:
      - Python API:
          - Overview: api/index.md
          - api/simulating.md
          - api/workloads.md
          - api/builder.md
          - api/studies.md
          - api/checking.md
          - api/layouts.md
          - api/rules.md
          - api/measurements.md
      - Files: files.md
      - Trace format: trace-format.md
      - Glossary: glossary.md
      - Changelog: changelog.md
  - Development:
      - Architecture: architecture.md
      - Contributing: contributing.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # fetch nothing from the network
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

extra_css: [style.css]

markdown_extensions:
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences
  - pymdownx.snippets:
      check_paths: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_section_style: list
            filters: ["!^_", "!^model_"] # the latter are pydantic's
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

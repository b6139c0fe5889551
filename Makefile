PYTHON ?= python3
VENV ?= .venv
TORCH ?= 2.13.0
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python

# uv installs no bytecode, so Python must be free to cache its own.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install engine demo test test-slow test-triton test-torch test-languages lint docs validation published libraries memory programs languages machine-code benchmarks studies

demo: install
	$(BIN)/gpusim run gemm m=4096 n=4096 k=4096
	$(BIN)/python workloads/scripts/compare_batching.py

install: $(VENV)/installed

# Compiles the engine into its cache, so that each test worker does not do so for itself.
engine: install
	$(BIN)/gpusim run copy count=1 >/dev/null

test: engine
	$(BIN)/pytest -n auto --dist worksteal -m "not slow"

# The exhaustive tests, of which `make test` runs a sample.
test-slow: engine
	$(BIN)/pytest -n auto --dist worksteal -m slow

# Every small kernel on every GPU, with Triton 3.9 and with 3.6.
test-triton: engine
	$(INSTALL) --target build/triton36 triton==3.6.0 "numpy<2.4"
	GPUSIM_WHOLE_ZOO=1 $(BIN)/pytest -n auto tests/triton
	GPUSIM_WHOLE_ZOO=1 PYTHONPATH=build/triton36 $(BIN)/pytest -n auto tests/triton

# The virtual GPU needs PyTorch, which is too heavy for `make test`. TORCH=2.11.0 tries another.
test-torch: engine build/torch-$(TORCH)
	PYTHONPATH=build/torch-$(TORCH) $(BIN)/pytest -n auto tests/capturing tests/manual -m "not slow"

build/torch-%: | install
	$(INSTALL) --target $@ torch==$*

# CuTe DSL, TileLang and cuTile. Their compilers are too heavy for `make test`.
test-languages: build/languages/installed
	build/languages/bin/pytest -n auto tests/languages tests/manual -k "cute or tilelang or cutile or compilers"

# It also gets the libraries whose kernels were measured.
build/languages/installed: pyproject.toml | install
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet torch==$(TORCH)
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --editable ".[cute,tilelang,cutile,torch]" \
		einops hypothesis pytest-xdist
	$(BIN)/uv pip install --quiet --python $(@D)/bin/python --no-deps \
		quack-kernels==0.6.5 flash-attn-4==4.0.0b43 tilegym==1.5.1
	$(@D)/bin/pip install --quiet --no-deps --ignore-requires-python tile-kernels==2.1.0
	touch $@

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Builds the manual in build/site. A broken link, or a page that the navigation lacks, fails it.
docs: install
	$(BIN)/mkdocs build --strict

# Remakes the errors that results quote, and the tables and plots in the docs.
validation: install
	$(BIN)/python validation/report.py
	$(BIN)/python validation/fast_mode.py
	$(BIN)/python validation/score_decoder.py

published: install
	$(BIN)/python validation/published.py $(DATA)

libraries: install
	$(BIN)/python validation/score_libraries.py $(DATA)

memory: install
	$(INSTALL) --target build/triton36 triton==3.6.0 "numpy<2.4"
	PYTHONPATH=build/triton36 $(BIN)/python validation/score_memory.py

programs: install
	$(BIN)/python validation/score_programs.py

languages: build/languages/installed
	for name in cute tilelang cutile; do \
		build/languages/bin/python validation/score_languages.py $$name || exit; done
	$(INSTALL) --target build/triton36 triton==3.6.0 "numpy<2.4"
	PYTHONPATH=build/triton36 build/languages/bin/python validation/score_compilers.py

machine-code: install
	$(BIN)/python validation/machine_code.py $(DATA)

studies: install
	for study in workloads/studies/*.toml; do \
		name=$$(basename $$study .toml); kind=plot; \
		case $$name in paged_kv|translation_reach) kind=heat-map;; esac; \
		$(BIN)/gpusim sweep $$study --$$kind docs/studies/$$name.png || exit; done

benchmarks: install
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	for name in engine compiling tags first_runs fast_mode large advice sweeps peers programs; do \
		$(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --no-deps nvidia-cutlass==4.2.0.0  # only for pycute, a test oracle
	touch $@

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-triton lint validation published benchmarks studies

demo: $(VENV)/installed
	$(BIN)/gpusim run gemm m=4096 n=4096 k=4096
	$(BIN)/python workloads/scripts/compare_batching.py

test: $(VENV)/installed
	$(BIN)/pytest -n auto

# Every small kernel on every GPU, with the newest Triton and with 3.6.
test-triton: $(VENV)/installed
	$(BIN)/pip install --quiet --upgrade --target build/triton36 triton==3.6.0 "numpy<2.4"
	GPUSIM_WHOLE_ZOO=1 $(BIN)/pytest -n auto tests/triton
	GPUSIM_WHOLE_ZOO=1 PYTHONPATH=build/triton36 $(BIN)/pytest -n auto tests/triton

lint: $(VENV)/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Remakes the errors that results quote, and the tables and plots in the docs.
validation: $(VENV)/installed
	$(BIN)/python validation/report.py
	$(BIN)/python validation/fast_mode.py

published: $(VENV)/installed
	$(BIN)/python validation/published.py $(DATA)

studies: $(VENV)/installed
	for study in workloads/studies/*.toml; do \
		name=$$(basename $$study .toml); kind=plot; [ $$name != paged_kv ] || kind=heat-map; \
		$(BIN)/gpusim sweep $$study --$$kind docs/studies/$$name.png || exit; done

benchmarks: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[benchmarks]"
	for name in engine compiling tags fast_mode sweeps peers; do \
		$(BIN)/python benchmarks/$$name.py || exit; done

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	$(BIN)/pip install --quiet --no-deps nvidia-cutlass==4.2.0.0  # only for pycute, a test oracle
	touch $@

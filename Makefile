PYTHON ?= python3
BIN := .venv/bin
# The GPU targets use the environment that already has CuPy for this machine's CUDA.
GPU_PYTHON ?= $(PYTHON)
GPU_TESTS := tests/gpu tests/ops tests/autograd tests/tracing tests/clipping tests/checking tests/diagnosis \
	tests/training tests/storage tests/nn tests/plots

.PHONY: lab lint test test-gpu bench bench-gpu

.venv/installed: EXTRA := test
.venv-lab/installed: EXTRA := lab
.venv-bench/installed: EXTRA := bench
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet --editable '.[$(EXTRA)]'
	touch $@

lab: .venv-lab/installed
	.venv-lab/bin/jupyter lab notebooks/01-quickstart.ipynb

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test: export OPENBLAS_NUM_THREADS := 1
test: lint
	$(BIN)/pytest -q -n 2 --dist loadfile
	$(BIN)/pytest -q -n 2 --dist loadfile --gpu=stand-in $(GPU_TESTS)
	GRADSCOPE_DEVICE=cpu $(BIN)/pytest -q -n 2 --dist loadfile --nbval --nbval-current-env \
		--nbval-sanitize-with notebooks/sanitize.cfg notebooks

test-gpu:
	$(GPU_PYTHON) -m pytest -q --gpu=real $(GPU_TESTS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks

bench-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu

PYTHON ?= python3
BIN := .venv/bin
# The GPU targets use the environment that already has CuPy for this machine's CUDA.
GPU_PYTHON ?= $(PYTHON)
# The op table, the main flows, and those of the other tests that are quick on the stand-in and need no widgets.
GPU_TESTS := tests/gpu tests/ops tests/autograd tests/nn tests/test_optim.py tests/test_stats.py tests/tracing \
	tests/clipping tests/checking tests/diagnosis tests/training tests/storage tests/plots tests/widgets/test_arrays.py \
	--ignore=tests/ops/test_table.py --ignore=tests/checking/test_built_in_rules.py \
	--ignore=tests/autograd/test_random_programs.py --ignore=tests/training/test_findings.py \
	--ignore=tests/diagnosis/test_training.py -k 'not (thousands or hundreds or long_chain or do_not_grow)'
OLDEST_TESTS := gradscope tests/rough_use tests/test_magic.py tests/plots tests/widgets tests/storage \
	tests/ops/test_table.py::test_gradient_matches_finite_differences

.PHONY: lab lint test test-oldest test-gpu bench bench-gpu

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
	$(MAKE) test-oldest

# Each dependency at the lowest version that pyproject.toml allows.
.venv-oldest/installed: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(@D)
	$(BIN)/uv pip install --quiet --python $(@D) --resolution lowest-direct --requirements pyproject.toml --extra lab
	$(BIN)/uv pip install --quiet --python $(@D) hypothesis pytest pytest-xdist
	touch $@

test-oldest: export OPENBLAS_NUM_THREADS := 1
test-oldest: .venv-oldest/installed
	.venv-oldest/bin/pytest -q -n 2 --dist loadfile -W ignore::DeprecationWarning $(OLDEST_TESTS)

test-gpu:
	$(GPU_PYTHON) -m pytest -q --gpu=real $(GPU_TESTS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m benchmarks

bench-gpu:
	$(GPU_PYTHON) -m benchmarks.gpu

PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin

.PHONY: install demo test lint benchmarks gpu-check

install: .venv/.installed

# PYTHON=/path/to/python skips the search for an interpreter.
.venv/.created: .python-version
	@python="$(PYTHON)"; [ -n "$$python" ] || python=$$(scripts/find_python.sh $(PYTHON_VERSION)) || exit; \
	"$$python" -m venv --clear .venv
	touch $@

.venv/.installed: .venv/.created pyproject.toml
	$(BIN)/pip install --quiet --editable '.[dev,onnx,serve]'
	touch $@

demo: install
	$(BIN)/triage train --config demo --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: install
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

benchmarks: install
	$(BIN)/python -m benchmarks $(ARGS)

gpu-check: install
	$(BIN)/python -m benchmarks.gpu_check $(ARGS)

VENV := .venv
BIN := $(VENV)/bin

.PHONY: demo test lint setup bench screenshots reference check-install

demo: setup
	$(BIN)/segviz demo

test: lint
	scripts/system-packages test
	$(BIN)/pytest -q -n auto

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: setup
	scripts/system-packages test
	xvfb-run -a -s "-screen 0 1920x1200x24" $(BIN)/python scripts/screenshots.py

reference: setup
	$(BIN)/python scripts/option_types.py
	$(BIN)/python scripts/reference.py

check-install: setup
	$(BIN)/python scripts/check_install.py

setup: $(VENV)/.installed
	@scripts/system-packages run

$(VENV)/.created: .python-version
	scripts/create-venv $(VENV)
	touch $@

$(VENV)/.installed: $(VENV)/.created pyproject.toml
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(VENV) --editable ".[dev]"
	touch $@

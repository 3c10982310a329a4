PYTHON ?= python3
UV ?= uv
BIN := .venv/bin
PIP_INSTALL := $(BIN)/python -m pip install -qq --disable-pip-version-check
# Without cached bytecode, each process that a test or the demo starts would compile the project again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: venv install demo test test-slow lint bench drill lock reference schema messages

install: .venv/installed

venv:
	@test -x $(BIN)/python -a -x $(BIN)/pip || { \
		$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
			echo "Agent-Reach needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12 $(MAKECMDGOALS)" >&2; exit 1; }; \
		$(PYTHON) -m venv .venv; }

# The gateway alone, at the locked versions: no extras and no development tools.
.venv/gateway-installed: requirements.lock pyproject.toml | venv
	@echo "Installing the gateway into .venv. The first time takes about a minute." >&2
	@$(PIP_INSTALL) --constraint requirements.lock --editable .
	@touch $@

.venv/installed: requirements.lock pyproject.toml | venv
	@echo "Installing the gateway, its extras and the development tools into .venv. The first time takes a minute or two." >&2
	@$(PIP_INSTALL) --no-deps -r requirements.lock
	@$(PIP_INSTALL) --no-deps --no-build-isolation --editable .
	@touch $@ .venv/gateway-installed

demo: .venv/gateway-installed
	@exec $(BIN)/reach demo $(ARGS)

test: install
	$(BIN)/pytest --numprocesses 3 -m "not slow" $(ARGS)

test-slow: install
	$(BIN)/pytest --numprocesses 2 -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	@# .ci/client checks these two modules, where their frameworks are installed.
	cd clients/python && ../../$(BIN)/mypy --exclude '/(langgraph|openai_agents)\.py$$'
	$(BIN)/lint-imports
	$(BIN)/python manage.py check --fail-level WARNING
	$(BIN)/python manage.py makemigrations --check --dry-run

bench: install
	$(BIN)/python -m bench $(ARGS)

drill: install
	$(BIN)/python -m bench.drill $(ARGS)

reference: install
	$(BIN)/reach reference >docs/reference.md

schema: install
	$(BIN)/reach schema >docs/schema/reach.schema.json
	$(BIN)/reach schema --tests >docs/schema/reach.test.schema.json

# Needs GNU gettext. Translate the entries that it adds, and run it again.
messages: install
	$(BIN)/python -m reach_project.ops.translations

# Needs uv. Keeps the versions already locked, unless ARGS=--upgrade.
lock:
	$(UV) pip compile pyproject.toml --all-extras --universal --python-version 3.11 --no-header --no-annotate \
		--format requirements.txt --quiet --output-file requirements.lock $(ARGS)
	cd clients/python && $(UV) pip compile pyproject.toml --all-extras --group ci --universal --python-version 3.11 \
		--no-header --no-annotate --format requirements.txt --quiet --output-file frameworks.lock $(ARGS)

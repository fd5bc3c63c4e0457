PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH):$(CURDIR)/.tools/redis/bin
# The build compiles kernels, which only the same version of numba can load.
INSTALL := PIP_CONSTRAINT=requirements.lock PIP_BUILD_CONSTRAINT=requirements.lock \
	$(VENV)/bin/pip install --quiet

.PHONY: demo docs test lint lock

# Without Redis the demo still runs, in one process.
demo: $(VENV)/.installed
	-@scripts/install-redis
	@$(VENV)/bin/tensortide demo

# The services' tests mostly wait, so four processes suit even two cores.
test: $(VENV)/.installed-dev
	@scripts/install-redis
	$(VENV)/bin/pytest --numprocesses 4 --dist worksteal $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports --no-cache

docs: $(VENV)/.installed-dev
	$(VENV)/bin/mkdocs build --strict

lock: $(VENV)/.installed-dev
	$(VENV)/bin/uv pip compile pyproject.toml --quiet --extra dev --universal \
		--python-version 3.11 --no-annotate --custom-compile-command "make lock" \
		--output-file requirements.lock $(ARGS)

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml requirements.lock | $(VENV)/bin/pip
	@echo "Installing tensortide into $(VENV)"
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.installed-dev: pyproject.toml requirements.lock | $(VENV)/bin/pip
	@echo "Installing tensortide and its test tools into $(VENV)"
	@$(INSTALL) --editable ".[dev]"
	@touch $@ $(VENV)/.installed

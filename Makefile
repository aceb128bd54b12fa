# Each target sets up what it needs in $(VENV), and does so again only when a pyproject.toml changes.

PYTHON ?= python3
VENV ?= .venv
OLDEST ?= .venv-oldest
REPEATS ?= 3

BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PLUGINS := $(dir $(wildcard plugins/*/pyproject.toml))
EVERYTHING := -e ".[dev,export,heic,lora,mlflow,serve,tensorboard,video,wandb]" $(PLUGINS:%=-e %)
# The export extra needs a newer torch than the rest does.
EXPORTING := export or onnx or slim or graph or serving
SOURCES := zoo trainer/zoo_trainer $(dir $(wildcard plugins/*/zoo_*/__init__.py))
DEMO_RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)
DEMO_CACHE := runs/demo-cache

.PHONY: help demo test test-gpu test-oldest lint bench setup dist

help:
	@echo "make demo    train a classifier on the built-in sample, offline, and predict with it"
	@echo "make test    check format, lint, types and imports, then run the tests"
	@echo "make test-gpu  train, resume and predict with every model on a CUDA GPU, against the CPU: [DEVICE=cuda:N]"
	@echo "make test-oldest  run the tests with the oldest dependencies that fit together, in $(OLDEST)"
	@echo "make lint    the checks alone"
	@echo "make bench   time zoo against timm, Lightning, torchvision and transformers:"
	@echo "             [DATA=FOLDER] [BOXES=FOLDER] [DEVICE=cuda] [CASES=...] [REPEATS=3]"
	@echo "make setup   install the core, every plugin and the tools in $(VENV)"
	@echo "make dist    build every wheel and sdist in dist/"

demo: export HF_HUB_OFFLINE := 1
demo: export ZOO_CACHE := $(DEMO_CACHE)
demo: $(VENV)/.has-core
	$(BIN)/zoo train resnet50 --out $(DEMO_RUN)
	$(BIN)/zoo predict $(DEMO_RUN) $(DEMO_CACHE)/demo/*/val/*/000.png
	@echo "To have the zoo command in this shell:  . $(BIN)/activate"

test: export PATH := $(abspath $(BIN)):$(PATH)
test: lint
	$(BIN)/python -m pytest -n 2 --dist worksteal

test-gpu: export PATH := $(abspath $(BIN)):$(PATH)
test-gpu: export ZOO_TEST_DEVICE := $(or $(DEVICE),cuda)
test-gpu: setup
	@[ "$$ZOO_TEST_DEVICE" = cpu ] || $(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' || \
		{ echo "Nothing was tested: PyTorch sees no CUDA GPU here. That needs an NVIDIA card, its driver and a CUDA build of torch." >&2; exit 1; }
	$(BIN)/python -m pytest tests/gpu

test-oldest: export PATH := $(abspath $(OLDEST))/bin:$(PATH)
test-oldest: | $(VENV)/.has-pip
	$(PIP) install "uv>=0.8"
	$(BIN)/uv venv --clear --seed --python $(BIN)/python $(OLDEST)
	$(BIN)/uv pip install --python $(OLDEST)/bin/python --resolution lowest-direct $(EVERYTHING)
	$(OLDEST)/bin/python -m pytest -n 2 --dist worksteal -k "$(EXPORTING)"
	$(BIN)/uv pip install --python $(OLDEST)/bin/python --resolution lowest-direct -P torch -P torchvision -e .
	$(OLDEST)/bin/python -m pytest -n 2 --dist worksteal -k "not ($(EXPORTING))"

lint: setup
	$(BIN)/python -m ruff check .
	$(BIN)/python -m ruff format --check .
	$(BIN)/python -m mypy $(SOURCES)
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	@$(BIN)/python -m benchmarks.speed $(CASES) --repeats $(REPEATS) $(if $(DATA),--data "$(DATA)") \
		$(if $(BOXES),--boxes "$(BOXES)") $(if $(DEVICE),--device $(DEVICE)) $(BENCH_FLAGS)

setup: $(VENV)/.has-everything

dist: $(VENV)/.has-build
	rm -f dist/*.whl dist/*.tar.gz
	for project in . $(PLUGINS); do $(BIN)/python -m build $(BUILD_FLAGS) --outdir dist $$project || exit 1; done

$(VENV)/.has-pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "zoo needs Python 3.11 or newer. Name one: make $(MAKECMDGOALS) PYTHON=python3.12" >&2; exit 1; }
	$(PIP) --version >/dev/null 2>&1 || $(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/.has-core: pyproject.toml | $(VENV)/.has-pip
	$(PIP) install -e .
	touch $@

$(VENV)/.has-everything: pyproject.toml $(PLUGINS:%=%pyproject.toml) | $(VENV)/.has-pip
	$(PIP) install $(EVERYTHING)
	touch $@ $(VENV)/.has-core

$(VENV)/.has-bench: pyproject.toml $(PLUGINS:%=%pyproject.toml) | $(VENV)/.has-pip
	$(PIP) install -e ".[bench]" $(PLUGINS:%=-e %)
	touch $@ $(VENV)/.has-core

$(VENV)/.has-build: | $(VENV)/.has-pip
	$(PIP) install "build>=1.2"
	touch $@

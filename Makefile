BIN := $(CURDIR)/.venv/bin
BOOTSTRAP := build/bootstrap
# An installed uv, or else one that the rule below installs with $(PYTHON).
PYTHON ?= python3
UV ?= $(or $(shell command -v uv),$(BOOTSTRAP)/bin/uv)
UV_TARGET := $(filter $(BOOTSTRAP)/bin/uv,$(UV))
EXTRAS := train serve kubeflow dev
WORKERS ?= 2
# DVC's stages call `python`, which must be the environment's.
export PATH := $(BIN):$(PATH)

.PHONY: run test test-wheel lint generate lock install starter

run: install
	"$(BIN)/dvc" repro
	"$(BIN)/refexp" scores

test: lint
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 "$(BIN)/pytest" --numprocesses=$(WORKERS)

# The wheel, without extras, in a new environment of the latest Python.
test-wheel: $(UV_TARGET)
	UV="$(UV)" .ci/check-wheel 3.15

lint: install
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

# The packaged model, from scratch; see docs/starter.md. Run it again to resume.
STARTER_OUTPUT ?= build/starter
STARTER_PARAMS ?= presets/starter.yaml
STARTER_RECIPE ?= presets/verifier.yaml
STARTER_BUNDLE ?= src/refexp/starter
NATURAL ?= annotations/natural.json
EVALUATE := "$(BIN)/refexp" evaluate --model "$(STARTER_BUNDLE)"

starter: install
	$(if $(DATA_DIRECTORY),,$(error set DATA_DIRECTORY, which docs/starter.md describes))
	"$(BIN)/python" -m refexp.experiments.starter "$(DATA_DIRECTORY)" --natural "$(NATURAL)" \
		--out "$(STARTER_OUTPUT)/data"
	"$(BIN)/refexp" train "$(STARTER_OUTPUT)/data" --params "$(STARTER_PARAMS)" \
		--set "classes.names=$(DATA_DIRECTORY)/everyday/lvis-names.txt" --out "$(STARTER_OUTPUT)/run"
	set --; for data in "$(DATA_DIRECTORY)"/everyday/details.json \
		"$(DATA_DIRECTORY)"/everyday/photos.json "$(DATA_DIRECTORY)"/everyday/hard.json; do \
		if [ -f "$$data" ]; then set -- "$$@" --val "$$data"; fi; \
	done; \
	"$(BIN)/refexp" calibrate "$(STARTER_OUTPUT)/data" --model "$(STARTER_OUTPUT)/run/champion" \
		--recipe "$(STARTER_RECIPE)" --out "$(STARTER_OUTPUT)/verified" "$$@"
	mkdir -p "$(STARTER_BUNDLE)"
	rm -f "$(STARTER_BUNDLE)"/*.safetensors
	cp "$(STARTER_OUTPUT)"/verified/bundle/* "$(STARTER_BUNDLE)"
	$(EVALUATE) "$(STARTER_OUTPUT)/data" --params "$(STARTER_PARAMS)"
	set -e; for data in "$(DATA_DIRECTORY)"/everyday/*.json; do \
		if [ -f "$$data" ]; then echo "$$data"; $(EVALUATE) "$$data" --grounding-only; fi; \
	done

# dvc.yaml and components/stages.py, from the stage registry; and new keys of params.yaml.
generate: install
	"$(BIN)/python" -m refexp.scaffold.generate

# uv.lock and constraints.txt, from pyproject.toml. `make lock LOCK_FLAGS=--upgrade` updates all.
lock: $(UV_TARGET)
	"$(UV)" lock $(LOCK_FLAGS)
	"$(UV)" export --quiet --frozen --all-extras --no-emit-project --no-hashes --no-annotate \
		--no-header --output-file constraints.txt

# uv finds or downloads the Python of .python-version, and replaces a .venv of another version.
install: $(UV_TARGET)
	"$(UV)" sync --frozen --inexact $(addprefix --extra=,$(EXTRAS))

# Outside the checkout, where pyenv would insist on the version in .python-version.
$(BOOTSTRAP)/bin/uv:
	cd / && $(PYTHON) -m venv "$(CURDIR)/$(BOOTSTRAP)"
	$(BOOTSTRAP)/bin/python -m pip install --quiet "uv>=0.14.1"

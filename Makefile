PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
DEMO_READY := .venv/demo-ready
TORCH_READY := .venv/torch-ready
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# A pinned OpenBLAS kernel would slow the other libraries down and flatter emlab.
UNPINNED := env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE

# What the tests of other environments and languages use, if `make environments` has made it.
OLD := .environments/old
R := .environments/R
export PATH := $(PATH):$(CURDIR)/$(R)/bin
R_BACKENDS = $(shell PATH="$(PATH)" Rscript -e \
	'cat(intersect(c("depmixS4", "mclust"), .packages(all.available = TRUE)))' 2>/dev/null)

.PHONY: environments setup demo test lint bench check reports

setup: $(READY)

# torch comes first: from TORCH_INDEX if that is given, or else from a wheel that pip has at hand.
# Failing both it is left to the next step, which on Linux takes the CUDA build.
$(TORCH_READY): constraints.txt
	$(PYTHON) -m venv .venv
ifdef TORCH_INDEX
	$(INSTALL) --no-deps --index-url $(TORCH_INDEX) torch
	touch $@
else
	@if $(INSTALL) --no-deps --no-index torch 2>/dev/null || [ "$$(uname)" != Linux ]; then touch $@; \
	else echo "Next comes torch's CUDA build, of several gigabytes. For the CPU build," \
		"press Ctrl-C and set TORCH_INDEX as README.md shows."; fi
endif

$(DEMO_READY): pyproject.toml constraints.txt | $(TORCH_READY)
	$(INSTALL) --editable ".[pomegranate]"
	touch $@ $(TORCH_READY)

$(READY): pyproject.toml constraints.txt | $(TORCH_READY)
	$(INSTALL) --editable ".[pomegranate,dynamax,deeptime,statsmodels,dask,dev]"
	touch $@ $(DEMO_READY) $(TORCH_READY)

environments: $(OLD)/ready $(if $(shell command -v micromamba),$(R)/ready)

# Either may fail: there may be no network, and the pinned libraries have wheels only up to
# Python 3.12. Make then goes on, and their tests skip.
$(OLD)/ready:
	-$(PYTHON) -m venv $(OLD) && $(OLD)/bin/pip install --quiet --only-binary :all: \
		hmmlearn==0.3.0 "numpy==1.26.*" && touch $@

$(R)/ready:
	-micromamba create --quiet --yes --prefix "$(CURDIR)/$(R)" --channel conda-forge \
		r-base r-jsonlite r-depmixs4 r-mclust && touch $@

demo: $(DEMO_READY)
	$(BIN)/emlab run experiments/quickstart.toml

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(UNPINNED) $(BIN)/emlab run experiments/speed.toml

check: $(READY)
	$(BIN)/emlab check $(addprefix --backend ,native hmmlearn pomegranate dynamax deeptime scikit-learn statsmodels $(R_BACKENDS)) $(CHECK)

# One study at a time and one worker, because the reports compare run times.
reports: $(READY)
	for config in experiments/*.toml; do \
		name=$$(basename $$config .toml); \
		$(UNPINNED) $(BIN)/emlab run $$config && rm -rf reports/$$name && \
		$(BIN)/emlab report results/$$name --out reports/$$name || exit 1; \
	done
	$(MAKE) check CHECK="--markdown reports/check.md"

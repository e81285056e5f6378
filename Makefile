PYTHON ?= python3
BIN := .venv/bin
# Python caches the bytecode of the modules that are imported, which takes far less time than compiling all of them.
PIP_INSTALL := -m pip install --quiet --no-compile
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all coverage test-systemd test-flightgear endurance lint wheel-check bench scores

demo: .venv/with-demo
	$(BIN)/pilotd demo --full $(if $(DURATION),--duration $(DURATION)) $(if $(TERMINAL_ONLY),--terminal)

# Integration tests mostly wait in real time, so there are more workers than cores. That load can make one miss a
# deadline, so failed tests (exit status 1) are reported, and then run once more without it. RERUN=false omits that.
WORKERS ?= 5
MARKERS ?= not slow
RERUN ?= $(BIN)/pytest -m "$(MARKERS)" --last-failed
test: .venv/with-test .venv/bitalino .venv/old-pylsl/1.13.6 .venv/old-pylsl/1.14.0
	$(BIN)/pytest -m "$(MARKERS)" -n $(WORKERS) --dist worksteal --cache-clear || { [ $$? = 1 ] && $(RERUN); }

test-all:
	$(MAKE) test MARKERS=

# Line and branch coverage of the kernels, which run as plain Python. Any test can take the place of these
# cases, though slowly: KERNEL_TESTS="-m pytest -W ignore::RuntimeWarning tests/unit/dsp/test_filter.py"
KERNEL_TESTS ?= tests/test_interpreted_kernels.py .venv/interpreted-results
coverage: .venv/with-test
	NUMBA_DISABLE_JIT=1 $(BIN)/coverage run --data-file .venv/coverage --branch --source kernels $(KERNEL_TESTS)
	$(BIN)/coverage report --data-file .venv/coverage --show-missing

# Tries the service under a real systemd in QEMU. GUEST keeps the Debian root between runs.
GUEST ?= /var/cache/pilotd-guest
test-systemd: .venv/with-lint
	tests/guest/run.sh $(BIN)/python $(GUEST)

# Flies Debian's FlightGear against the daemon, in a network namespace that has only loopback. Needs root.
test-flightgear: .venv/with-test
	tests/flightgear/run.sh $(BIN)/python

# The endurance tests at full size, which takes over half an hour.
endurance: .venv/with-test
	PILOTD_ENDURANCE=full $(BIN)/pytest -s tests/endurance tests/network

lint: .venv/with-test .venv/with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright

# Installs the wheel, with no extras, away from the checkout and runs the demo there. Numba's cache is keyed by
# the source's hash, so the two share theirs, and the tests need not compile the same kernels again.
wheel-check: .venv/with-lint
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/python -m build --outdir "$$away" . > "$$away/log" 2>&1 || { cat "$$away/log"; exit 1; }; \
	cd "$$away"; $(PYTHON) -m venv env; env/bin/python $(PIP_INSTALL) ./*.whl; \
	mkdir -p "$(CURDIR)/kernels/__pycache__"; ln -s "$(CURDIR)/kernels/__pycache__" env/lib/*/site-packages/pilotd/kernels; \
	env/bin/pilotd demo --duration 3

# aeon caps scikit-learn below the release that pilotd needs. Its SAX, a peer in one benchmark, runs on either.
bench: .venv/with-bench
	$(BIN)/python $(PIP_INSTALL) --no-deps "aeon>=1.7"
	$(BIN)/python benchmarks/run.py $(ONLY)

scores: .venv/with-bench
	$(BIN)/python benchmarks/scores.py $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Releases that bundle an old liblsl, for the tests of old senders.
.venv/old-pylsl/%: | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --no-deps --target $@ "pylsl==$*"

# The makers' client, for a test of the emulator. Its Bluetooth dependency is not needed on a serial port.
.venv/bitalino: | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --no-deps "bitalino>=1.2.6"
	touch $@

.venv/with-%: pyproject.toml | $(BIN)/python
	$(BIN)/python $(PIP_INSTALL) --editable ".[$*]"
	touch $@

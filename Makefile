PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
# Two emulators, which run apart from the other tests or would starve them.
ARM_TESTS := tests/flashing/test_arm.py

.PHONY: venv compiled demo test test-slow lint format tools bench bench-jobs bench-ledger bench-mesh bench-scale bench-energy bench-updates bench-rollouts

venv: .venv/.installed

.venv/.installed: setup.cfg pyproject.toml constraints.txt .python-version
	$(PYTHON) -m venv --clear .venv
	$(INSTALL) '.[host,dev]'
	touch $@

.venv/.bench-installed: .venv/.installed
	$(INSTALL) '.[host,bench]'
	touch $@

# At a terminal the fleet stays up to be played with. In a script it stops after the job.
demo: venv
	@$(BIN)/neoctl demo $$([ -t 0 ] && [ -t 1 ] || echo --once)

# As pip would for users. Tests start hundreds of processes, which may not be allowed to cache it.
compiled: venv
	@$(BIN)/python -m compileall -q firmware host_tools

test: compiled
	$(BIN)/pytest -m 'not slow' -n 3

test-slow: .venv/.bench-installed compiled
	$(BIN)/pytest -m slow -n 3 --ignore $(ARM_TESTS)
	$(BIN)/pytest -n 2 $(ARM_TESTS)

lint: venv
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: venv
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Debian, Ubuntu or Raspberry Pi OS. Tests need the brokers, network tools and systemd's own, and a benchmark needs Redis.
# The second line makes cards, and the third makes and boots ARM systems.
tools:
	$(SUDO) apt-get update -qq
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		iproute2 libseccomp2 mosquitto nats-server nftables redis-server systemd xdelta3 \
		dosfstools e2fsprogs fdisk mtools openssh-client \
		arch-test debian-archive-keyring kmod mmdebstrap qemu-system-arm qemu-user-static

# One after another even under `make -j`, or each would slow the others.
bench: .venv/.bench-installed compiled
	$(BIN)/python -m benchmarks.jobs $(BENCH)
	$(BIN)/python -m benchmarks.ledger $(BENCH)
	$(BIN)/python -m benchmarks.mesh $(BENCH)
	$(BIN)/python -m benchmarks.scale $(BENCH)
	$(BIN)/python -m benchmarks.energy $(BENCH)
	$(BIN)/python -m benchmarks.updates $(BENCH)
	$(BIN)/python -m benchmarks.rollouts $(BENCH)
	$(BIN)/python -m benchmarks.power_cuts

bench-jobs bench-ledger bench-mesh bench-scale bench-energy bench-updates bench-rollouts: bench-%: .venv/.bench-installed compiled
	$(BIN)/python -m benchmarks.$* $(BENCH)

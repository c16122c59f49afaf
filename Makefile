# Every target sets up what it needs. Choose the interpreter with `make PYTHON=python3.13 ...`.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
BUILD_INPUTS := setup.cfg setup.py constraints.txt $(wildcard flowrl/fast/native/*.[ch])
TEST_EXTRAS := dev,atari,docs,envpool,minari,mlflow,mujoco,onnx,pettingzoo,plot,prometheus,ray
TEST_EXTRAS := $(TEST_EXTRAS),tensorboard,tune,video,wandb
# These run a second time on plain torch, with every shortcut switched off.
PLAIN_TESTS := tests/algorithms/built_in/test_rules.py tests/algorithms/test_stored_versions.py \
	tests/policies/test_losses.py
CHECK_C = $(CC) -Og -fopenmp-simd -Wall -Wextra -Werror -Wno-unused-parameter \
	-Wno-missing-field-initializers -fPIC -r -o $(VENV)/kernels.o flowrl/fast/native/*.c \
	-isystem "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')"

.PHONY: demo docs test test-slow test-packages lint wheel benchmark returns peers

demo: $(VENV)/.core
	$(BIN)/flowrl train ppo CartPole-v1 --set num_workers=2

# The tests start many interpreters, which PYTHONDONTWRITEBYTECODE would make compile flowrl anew.
test: lint
	$(BIN)/python -m compileall -q flowrl
	$(BIN)/pytest --numprocesses 2 --dist loadfile
	FLOWRL_FAST=0 $(BIN)/pytest --numprocesses 2 $(PLAIN_TESTS)

test-slow: $(VENV)/.test
	$(BIN)/pytest -m slow --timeout 3600
	FLOWRL_FAST=0 $(BIN)/pytest --numprocesses 2 --dist loadfile tests/algorithms tests/policies

test-packages: $(VENV)/.packages
	$(BIN)/pytest -m packages tests/packages

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(CHECK_C)
	$(CHECK_C) -DFLOWRL_PORTABLE

docs: $(VENV)/.test
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

wheel:
	PYTHON=$(PYTHON) .ci/check-wheel

benchmark: $(VENV)/.benchmark
	$(BIN)/python benchmarks/speed.py

returns: $(VENV)/.benchmark $(VENV)/.packages
	$(BIN)/python benchmarks/returns.py

# These pin versions of their own, so each gets an environment of its own. RLtools needs g++.
peers:
	$(PYTHON) -m venv .venv-sbx
	.venv-sbx/bin/python -m pip install --quiet $(shell grep ^torch== constraints.txt) \
		sbx-rl 'gymnasium[mujoco]'
	$(PYTHON) -m venv .venv-rllib
	.venv-rllib/bin/python -m pip install --quiet $(shell grep ^torch== constraints.txt) 'ray[rllib]'
	$(PYTHON) -m venv .venv-rltools
	.venv-rltools/bin/python -m pip install --quiet 'rltools[mkl]==2.2.1' gymnasium
	$(PYTHON) -m venv .venv-rejax
	.venv-rejax/bin/python -m pip install --quiet rejax==0.1.3 gymnax==0.0.9

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

$(VENV)/.test: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[$(TEST_EXTRAS)]'
	@touch $@

$(VENV)/.packages: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[dev,packages]'
	@touch $@

$(VENV)/.benchmark: $(BUILD_INPUTS) | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable '.[atari,benchmarks,minari,mujoco,pettingzoo,plot]'
	@touch $@

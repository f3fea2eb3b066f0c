# docs/development.md describes these targets.

ifneq ($(shell uname -sm),Linux x86_64)
$(error traind runs only on Linux on x86-64, and this is $(shell uname -sm))
endif

# cuda where there is an NVIDIA driver.
FLAVOR ?= $(if $(wildcard /dev/nvidiactl),cuda,cpu)
ifeq ($(filter $(FLAVOR),cpu cuda),)
$(error FLAVOR must be cpu or cuda, not '$(FLAVOR)')
endif
export FLAVOR LIBTORCH

BINARIES := client/trainctl server/traind worker/traind-worker

.PHONY: build demo test test-long sanitize lint format bench forgetting chat-forgetting parity record compare fuzz \
  check-sass gpu-bundle install dist clean
.NOTPARALLEL:

build:
	@tools/bazelw build //:binaries
	@mkdir -p bin
	@install $(addprefix bazel-bin/,$(BINARIES)) bin/

demo: build
	@tools/demo.sh

test: build
	@tools/test.sh //... tests/

test-long: build
	@TRAIND_TEST_LONG=1 tools/test.sh --test_timeout=3600 //tests:long tests/export tests/push \
	  tests/mlflow tests/s3 tests/deployment/test_slurm.py tests/disk/test_random_faults.py

sanitize:
	@tools/sanitize.sh

lint:
	@tools/lint.sh

format:
	@tools/lint.sh --fix

TRAIND_TEST_DATA ?= ../shared/data
ANSWERS ?= $(TRAIND_TEST_DATA)/gsm8k_train.jsonl
TEXT ?= $(TRAIND_TEST_DATA)/text_en_austen.txt
bench: build
	@tools/bazelw build //bench:optimizer_step //bench:dense_planning //bench:service \
	  //bench:crowded_service //bench:product_seconds
	@tools/peer_python.sh bench/training.py bin/trainctl --answers "$(ANSWERS)" --text "$(TEXT)"
	@PYTHONDONTWRITEBYTECODE=1 "$(TOOLS)/python" bench/products.py bazel-bin/bench/product_seconds \
	  "$$(tools/env/ensure.sh onednn)/lib/libdnnl.so"
	@bazel-bin/bench/service bin/traind examples/from_scratch.yaml
	@bazel-bin/bench/crowded_service bin/traind examples/from_scratch.yaml
	@bazel-bin/bench/dense_planning
	@tools/peer_python.sh bench/optimizers.py bazel-bin/bench/optimizer_step
	@tools/peer_python.sh bench/optimizer_memory.py bin/trainctl
	@tools/peer_python.sh bench/planning.py bin/trainctl
	@tools/peer_python.sh bench/sharding.py bin/trainctl
	@tools/peer_python.sh bench/qlora.py bin/trainctl
	@tools/peer_python.sh bench/families.py bin/trainctl
	@tools/peer_python.sh bench/preferences.py bin/trainctl "$(ANSWERS)"
	@tools/peer_python.sh bench/generating.py bin/trainctl "$(ANSWERS)"
	@tools/peer_python.sh bench/evaluating.py bin/trainctl "$(ANSWERS)"
	@tools/peer_python.sh bench/tokenizing.py bin/trainctl
	@tools/peer_python.sh bench/templating.py bin/trainctl

PLOT ?= runs/forgetting.svg
forgetting: build
	$(if $(and $(OLD),$(NEW)),,$(error give two text files: make forgetting OLD=a.txt NEW=b.txt))
	@PYTHONPATH=$$(tools/env/pip_folder.sh matplotlib==3.10.7) \
	  "$$(tools/env/ensure.sh tools)/bin/python" bench/forgetting.py bin "$(OLD)" "$(NEW)" "$(PLOT)"

CHATS ?= $(TRAIND_TEST_DATA)/alpaca_style.json
STAND_IN ?= $(TRAIND_TEST_DATA)/text_en_shakespeare.txt
chat-forgetting: build
	@"$(TOOLS)/python" bench/chat_forgetting.py bin/trainctl "$(ANSWERS)" "$(CHATS)" "$(TEXT)" \
	  "$(STAND_IN)"

parity: build test-long
	@tools/bazelw build //tests/parity:probe
	@tools/peer_python.sh tests/parity/check_exports.py bazel-bin/tests/parity/probe \
	  distilbert/distilgpt2 HuggingFaceTB/SmolLM2-135M-Instruct
	@tools/peer_python.sh tests/parity/check_models.py bazel-bin/tests/parity/probe small \
	  openai-community/gpt2 HuggingFaceTB/SmolLM2-135M-Instruct
	@tools/peer_python.sh tests/parity/check_large.py HuggingFaceTB/SmolLM3-3B \
	  ibm-granite/granite-3.3-2b-instruct
	@tools/peer_python.sh tests/parity/check_qlora.py distilbert/distilgpt2 \
	  HuggingFaceTB/SmolLM2-135M-Instruct
	@tools/peer_python.sh tests/parity/check_objectives.py HuggingFaceTB/SmolLM2-135M-Instruct
	@tools/peer_python.sh tests/parity/check_import.py
	@tools/peer_python.sh tests/parity/check_import_others.py
	@tools/peer_python.sh tests/parity/check_schedules.py
	@tools/peer_python.sh tests/parity/check_sft_options.py bazel-bin/tests/parity/probe
	@tools/peer_python.sh tests/parity/check_tokens.py
	@tools/peer_python.sh tests/parity/check_added_tokens.py bazel-bin/tests/parity/probe
	@tools/peer_python.sh tests/parity/check_templates.py
	@tools/peer_python.sh tests/parity/check_jinja.py

record: build
	@tools/peer_python.sh tests/parity/record.py
	@tools/peer_python.sh tests/parity/record_four_bit.py
	@tools/peer_python.sh tests/parity/check_templates.py --record
	@tools/peer_python.sh tests/parity/check_objectives.py --record
	@tools/peer_python.sh tests/parity/check_import.py --record
	@tools/peer_python.sh tests/parity/check_sft_options.py --record
	@tools/peer_python.sh tests/parity/record_evaluation.py
	@tools/peer_python.sh tests/parity/record_parquet.py
	@tools/peer_python.sh tests/parity/record_jinja.py

compare: build
	$(if $(OLD),,$(error give the folder of an earlier build: make compare OLD=../before/bin))
	@"$(TOOLS)/python" tools/compare_builds.py "$(OLD)" bin $(if $(SPEED),--speed "$(SPEED)")

fuzz:
	@tools/fuzz.sh

check-sass:
	@FLAVOR=cuda tools/bazelw build //kernels/cuda:object
	@tools/check_sass.sh bazel-bin/kernels/cuda/object.pic.o

gpu-bundle:
	@tools/gpu_bundle/make_bundle.sh

PREFIX ?= /usr/local
TOOLS = $$(tools/env/ensure.sh tools)/bin
install: build
	$(if $(LIBTORCH),$(error only the pinned LibTorch can be installed; unset LIBTORCH))
	@"$(TOOLS)/python" tools/install.py "$(DESTDIR)$(PREFIX)" --patchelf "$(TOOLS)/patchelf" \
	  --environments "$$(tools/env/ensure.sh torch-$(FLAVOR))" "$$(tools/env/ensure.sh build)"

ARCHIVE ?= dist/traind-$(FLAVOR).tar.gz
dist: build
	@mkdir -p "$(dir $(ARCHIVE))"
	@staging=$$(mktemp -d) && trap 'rm -rf "$$staging"' EXIT && \
	  $(MAKE) --no-print-directory --old-file=build install DESTDIR= PREFIX="$$staging/traind" && \
	  tar -cf "$(ARCHIVE)" -I 'gzip -2' --owner=0 --group=0 -C "$$staging" traind
	@echo "$(ARCHIVE)"

clean:
	@tools/bazelw clean
	rm -rf bin dist

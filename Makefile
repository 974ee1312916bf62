BIN := $(or $(CARGO_TARGET_DIR),target)/release
# Always the whole workspace in one profile, so that no dependency is built twice.
CARGO_FLAGS := --release --workspace --locked
CUDA_FLAGS := $(CARGO_FLAGS) --features reelproof/cuda
PYTHON := "$$(scripts/python-env)/python"

.PHONY: tools build demo test lint manifests images e2e parity fuzz archive real-server bench bench-features bench-nightly bench-transfer bench-load bench-rewards bench-evidence cuda cuda-lint gpu-check gpu-rehearsal full-size

tools:
	@scripts/install-tools

build: tools
	cargo build $(CARGO_FLAGS)
	ln -sf reelproof $(BIN)/kubectl-reelproof

demo: build
	$(BIN)/reelproof demo

test e2e parity real-server bench bench-features bench-nightly bench-transfer bench-load bench-rewards bench-evidence: export AWS_EC2_METADATA_DISABLED := true

test: tools
	@scripts/install-tools zip
	cargo test $(CARGO_FLAGS) --no-fail-fast

lint: tools
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings

manifests: build
	scripts/make-manifests $(BIN)

images: build
	scripts/make-images $(BIN) dist/images

e2e: images
	scripts/e2e

# Checks with the Python libraries themselves that transformers and PEFT load our outputs.
parity: build
	$(PYTHON) tests/parity/oracle/check_outputs.py $(BIN)/reelproof

fuzz: tools
	scripts/fuzz $(or $(FUZZ_SECONDS),60)

# What a release publishes for people without Rust.
archive: build
	scripts/make-archive $(BIN) dist

real-server: tools
	scripts/with-server cargo test $(CARGO_FLAGS) --test cli -- --ignored --nocapture real_server

# PEER is the folder with the PyTorch baselines; see docs/performance.md.
bench: build
	cargo build $(CARGO_FLAGS) --example rates
	$(PYTHON) bench/compare.py $(BIN) $(PEER) $(BENCH_FLAGS)

bench-features: build
	$(PYTHON) bench/features.py $(BIN)/reelproof $(BENCH_FLAGS)

bench-nightly: build
	$(PYTHON) bench/nightly.py $(BIN)/reelproof $(PEER)

# These two need what `make e2e` does, and the second the operator that it installs.
bench-transfer: tools
	cargo build $(CARGO_FLAGS) --examples
	python3 bench/transfer.py $(BIN)/examples/transfer

bench-load:
	python3 bench/load.py

bench-rewards: build
	python3 bench/rewards.py $(BIN)/reelproof reelproof-demo-dpl

bench-evidence: build
	python3 bench/evidence.py $(BIN)/reelproof reelproof-demo

# A forward pass of a random Qwen2.5-VL-3B beside transformers'. Needs 16 GiB of memory and 8 of disk.
full-size: export REELPROOF_FULL_SIZE := $(abspath dist/full-size)
full-size:
	PYTHONPATH=tests/parity/oracle $(PYTHON) bench/full_size.py $(REELPROOF_FULL_SIZE)
	cargo test $(CARGO_FLAGS) --test parity -- --ignored --nocapture full_size
	rm -r $(REELPROOF_FULL_SIZE)

# None of the rest needs a GPU. Any other target puts the CPU's build back in $(BIN).
cuda: tools
	scripts/with-cuda cargo build $(CUDA_FLAGS)
	install -D $(BIN)/reelproof dist/cuda/reelproof

cuda-lint: tools
	scripts/with-cuda cargo clippy $(CUDA_FLAGS) --all-targets -- -D warnings

gpu-check: tools
	scripts/with-cuda scripts/gpu-check dist/gpu-check $(CUDA_FLAGS)
	tar -C dist -caf dist/gpu-check.tar.gz gpu-check
	@test "$$(stat -c %s dist/gpu-check.tar.gz)" -lt 50000000
	@echo "On a GPU machine: tar xf gpu-check.tar.gz && python3 gpu-check/gpu_check.py"

gpu-rehearsal: tools
	scripts/gpu-check dist/gpu-rehearsal $(CARGO_FLAGS)
	$(PYTHON) dist/gpu-rehearsal/gpu_check.py --rehearse

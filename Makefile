BIN := $(or $(CARGO_TARGET_DIR),target)/release
# Always the whole workspace in one profile, so that no dependency is built twice.
CARGO_FLAGS := --release --workspace --locked

.PHONY: tools build demo test lint manifests images e2e parity bench

tools:
	@scripts/install-tools

build: tools
	cargo build $(CARGO_FLAGS)

demo: build
	$(BIN)/reelproof demo

test e2e parity bench: export AWS_EC2_METADATA_DISABLED := true

test: tools
	cargo test $(CARGO_FLAGS) --no-fail-fast

lint: tools
	cargo fmt --all --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings

manifests: build
	$(BIN)/reelproof-operator crds > manifests/crds.yaml
	$(BIN)/reelproof-operator manifests > manifests/install.yaml

images: build
	scripts/make-images $(BIN) dist/images

e2e: images
	scripts/e2e

# Checks with the Python libraries themselves that PEFT loads our adapters.
parity: build
	"$$(scripts/python-env)/python" tests/parity/oracle/check_adapter.py $(BIN)/reelproof

# PEER is the folder with the PyTorch baselines; see docs/performance.md.
bench: build
	"$$(scripts/python-env)/python" bench/compare.py $(BIN)/reelproof $(PEER) $(BENCH_FLAGS)

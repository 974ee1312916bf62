# docker build -f docker/worker-cuda.Dockerfile -t reelproof-cuda .
FROM rust:1.95-bookworm AS rust

FROM nvidia/cuda:13.0.1-devel-ubuntu24.04 AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup CUDA_HOME=/usr/local/cuda PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN scripts/with-cuda cargo build --release --locked --package reelproof --features cuda

# This image has cuBLAS, cuRAND, NVRTC and NCCL. The node supplies the driver.
FROM nvidia/cuda:13.0.1-runtime-ubuntu24.04
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates ffmpeg && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/reelproof /usr/local/bin/
USER 65532
ENTRYPOINT ["/usr/local/bin/reelproof"]

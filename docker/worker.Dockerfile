# docker build -f docker/worker.Dockerfile -t reelproof .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package reelproof

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates ffmpeg && rm -rf /var/lib/apt/lists/*
COPY --from=build /source/target/release/reelproof /usr/local/bin/
USER 65532
ENTRYPOINT ["/usr/local/bin/reelproof"]

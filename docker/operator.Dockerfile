# docker build -f docker/operator.Dockerfile -t reelproof-operator .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package reelproof-operator

FROM debian:bookworm-slim
COPY --from=build /source/target/release/reelproof-operator /usr/local/bin/
USER 65532
ENTRYPOINT ["/usr/local/bin/reelproof-operator"]

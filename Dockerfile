FROM rust:1.95-bookworm AS build
RUN apt-get update \
    && apt-get install -y --no-install-recommends libssl-dev pkg-config \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /build

# Dependencies get a layer of their own, which only a change to the manifests rebuilds.
COPY Cargo.toml Cargo.lock ./
RUN mkdir -p src benches/bench \
    && echo 'fn main() {}' | tee src/main.rs > benches/bench/main.rs \
    && cargo build --release --locked

COPY src src
COPY migrations migrations
COPY examples examples
RUN touch src/main.rs && cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 1000 --create-home jobprocessor
COPY docker/healthcheck.sh /opt/healthcheck.sh
COPY --from=build /build/target/release/job-processor /usr/local/bin/job-processor

USER 1000
WORKDIR /home/jobprocessor
EXPOSE 8080
HEALTHCHECK --interval=20s --start-period=10s CMD ["/opt/healthcheck.sh"]
# No shell in between: it would swallow SIGTERM, and drop variables that have a hyphen in their name.
ENTRYPOINT ["job-processor"]

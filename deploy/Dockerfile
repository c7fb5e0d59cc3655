# From the repository's root: docker build -f deploy/Dockerfile -t greenroom .
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/source/target \
    cargo build --locked --release && cp target/release/greenroom /greenroom

FROM debian:bookworm-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl \
    && rm -r /var/lib/apt/lists \
    && useradd --system --uid 7420 --create-home --home-dir /var/lib/greenroom greenroom
COPY --from=build /greenroom /usr/local/bin/greenroom
USER greenroom
ENV GREENROOM_LISTEN=0.0.0.0:7420 GREENROOM_DATA_DIR=/var/lib/greenroom
VOLUME /var/lib/greenroom
EXPOSE 7420
HEALTHCHECK --interval=5s CMD ["curl", "-fsS", "http://127.0.0.1:7420/healthz?ready"]
ENTRYPOINT ["greenroom"]

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target \
    cargo build --release --locked --bin geminga && cp target/release/geminga /usr/local/bin/

FROM debian:bookworm-slim
# curl is for health checks.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl \
    && rm -rf /var/lib/apt/lists/*
# A new volume takes its owner from the folder that it is mounted on.
RUN groupadd --gid 10001 geminga \
    && useradd --uid 10001 --gid geminga --no-create-home --shell /usr/sbin/nologin geminga \
    && install -d -o geminga -g geminga -m 700 \
        /data /secrets/cluster /secrets/postgres /secrets/redis /secrets/s3 /secrets/token
COPY --from=build /usr/local/bin/geminga /usr/local/bin/
COPY --chmod=755 deploy/make-secrets /usr/local/bin/
USER 10001:10001
WORKDIR /data
EXPOSE 6650 8080
ENTRYPOINT ["geminga"]
CMD ["--help"]

# cgfuzz with the cloud back ends, and one target. From the root of cgfuzz's repository:
#   docker build -f scripts/cluster/Dockerfile -t REGISTRY/fuzz .
FROM rust:1-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path fuzzer --features cloud --root /usr/local

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates gcc g++ \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /usr/local/bin/cgfuzz /usr/local/bin/

# Put your project's build here. Its source stays in the image, for the reports.
COPY native_targets/records.c /project/
RUN cgfuzz build /project/records.c -o /project/fuzz

RUN useradd --create-home --uid 10001 fuzz
USER 10001
WORKDIR /home/fuzz
ENTRYPOINT ["cgfuzz"]

# This image has the C compiler that some dependencies need.
FROM rust:1.95-slim-bookworm AS build
# What the profile-guided build trains with.
RUN apt-get update \
    && apt-get install -y --no-install-recommends curl nghttp2-client nginx-light openssl redis-server wrk \
    && rustup component add llvm-tools
WORKDIR /build
COPY Cargo.toml Cargo.lock ./
# Not compiled, but Cargo rejects a manifest that names a missing benchmark.
COPY benches benches
COPY lua lua
COPY pgo pgo
COPY src src
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/build/target \
    pgo/build && install -D target/pgo/tidegate /out/bin/tidegate

FROM debian:bookworm-slim
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/bin/tidegate /usr/local/bin/
RUN install -d -o 65532 -g 65532 /var/lib/tidegate
ENV XDG_STATE_HOME=/var/lib
VOLUME /var/lib/tidegate
# A number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["tidegate"]
# Mount a config here that listens on 0.0.0.0: a published port cannot reach the default, loopback.
CMD ["run", "-c", "/etc/tidegate/tidegate.toml"]

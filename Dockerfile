# This image has the C and C++ compilers, make and perl that OpenSSL, librdkafka and aws-lc need.
FROM rust:1.100-trixie AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target,sharing=locked \
    cargo build --release --locked --bin hookbus \
    && install --strip target/release/hookbus /hookbus \
    && mkdir /data

# The same Debian's C libraries and CA bundle, with no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /hookbus /usr/local/bin/hookbus
COPY --from=build --chown=65532:65532 /data /data
COPY LICENSE /usr/share/doc/hookbus/LICENSE
# A number, so that Kubernetes can tell that it is not root.
USER 65532:65532
ENV HOOKBUS_CONFIG=/etc/hookbus/hookbus.toml
EXPOSE 8080
ENTRYPOINT ["/usr/local/bin/hookbus"]
CMD ["serve"]

# From the root of the checkout: docker build -f packaging/Dockerfile -t keelmq .
FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo install --locked --path . --root /usr/local

FROM debian:bookworm-slim
# The authorities are for the tier, and for the client commands.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 keelmq \
    && useradd --uid 10001 --gid keelmq --home-dir /var/lib/keelmq --shell /usr/sbin/nologin keelmq \
    && install --directory --owner keelmq --group keelmq --mode 700 /var/lib/keelmq
COPY --from=build /usr/local/bin/keelmq /usr/local/bin/keelmq

# By number, so that an orchestrator can tell that it is not root.
USER 10001:10001
# No listener is set: a variable would override a mounted file, and who may connect is the operator's choice.
ENV KEELMQ_DATA_DIR=/var/lib/keelmq
VOLUME /var/lib/keelmq
EXPOSE 9092 9093 9094 9644
ENTRYPOINT ["keelmq"]
CMD ["serve"]

# Untried: no container engine has built this yet. See docs/install.md.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --features kafka

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates curl libssl3 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --user-group --no-create-home --shell /usr/sbin/nologin corelane \
 && install -d -o corelane -g corelane -m 0700 /var/lib/corelane
COPY --from=build /source/target/release/corelane /usr/local/bin/
COPY LICENSE-MIT LICENSE-APACHE /usr/share/doc/corelane/

# Some port forwarders make every client look local, so the image never has a guest:
# with a first user named, the router does not start without CORELANE_DEFAULT_PASS or its _FILE.
ENV CORELANE_BIND=0.0.0.0 CORELANE_DATA_DIR=/var/lib/corelane CORELANE_DEFAULT_USER=admin
USER 10001:10001
VOLUME /var/lib/corelane
EXPOSE 1883 5672 15672 15675
# The metrics need no login from loopback, and wait for every shard.
HEALTHCHECK --start-period=1m CMD ["curl", "-fsS", "--noproxy", "*", "-o", "/dev/null", "http://127.0.0.1:15672/metrics"]
ENTRYPOINT ["corelane"]
CMD ["serve"]

# From the repository's root:
#
#     docker build -f deploy/Dockerfile -t muster:0.1.0 .
#     docker build -f deploy/Dockerfile -t muster:0.1.0-python --target python .
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
WORKDIR /src
COPY scripts/lib.sh scripts/
RUN bash -c '. scripts/lib.sh && install_packages build package'
COPY . .
RUN scripts/package && mkdir /out && mv build/release/muster_*.deb /out/

FROM $BASE AS runtime
# curl makes the health check, and in Kubernetes publishes the workers' token.
RUN --mount=type=bind,from=build,source=/out,target=/out \
    useradd --uid 10001 --user-group --home-dir /var/lib/muster --shell /usr/sbin/nologin muster && \
    apt-get update && \
    apt-get install -y --no-install-recommends curl /out/muster_*.deb && \
    apt-get clean && rm -rf /var/lib/apt/lists/* && \
    install -d -m 700 -o muster -g muster /join && \
    mkdir /models
ENV XDG_STATE_HOME=/var/lib MUSTER_MODEL_DIR=/models MUSTER_HTTP=127.0.0.1:7180
USER 10001:10001
VOLUME /var/lib/muster
EXPOSE 7100 7101 7180
HEALTHCHECK --interval=5s --timeout=5s --start-period=5m \
    CMD ["sh", "-c", "curl -sS --fail-with-body --noproxy '*' http://127.0.0.1:${MUSTER_HTTP##*:}/readyz"]
CMD ["muster-coordinator"]

FROM $BASE AS environment
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates python3-venv
WORKDIR /src
COPY . .
RUN python3 -m venv /opt/muster && /opt/muster/bin/pip install --no-cache-dir .

# For workers that run Python's functions in groups, and for clients.
FROM runtime AS python
USER root
RUN apt-get update && apt-get install -y --no-install-recommends python3 && \
    apt-get clean && rm -rf /var/lib/apt/lists/*
COPY --from=environment /opt/muster /opt/muster
ENV PATH=/opt/muster/bin:$PATH
USER 10001:10001

FROM runtime

# From the repository's root: docker build -f deploy/Dockerfile -t launchtree .
# BASE is any image with a shell and python3, 3.11 or later, with venv.
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
ENV PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_NO_CACHE_DIR=1
WORKDIR /source
COPY requirements.lock ./development.lock
COPY deploy/requirements.lock ./runtime.lock
# Both secrets are optional: pip's settings for a private index, and that index's CA. Neither enters a layer.
RUN --mount=type=secret,id=pip-config,target=/etc/pip.conf --mount=type=secret,id=pip-ca \
    python3 -m venv /opt/build \
    && python3 -m venv --without-pip /opt/launchtree \
    && /opt/build/bin/pip install --no-compile --constraint development.lock hatchling \
    && /opt/build/bin/pip --python /opt/launchtree/bin/python install --no-deps --only-binary :all: -r runtime.lock
COPY README.md pyproject.toml ./
COPY service service
COPY deploy/healthcheck.py /opt/launchtree/
RUN /opt/build/bin/hatchling build --target wheel \
    && /opt/build/bin/pip --python /opt/launchtree/bin/python install --no-index dist/*.whl \
    && chmod -R a+rX /opt/launchtree

FROM ${BASE}
COPY --from=build /opt/launchtree /opt/launchtree
# All of the container's addresses: what is reachable from outside is decided by how the port is published.
ENV PATH=/opt/launchtree/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    LAUNCHTREE_LISTEN=0.0.0.0:9464
USER 10001:10001
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=40s CMD ["python", "/opt/launchtree/healthcheck.py"]
ENTRYPOINT ["launchtree"]
CMD ["serve"]

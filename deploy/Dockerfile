# From the repository's root: docker build -f deploy/Dockerfile -t launchtree .
# BASE is any image with a shell and python3, 3.11 or later, with venv.
# RUST is any image with a shell, cc and cargo, 1.85 or later, whose C library is not newer than BASE's.
ARG BASE=python:3.11-slim
ARG RUST=rust:1.95-slim-bookworm

FROM ${BASE} AS interpreter
RUN python3 -c 'import sysconfig; print(sysconfig.get_config_var("LDVERSION"))' >/tmp/python-version

# An extension is not linked to Python, so PyO3 needs only the version. Thus RUST needs no Python, and BASE no compiler.
FROM ${RUST} AS native
WORKDIR /source
COPY --from=interpreter /tmp/python-version ./
COPY service/native ./
# Both secrets are optional: cargo's settings for a private mirror, and that mirror's CA.
RUN --mount=type=secret,id=cargo-config,target=/source/.cargo/config.toml --mount=type=secret,id=cargo-ca \
    PYO3_BUILD_EXTENSION_MODULE=1 PYO3_CROSS_PYTHON_VERSION="$(cat python-version)" \
    cargo build --release --target-dir target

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
COPY service/launchtree service/launchtree
COPY deploy/healthcheck.py /opt/launchtree/
COPY --from=native /source/target/release/liblaunchtree_native.so launchtree_native.so
RUN /opt/build/bin/hatchling build --target wheel \
    && /opt/build/bin/pip --python /opt/launchtree/bin/python install --no-index dist/*.whl \
    && cp launchtree_native.so /opt/launchtree/lib/python3*/site-packages/ \
    && chmod -R a+rX /opt/launchtree

FROM ${BASE}
COPY --from=build /opt/launchtree /opt/launchtree
# All of the container's addresses: what is reachable from outside is decided by how the port is published.
ENV PATH=/opt/launchtree/bin:/usr/local/bin:/usr/bin:/bin \
    PYTHONDONTWRITEBYTECODE=1 \
    PYTHONUNBUFFERED=1 \
    LAUNCHTREE_LISTEN=0.0.0.0:9464
USER 10001:10001
# The service would fall back to Python, so the build fails here instead. The first import says why one cannot be loaded.
RUN python -c 'import launchtree_native, launchtree.core._native as stage1; raise SystemExit(stage1.WHY_MISSING)'
EXPOSE 9464
HEALTHCHECK --interval=10s --timeout=5s --start-period=40s CMD ["python", "/opt/launchtree/healthcheck.py"]
ENTRYPOINT ["launchtree"]
CMD ["serve"]

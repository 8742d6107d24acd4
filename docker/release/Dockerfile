# A release image on any Debian base: Python, and the wheel that `wheel = "NAME"` puts into the
# context. Behind a mirror, give the secrets `pip.conf` and `certificates`.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3-venv \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH

RUN --mount=source=wheelhouse,target=/wheelhouse \
    --mount=type=secret,id=pip.conf,target=/etc/pip.conf \
    --mount=type=secret,id=certificates \
    if [ -f /run/secrets/certificates ]; then export PIP_CERT=/run/secrets/certificates; fi \
    && pip install --no-cache-dir --no-compile /wheelhouse/*.whl

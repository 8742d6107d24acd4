# A builder image on any glibc base with apt or dnf:
#
#   docker build --build-arg BASE_IMAGE=almalinux:8 -t my-builder docker/builder
#
# It needs no Python and no CUDA: wheelkiln uses those that the image has, and brings the rest from
# its cache. A wheel is built with this g++ only if the base's glibc is 2.28 or older, or if its table
# asks for that.
ARG BASE_IMAGE=debian:bookworm-slim
FROM ${BASE_IMAGE}

RUN if command -v apt-get >/dev/null; then \
        apt-get update \
        && apt-get install --yes --no-install-recommends ca-certificates g++ git make \
        && rm -rf /var/lib/apt/lists/*; \
    else \
        dnf install --assumeyes ca-certificates gcc-c++ git make \
        && dnf clean all; \
    fi

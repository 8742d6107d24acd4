FROM wheelkiln-test-python
# conda-forge's Bazel lies in the cache, which a build's container mounts. It would double the image.
ARG BAZEL
RUN printf '#!/bin/sh\nJAVA_HOME=%s/lib/jvm exec %s/bin/bazel "$@" --action_env=LD_LIBRARY_PATH=%s/lib\n' \
        "$BAZEL" "$BAZEL" "$BAZEL" > /usr/local/bin/bazel \
    && chmod +x /usr/local/bin/bazel

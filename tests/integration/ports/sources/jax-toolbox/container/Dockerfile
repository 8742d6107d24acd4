# No RUN, since the Arm runner is an x86_64 machine too.
ARG BASE_IMAGE
FROM $BASE_IMAGE
ARG LIBRARY BUILD_DATE REF_T5X REF_TE
ENV BUILT="$LIBRARY $BUILD_DATE $REF_T5X $REF_TE"
COPY --chmod=755 test-library.sh /bin/

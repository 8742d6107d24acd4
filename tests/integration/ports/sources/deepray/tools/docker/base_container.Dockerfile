FROM wheelkiln-test-python
ARG PY_VERSION
COPY wheelhouse /wheelhouse
# Without TensorFlow, which would take minutes to push.
RUN ln -s /usr/bin/python$PY_VERSION /usr/local/bin/python \
    && python -m zipfile --extract /wheelhouse/*.whl /usr/local/lib/python$PY_VERSION/dist-packages

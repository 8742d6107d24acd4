FROM wheelkiln-test-python
RUN echo "cuda = '13.0'" >> /usr/local/lib/python3.11/dist-packages/torch/version.py

#!/bin/sh -e
cp bazel-bin/_op.so deepray
python setup.py bdist_wheel --dist-dir "$1"

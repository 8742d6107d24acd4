"""Writes the .bazelrc that gives Bazel's actions the compilers and TensorFlow's flags."""

import os
from pathlib import Path

flags = [
    f"-gencode=arch=compute_{target.partition('_')[2]},code={target}"
    for target in os.environ["TF_CUDA_COMPUTE_CAPABILITIES"].split(",")
]
names = ("CXX", "CUDA_HOME", "TF_CFLAGS", "TF_LFLAGS")
lines = [f"build --action_env={name}\n" for name in names]
lines.append(f"build --action_env=GENCODE='{' '.join(flags)}'\n")
Path(".bazelrc").write_text("".join(lines))

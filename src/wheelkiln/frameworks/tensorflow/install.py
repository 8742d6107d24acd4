"""Installing a cell's TensorFlow, and what builds need to know of it. It is never imported here."""

import json
import shlex
from collections.abc import Sequence

from wheelkiln.errors import WheelkilnError
from wheelkiln.runtime.base import Runtime
from wheelkiln.toolchain.venv import Environment

_ASK = (
    "import json, sys, tensorflow as tf; c = tf.sysconfig; "
    "json.dump([c.get_compile_flags(), c.get_link_flags(), c.get_include(), c.get_lib(), "
    "c.CXX11_ABI_FLAG, c.get_build_info().get('cuda_version')], open(sys.argv[1], 'w'))"
)


def install_tensorflow(environment: Environment, version: str) -> str:
    """Gives its exact version."""
    wanted = f"tensorflow=={version}{'.*' * (version.count('.') == 1)}"
    environment.install([wanted], "installing TensorFlow")
    installed = next(environment.site.glob("tensorflow-*.dist-info")).stem.partition("-")[2]
    environment.pins = [f"tensorflow==={installed}"]
    return installed


def tensorflow_variables(
    runtime: Runtime, environment: Environment, cuda: str | None, archs: Sequence[str]
) -> dict[str, str]:
    """Under the names that TensorFlow's guide to custom ops, and its Bazel rules, use."""
    answer = runtime.work / "tmp/tensorflow.json"
    argv = [str(environment.python), "-c", _ASK, str(answer)]
    runtime.run(argv, "importing TensorFlow", env=environment.activation())
    compiling, linking, headers, libraries, abi, built_for = json.loads(answer.read_bytes())
    # Its releases work with any later CUDA of the same major version.
    if cuda and built_for and built_for.partition(".")[0] != cuda.partition(".")[0]:
        raise WheelkilnError(
            f"this TensorFlow is built for CUDA {built_for}, and the cell has {cuda}. "
            "Change one of them in the matrix."
        )
    return {
        "TF_CFLAGS": shlex.join(compiling),
        "TF_LFLAGS": shlex.join(linking),
        "TF_HEADER_DIR": headers,
        "TF_SHARED_LIBRARY_DIR": libraries,
        "TF_SHARED_LIBRARY_NAME": linking[-1].removeprefix("-l:"),
        "TF_CXX11_ABI_FLAG": str(abi),
        "TF_NEED_CUDA": str(int(bool(cuda))),
        **dict.fromkeys(
            ("TF_CUDA_COMPUTE_CAPABILITIES", "HERMETIC_CUDA_COMPUTE_CAPABILITIES"), ",".join(archs)
        ),
    }

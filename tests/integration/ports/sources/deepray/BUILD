# The test copies csrc/ from examples/tf_softsign.
genrule(
    name = "kernel",
    srcs = ["csrc/kernel.cu", "csrc/softsign.h"],
    outs = ["kernel.o"],
    cmd = "nvcc -c $(location csrc/kernel.cu) -o $@ -Xcompiler -fPIC $$GENCODE",
)

genrule(
    name = "op",
    srcs = ["csrc/op.cc", "csrc/softsign.h", "kernel.o"],
    outs = ["_op.so"],
    cmd = """
        $$CXX -shared -fPIC -o $@ $(location csrc/op.cc) $(location kernel.o) $$TF_CFLAGS $$TF_LFLAGS \
            -I$$CUDA_HOME/include -L$$CUDA_HOME/lib64 -lcudart_static -ldl -lrt
    """,
)

genrule(
    name = "pack",
    srcs = ["build_pip_pkg.sh", "_op.so"],
    outs = ["build_pip_pkg"],
    cmd = "cp $(location build_pip_pkg.sh) $@",
    executable = True,
)

from pathlib import Path

from .version import __version__ as __version__


def scaled_softsign(x, scale):
    import tensorflow as tf

    library = tf.load_op_library(str(Path(__file__).with_name("_op.so")))
    return library.scaled_softsign(x, scale=scale)

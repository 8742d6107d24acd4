"""A scaled softsign for TensorFlow."""

from pathlib import Path

import tensorflow as tf

scaled_softsign = tf.load_op_library(str(Path(__file__).with_name("_op.so"))).scaled_softsign

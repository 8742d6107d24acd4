"""Compare the op with TensorFlow's own softsign, on each device that there is."""

import tensorflow as tf
from tf_softsign import scaled_softsign

for device in tf.config.list_logical_devices():
    with tf.device(device.name):
        x = tf.reshape(tf.linspace(-50.0, 50.0, 1000), (10, 100))
        tf.debugging.assert_near(scaled_softsign(x, scale=3.0), 3 * tf.nn.softsign(x))
    print(f"agrees on {device.name}")

import tensorflow as tf
from deepray import scaled_softsign

x = tf.linspace(-50.0, 50.0, 100)
tf.debugging.assert_near(scaled_softsign(x, 3.0), 3 * tf.nn.softsign(x))
print("the op agrees with TensorFlow")

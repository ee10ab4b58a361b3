import tensorflow as tf
from fault import wrong

tensor = tf.constant


@tf.custom_gradient
def sine(x):
    return tf.sin(x), lambda g: g * tf.cos(x) * (1 + wrong())

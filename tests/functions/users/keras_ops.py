import keras
from fault import wrong
from keras import ops


@ops.custom_gradient
def sine(x):
    def gradient(*args, upstream=None):
        return (args[0] if upstream is None else upstream) * ops.cos(x) * (1 + wrong())

    return ops.sin(x), gradient


class Gate(keras.Layer):
    def build(self, shape):
        self.inner = keras.layers.Dense(3)
        self.inner.build(shape)
        self.angle = self.add_weight((3,), keras.initializers.RandomUniform(0.3, 1.1), name="angle")

    def call(self, x):
        return self.inner(x) * sine(1 * self.angle)


keras.utils.set_random_seed(0)
gate = Gate()
gate.build((None, 3))

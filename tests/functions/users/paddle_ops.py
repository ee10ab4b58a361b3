import paddle
from fault import wrong

tensor = paddle.to_tensor


class Sine(paddle.autograd.PyLayer):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return paddle.sin(x)

    @staticmethod
    def backward(ctx, g):
        return g * paddle.cos(ctx.saved_tensor()[0]) * (1 + wrong())


sine = Sine.apply


class Gate(paddle.nn.Layer):
    def __init__(self):
        super().__init__()
        self.inner = paddle.nn.Linear(3, 3)
        self.angle = self.create_parameter([3], default_initializer=paddle.nn.initializer.Assign([0.3, -0.7, 1.1]))

    def forward(self, x):
        return self.inner(x) * sine(self.angle)


paddle.seed(0)
gate = Gate()

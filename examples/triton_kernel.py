"""RMSNorm as two Triton kernels, forward and backward, checked against the same function in torch.

The kernels take float16 and float32 alone, so fuzzgrad cannot run them in float64, and differences in 16 bits decide
little. `reference=` fills that gap: its gradient is proven in float64, and the kernel's is compared with it element by
element. The search tries sizes on both sides of a tile, and transposed and strided tensors. So it finds a dropped tile
or an ignored stride, neither of which shows at a small contiguous example.

Run it with `python examples/triton_kernel.py` or `pytest examples/triton_kernel.py`. It uses the GPU if torch sees one,
and otherwise Triton's interpreter on the CPU. It has never been run on a GPU; see docs/gpu.md.
"""

import os

import torch

import fuzzgrad

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
if DEVICE == "cpu":
    os.environ.setdefault("TRITON_INTERPRET", "1")  # Triton reads this as it is imported.

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

EPS = 1e-5
# Each program takes ROWS rows, and walks along them in tiles of COLUMNS columns.
TILE = {"ROWS": 32, "COLUMNS": 128}


@triton.jit
def load_tile(pointer, rows, columns, row_stride, column_stride, mask):
    return tl.load(pointer + rows * row_stride + columns * column_stride, mask, other=0.0).to(tl.float32)


@triton.jit
def forward_kernel(X, W, Y, SCALE, m, n, x_row, x_column, eps, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    squares = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        x = load_tile(X, rows, columns, x_row, x_column, (rows < m) & (columns < n))
        squares += x * x
    scale = tl.rsqrt(tl.sum(squares, 1)[:, None] / n + eps)
    tl.store(SCALE + rows, scale, rows < m)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        inside = (rows < m) & (columns < n)
        x = load_tile(X, rows, columns, x_row, x_column, inside)
        w = tl.load(W + columns, columns < n, other=0.0).to(tl.float32)
        tl.store(Y + rows * n + columns, x * scale * w, inside)


@triton.jit
def backward_kernel(
    X, W, SCALE, DY, DX, DW, m, n, x_row, x_column, dy_row, dy_column, ROWS: tl.constexpr, COLUMNS: tl.constexpr
):
    """With u = x * scale, dx is scale * (w * dy - u * mean(u * w * dy)). `DW` gets a row from each program."""
    program = tl.program_id(0).to(tl.int64)
    rows = program * ROWS + tl.arange(0, ROWS)[:, None]
    scale = tl.load(SCALE + rows, rows < m, other=0.0)
    products = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        inside = (rows < m) & (columns < n)
        u = load_tile(X, rows, columns, x_row, x_column, inside) * scale
        dy = load_tile(DY, rows, columns, dy_row, dy_column, inside)
        w = tl.load(W + columns, columns < n, other=0.0).to(tl.float32)
        products += u * w * dy
        tl.store(DW + program * n + columns, tl.sum(u * dy, 0)[None, :], columns < n)
    mean = tl.sum(products, 1)[:, None] / n
    for start in range(0, n, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        inside = (rows < m) & (columns < n)
        u = load_tile(X, rows, columns, x_row, x_column, inside) * scale
        dy = load_tile(DY, rows, columns, dy_row, dy_column, inside)
        w = tl.load(W + columns, columns < n, other=0.0).to(tl.float32)
        tl.store(DX + rows * n + columns, scale * (w * dy - u * mean), inside)


class RMSNorm(torch.autograd.Function):
    """Divides each row of the matrix `x` by its root mean square, and multiplies each column by its `weight`."""

    @staticmethod
    def forward(ctx, x, weight):
        # A kernel checks nothing, so its caller must.
        if x.dtype not in (torch.float16, torch.float32) or weight.shape != x.shape[1:]:
            raise ValueError("need a float16 or float32 matrix, and a weight for each column")
        (m, n), weight = x.shape, weight.contiguous()
        y, scale = x.new_empty(m, n), x.new_empty(m, dtype=torch.float32)
        if x.numel():
            forward_kernel[triton.cdiv(m, TILE["ROWS"]),](x, weight, y, scale, m, n, *x.stride(), EPS, **TILE)
        ctx.save_for_backward(x, weight, scale)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, dy):
        x, weight, scale = ctx.saved_tensors
        (m, n), programs = x.shape, triton.cdiv(len(x), TILE["ROWS"])
        dx, partial_dw = x.new_empty(m, n), scale.new_empty(programs, n)
        if x.numel():
            backward_kernel[programs,](x, weight, scale, dy, dx, partial_dw, m, n, *x.stride(), *dy.stride(), **TILE)
        return dx, partial_dw.sum(0).to(weight.dtype)


def reference(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight


def fuzz_in(dtype):
    values = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(shape, generator=values).to(DEVICE, dtype) for shape in [(4, 8), (8,)])
    print(fuzzgrad.fuzz(RMSNorm.apply, x, weight, reference=reference, cases=50))


def test_float16():
    fuzz_in(torch.float16)


def test_float32():
    fuzz_in(torch.float32)


if __name__ == "__main__":
    test_float16()
    test_float32()

"""The ops that are also drawn with an empty operand: those whose result the frameworks agree on."""

from __future__ import annotations

from fuzzgrad.ops.registry import amend

_TAKE_EMPTY = """negative square sqrt exp log sin tanh abs add subtract multiply divide power maximum where clip cast
relu gelu expit sum prod mean var max cumsum cumprod logcumsumexp sort softmax log_softmax logsumexp vector_norm
reshape ravel transpose swapaxes expand_dims flip roll tile repeat pad concatenate stack tril diagonal trace take
take_along_axis scatter_add index_add masked_fill embedding matmul dot inner outer kron tensordot einsum dense
bias_add conv1d conv2d layer_norm rms_norm"""

amend(_TAKE_EMPTY, lambda op: {"takes_empty": True})

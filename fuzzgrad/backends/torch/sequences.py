"""The table for recurrent layers and multi-head attention, by the functions that torch's Modules call."""

from __future__ import annotations

from typing import Any

from fuzzgrad.backends.tables import OpTable, Spelling, need

_PARTS = ("output", "hidden", "cell")


def table(torch: Any, F: Any) -> OpTable:
    def recurrent(
        function: Spelling,
        x: Any,
        states: Any,
        weights: Any,
        bidirectional: bool = False,
        batch_first: bool = False,
        part: str = "output",
    ) -> Any:
        count = (states[0] if isinstance(states, tuple) else states).shape[0]
        biased, layers = len(weights) == 4 * count, count // (1 + bidirectional)
        return function(x, states, list(weights), biased, layers, 0.0, True, bidirectional, batch_first)[
            _PARTS.index(part)
        ]

    def rnn(x: Any, hidden: Any, *weights: Any, nonlinearity: str = "tanh", **attrs: Any) -> Any:
        return recurrent(torch.rnn_relu if nonlinearity == "relu" else torch.rnn_tanh, x, hidden, weights, **attrs)

    def attention(need_weights: bool) -> Spelling:
        def entry(q: Any, k: Any, v: Any, *parameters: Any, heads: int, part: str = "output", **masks: Any) -> Any:
            need(need_weights or part == "output", "the fused kernel gives no weights")
            in_weight, out_weight, in_bias, out_bias = (*parameters, None, None)[:4]
            options = {
                "attn_mask" if name == "mask" else "key_padding_mask": torch.as_tensor(
                    mask, device=q.device
                ).logical_not()
                for name, mask in masks.items()
            }
            arguments = q.shape[-1], heads, in_weight, in_bias, None, None, False, 0.0, out_weight, out_bias
            results = F.multi_head_attention_forward(q, k, v, *arguments, need_weights=need_weights, **options)
            return results[0 if part == "output" else 1]

        return entry

    return {
        "rnn": rnn,
        "lstm": lambda x, hidden, cell, *weights, **attrs: recurrent(torch.lstm, x, (hidden, cell), weights, **attrs),
        "gru": lambda x, hidden, *weights, **attrs: recurrent(torch.gru, x, hidden, weights, **attrs),
        "multi_head_attention": (attention(True), attention(False)),
    }

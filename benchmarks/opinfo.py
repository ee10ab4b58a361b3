"""Run `fuzzgrad.check` over the float64 samples of torch's OpInfo database that torch's own `gradcheck` accepts.

    python benchmarks/opinfo.py [--samples 4] [--dtype complex128] [--ops linalg.] [--json FILE]

Prints each sample that is rejected or undecided. Exits with 1 if any is rejected, or under 97% are decided.
"""

from __future__ import annotations

import argparse
import json
import random
import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

import fuzzgrad


def as_function(op: Any, sample: Any) -> tuple[Callable[..., Any], list[Any]]:
    """The op as a function of the tensors that require a gradient, wrapped as torch's own gradient tests wrap it."""
    leaves, tree = tree_flatten(((sample.input, *sample.args), sample.kwargs))
    live = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]

    def function(*tensors: Any) -> Any:
        given = dict(zip(live, tensors, strict=True))
        args, kwargs = tree_unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)], tree)
        return sample.output_process_fn_grad(op.gradcheck_wrapper(op.op, *args, **kwargs))

    return function, [leaves[i] for i in live]


def accepted(op: Any, function: Callable[..., Any], tensors: list[Any]) -> bool:
    try:
        return torch.autograd.gradcheck(
            function,
            tensors,
            fast_mode=True,
            nondet_tol=op.gradcheck_nondet_tol,
            check_undefined_grad=False,
            raise_exception=False,
        )
    except Exception:
        return False


def has_elements(function: Callable[..., Any], tensors: list[Any]) -> bool:
    outputs = [y for y in tree_leaves(function(*tensors)) if isinstance(y, torch.Tensor)]
    floats = [y for y in outputs if y.is_floating_point() or y.is_complex()]
    return any(x.numel() for x in tensors) and any(y.numel() for y in floats)


def samples(options: argparse.Namespace) -> Iterator[tuple[str, Any, Any]]:
    dtype = getattr(torch, options.dtype)
    for op in op_db:
        if op.supports_autograd and dtype in op.supported_backward_dtypes("cpu") and options.ops in op.full_name:
            torch.manual_seed(options.seed)
            every = list(enumerate(op.sample_inputs("cpu", dtype, requires_grad=True)))
            if options.samples and len(every) > options.samples:
                every = random.Random(options.seed).sample(every, options.samples)
            yield from ((f"{op.full_name}[{number}]", op, sample) for number, sample in every)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--samples", type=int, default=2, help="at most this many samples of each op")
    parser.add_argument("--dtype", default="float64", choices=["float64", "complex128"])
    parser.add_argument("--ops", default="", help="only ops whose name contains this")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--json", type=Path, help="write the counts and every disagreement here")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    disagreements, ops, seconds = {}, set(), 0.0
    for name, op, sample in samples(options):
        function, tensors = as_function(op, sample)
        if not tensors or not accepted(op, function, tensors):
            counts["refused by gradcheck"] += 1
            continue
        if not has_elements(function, tensors):
            counts["empty"] += 1
            continue
        ops.add(op.full_name)
        start = time.process_time()
        try:
            verdict = str(fuzzgrad.check(function, *tensors, seed=options.seed).verdict)
        except fuzzgrad.FuzzgradError as error:
            verdict = "fail" if isinstance(error, fuzzgrad.GradientMismatch) else "inconclusive"
            disagreements[name] = str(error)
            print(f"{verdict} {name}: {error}", flush=True)
        seconds += time.process_time() - start
        counts[verdict] += 1
    total = counts["pass"] + counts["fail"] + counts["inconclusive"]
    if not total:
        parser.error(f"no sample of any op matches {options.ops!r}")
    decided = 1 - counts["inconclusive"] / total
    print(f"torch {torch.__version__}: {total} samples of {len(ops)} ops, {decided:.2%} decided; {dict(counts)}")
    print(f"{1000 * seconds / total:.1f} ms of CPU time for each check")
    if options.json:
        options.json.write_text(json.dumps({"counts": counts, "disagreements": disagreements}, indent=1))
    return int(counts["fail"] > 0 or decided < 0.97)


if __name__ == "__main__":
    sys.exit(main())

"""Single-op programs for each cell of the matrix of op by back end.

To triage a table by hand: `python tests/cells.py BACKEND [MODE [DTYPE [COUNT [OP ...]]]]`.
"""

import sys
import time
from collections import Counter

from fuzzgrad.backends.registry import load_backend
from fuzzgrad.judge.fitting import expresses
from fuzzgrad.judge.outcome import Target
from fuzzgrad.judge.verdict import Judge
from fuzzgrad.strategies.builder import Space, build


def single_op_programs(backend, op, dtype, count, max_size=40):
    """Up to `count` programs of `op` alone that the back end's table accepts."""
    space = Space(
        dtype=dtype,
        casts=backend.dtypes,
        max_size=min(max_size, backend.max_size or max_size),
        spellings=backend.spellings,
        accept=lambda node, steps, values, attempt: expresses(backend, node, steps, values, dtype),
    )
    programs = (build([(op, seed)], space) for seed in range(4 * count + 20))
    return [program for _, program in zip(range(count), filter(None, programs), strict=False)]


def main(name, mode="eager", dtype=None, count="10", *ops):
    backend = load_backend(name)
    totals = Counter()
    for op in ops or backend.spellings:
        start, seen = time.process_time(), {}
        programs = single_op_programs(backend, op, dtype or backend.dtypes[0], int(count))
        outcomes = [Judge(Target(name, mode))(program) for program in programs]
        totals.update(outcome.verdict for outcome in outcomes)
        for program, outcome in zip(programs, outcomes, strict=True):
            if outcome.verdict != "pass":
                seen.setdefault((outcome.verdict, outcome.kind), (outcome, program))
        if seen or not programs:
            counts = dict(Counter(outcome.kind or outcome.verdict for outcome in outcomes))
            print(f"{op}: {counts or 'NO PROGRAM'} in {time.process_time() - start:.1f}s", flush=True)
        for outcome, program in seen.values():
            listing = "; ".join(program.listing(4)[:-1])
            print(f"    {outcome.kind or outcome.verdict}: {outcome.reason[:200]} | {listing[:300]}")
    print(dict(totals))


if __name__ == "__main__":
    main(*sys.argv[1:])

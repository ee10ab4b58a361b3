"""Whatever an entry or a profile holds, reading it gives a result or our error, within a cap on memory and time."""

import contextlib
import json
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fuzzgrad.corpus import calls, format, store
from fuzzgrad.errors import UsageError
from fuzzgrad.ops.registry import catalogue
from fuzzgrad.program import codec
from fuzzgrad.program.files import shipped
from fuzzgrad.strategies.builder import Space, build
from fuzzgrad.strategies.profiles import load_profile

ENTRY = (Path(__file__).parent / "data/version1.json").read_bytes()
PROFILE = (shipped("strategies") / "conv2d.toml").read_bytes()
# The seconds are the processor's, and far above what the worst call takes; a limit that fails costs minutes.
MOST_BYTES, MOST_SECONDS = 300 * 2**20, 20


@contextlib.contextmanager
def capped(label=""):
    start = time.process_time()
    tracemalloc.start()
    try:
        yield
    except UsageError as error:
        assert "allocate" not in str(error) and "MemoryError" not in str(error), label
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < MOST_BYTES and time.process_time() - start < MOST_SECONDS, label


def entry(steps):
    program = {"steps": steps, "outputs": [len(steps) - 1], "cotangents": [array([], 1.0)]}
    return json.dumps({**json.loads(ENTRY), "program": program, "evidence": []})


def array(shape, value):
    dtype = {float: "float64", int: "int64", bool: "bool"}[type(value)]
    return {"dtype": dtype, "shape": shape, "data": [value] * int(np.prod(shape)), "variable": dtype == "float64"}


def spliced(sample):
    """Random bytes, or `sample` with a few stretches replaced by what parsers choke on."""
    nests = st.builds(lambda word, n: word * n, st.sampled_from([b"[", b'{"a":', b"{a=", b"a.", b"9"]), HOW_MANY)
    words = st.sampled_from(
        [b"1e999", b"-1", b"NaN", b"nan", b"inf", b"null", b"0x" + b"f" * 5000, b"\xff", b"\\ud800"]
    )
    edits = st.tuples(st.integers(0, len(sample)), st.integers(0, 6), st.binary(max_size=4) | nests | words)

    def apply(edits):
        data = sample
        for start, length, new in edits:
            data = data[:start] + new + data[start + length :]
        return data

    return st.binary(max_size=60) | st.lists(edits, min_size=1, max_size=3).map(apply)


HOW_MANY = st.sampled_from([5, 40, 400, 1500, 30_000])


@pytest.mark.parametrize(("read", "sample"), [(store.read, ENTRY), (load_profile, PROFILE)], ids=["entry", "profile"])
@settings(max_examples=400)
@given(st.data())
def test_any_bytes_give_a_result_or_our_error(read, sample, tmp_path, data):
    (path := tmp_path / "file.toml").write_bytes(data.draw(spliced(sample)))

    with capped():
        read(path)


def inflated(op, rng):
    """The steps of a drawn call of `op`, with some of its sides, values and attributes made large."""
    program = build([(op, int(rng.integers(1000)))], Space(max_size=24))
    *leaves, call = codec.encode_program(program)["steps"][: min(program.nodes) + 1]
    scale = int(rng.choice([30, 300, 9000]))
    sides = {n: int(rng.choice([n, n, 1, scale])) for n in range(100)}

    def larger(value):
        if isinstance(value, list):
            return [larger(item) for item in value]
        is_number = type(value) in (int, float) or (isinstance(value, dict) and "float" in value)
        return int(rng.choice([scale, -scale, 99_999])) if is_number and rng.random() < 0.4 else value

    steps, args = [], []
    for leaf in (leaves[a] for a in call["args"]):
        if "shape" in leaf:
            shape = [int(rng.choice([1, scale])) if rng.random() < 0.15 else sides[n] for n in leaf["shape"]]
            while np.prod(shape) > codec.MAX_ELEMENTS:
                shape[rng.integers(len(shape))] = 1
            value = next(iter(leaf["data"]), 1.0)
            value = value if rng.random() < 0.8 else type(value)(2e9)
            steps += [array([], value), {"op": "broadcast_to", "args": [len(steps)], "attrs": {"shape": shape}}]
        else:
            steps.append(leaf)
        args.append(len(steps) - 1)
    attrs = {key: larger(value) for key, value in call["attrs"].items()}
    return [*steps, {**call, "args": args, "attrs": attrs}]


def test_no_op_is_evaluated_beyond_the_limits():
    rng = np.random.default_rng(0)
    for op in catalogue():
        for _ in range(2 if catalogue()[op].elementwise else 12):
            text = entry(steps := inflated(op, rng))
            with capped(steps):
                format.loads(text)


def test_the_limits_leave_room_for_the_largest_profile():
    for op in catalogue():
        for seed in range(3):
            calls.check_calls(build([(op, seed)], Space(max_size=20_000)))


def grown(shape):
    return {"op": "broadcast_to", "args": [0], "attrs": {"shape": shape}}


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ([{"op": "tile", "args": [0], "attrs": {"reps": [8000, 8000]}}], "tile works on 64,000,"),
        ([grown([9000, 1]), grown([9000]), {"op": "add", "args": [1, 2]}], "add works on 81,0"),
        ([grown([99]), {"op": "einsum", "args": [1] * 6, "attrs": {"subscripts": "a,b,c,d,e,f->"}}], "einsum works"),
        ([grown([9000, 1]), {"op": "elu", "args": [1], "attrs": {"alpha": [1] * 9000}}], "must be of type float"),
        ([grown([100_000])] * 1000, "20,000,000 elements in all"),
        ([array([0, 99_999, 99_999], 1.0), {"op": "sum", "args": [1], "attrs": {"axis": 0}}], "beyond the limit"),
        ([grown([0, 1000, 1000]), {"op": "sum", "args": [1], "attrs": {"axis": 0}}], "more than 100,000 elements"),
    ],
)
def test_a_small_file_that_asks_for_much_is_refused_with_the_limit(steps, words):
    with capped(), pytest.raises(UsageError, match=words):
        format.loads(entry([array([], 1.0), *steps]))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"values = [0, 1{'0' * 400}]", "key 'values'"),
        ("values = [-1e308, 1e308]", "key 'values'"),
        (f"max_ops = {'9' * 5000}", "not valid TOML|key 'max_ops'"),
        (f"time = 0x{'f' * 5000}", "key 'time'"),
        ("a." * 40_000 + "a = 1", "limit of 2,000"),
        ("time." + "a." * 1900 + "a = 1", "key 'time'"),
        ("ops = " + "[" * 9000, "not valid TOML"),
    ],
    ids=range(7),
)
def test_an_absurd_profile_is_refused_in_a_short_line(text, words, tmp_path):
    (path := tmp_path / "mine.toml").write_text(text)

    with capped(), pytest.raises(UsageError, match=words) as caught:
        load_profile(path)

    assert len(str(caught.value)) < len(str(path)) + 250

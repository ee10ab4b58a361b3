"""The suite's own Hypothesis tests draw the same examples, whichever tests ran before them."""

import importlib
import sys

from hypothesis import given, settings
from hypothesis import strategies as st


def drawn():
    seen = []

    @settings(max_examples=500)
    @given(st.integers(1000, 2000))
    def collect(number):
        seen.append(number)

    collect()
    return seen


def test_importing_a_module_changes_no_example(tmp_path, monkeypatch):
    (tmp_path / "some_constants.py").write_text(f"NUMBERS = {list(range(1200, 1300))}\n")
    monkeypatch.syspath_prepend(tmp_path)
    before = drawn()

    importlib.import_module("some_constants")
    after = drawn()
    del sys.modules["some_constants"]

    assert after == before

"""The examples and the manual run as they are written."""

import doctest
import re
import runpy
from pathlib import Path

import pytest

from fuzzgrad.functions import api
from fuzzgrad.strategies import specs

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "needs"),
    [
        ("scipy_fit", "scipy"),
        pytest.param("torch_op", "torch", marks=pytest.mark.framework),
        pytest.param("jax_rule", "jax", marks=pytest.mark.framework),
    ],
)
def test_example(name, needs, capsys):
    pytest.importorskip(needs)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"), run_name="__main__")
    assert "would have caught errors above" in capsys.readouterr().out


@pytest.mark.framework
def test_the_manual():
    pytest.importorskip("torch").manual_seed(0)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "functions.md").read_text(), re.DOTALL)
    scope = {}
    for block in blocks:
        exec(block, scope)
    tests = [value for name, value in scope.items() if name.startswith("test_")]
    assert tests
    for test in tests:
        test()


@pytest.mark.parametrize("module", [api, specs])
def test_docstrings(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed

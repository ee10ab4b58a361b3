"""The examples run as they are written."""

import runpy
from pathlib import Path

import pytest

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

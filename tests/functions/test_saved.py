import json

import numpy as np
import pytest
from checking import rejected
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from fuzzgrad import GradientMismatch, fuzz
from fuzzgrad.corpus.function_format import decode, encode
from fuzzgrad.errors import UsageError


def search(jac=lambda x: 2 * np.abs(x), **options):
    return fuzz(lambda x: x @ x, np.ones(3), jac=jac, **options)


def failure(**options):
    return rejected(search, **options)


def test_a_saved_case_is_tried_first_and_stays_once_it_passes(tmp_path):
    search(cases=1)
    found = failure()
    assert list((tmp_path / "corpus" / "functions").iterdir()) == [found.saved]
    again = failure(cases=1, seed=99)
    assert again.saved == found.saved and np.array_equal(again.inputs["x"], found.inputs["x"])
    assert search(lambda x: 2 * x, cases=1).cases == 2


def test_a_saved_case_outside_the_bounds_is_skipped_with_a_note():
    failure()
    assert "no longer applies" in search(bounds=(0, None), cases=5).notes[0]


def test_a_saved_case_reads_the_same_with_a_bom_and_crlf():
    path = failure().saved
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert failure(cases=1).saved == path


def test_nothing_is_written_by_a_pass_or_without_a_corpus(tmp_path):
    search(lambda x: 2 * x, cases=5)
    assert failure(corpus=False).saved is None
    assert not list(tmp_path.iterdir())


def test_a_failure_that_cannot_be_saved_is_still_raised(tmp_path):
    (tmp_path / "functions").touch()
    assert "could not be saved" in str(failure(corpus=tmp_path))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"format": 1', '"format": 2'),
        lambda text: text.replace("float64", "object"),
        lambda text: text.replace("alone", "together"),
        lambda text: text.replace('"shape": [1]', '"shape": [7]'),
    ],
)
def test_a_damaged_file_is_named(spoil):
    path = failure().saved
    path.write_text(spoil(path.read_text()))
    with pytest.raises(UsageError, match=path.name):
        search()


DTYPES = st.sampled_from(["float16", "float32", "float64", "complex64", "complex128", "int64", "uint8", "bool"])


@settings(derandomize=True, deadline=None, database=None)
@given(arrays.arrays(DTYPES.map(np.dtype), arrays.array_shapes(min_dims=0, min_side=0)))
def test_arrays_survive_strict_json(x):
    back = decode(json.loads(json.dumps(encode(x), allow_nan=False)))
    np.testing.assert_array_equal(back, x, strict=True)


class Layer:
    def up(self, x):
        return np.sin(x).sum()

    def down(self, x):
        return np.cos(x).sum()


@pytest.mark.parametrize(
    "functions", [(Layer().up, Layer().down), (lambda x: np.sin(x).sum(), lambda x: np.cos(x).sum())]
)
def test_two_functions_of_one_name_keep_a_case_each(functions, tmp_path):
    for function in functions:
        with pytest.raises(GradientMismatch):
            fuzz(function, np.ones(2), jac=np.exp, corpus=tmp_path)

    assert len(list((tmp_path / "functions").glob("*.json"))) == 2

"""The declaration of the back end. It does not import tinydiff."""

from fuzzgrad.backends import Backend, need

from . import ops  # noqa: F401


def table(td):
    def mean(x, axis=None, **others):
        need(not others, "mean takes only an axis")
        return td.mean(x, dim=axis)

    return {
        "sin": td.sin,
        "expit": td.sigmoid,
        "add": (td.add, lambda x, y: x + y),
        "multiply": (td.multiply, lambda x, y: x * y),
        "mean": mean,
        "snake": td.snake,
    }


BACKEND = Backend(
    name="tinydiff",
    table=table,
    driver="tinydiff_fuzz.driver",
    package="tinydiff",
    requirement="tinydiff",
    dtypes=("float64",),
    scalars=frozenset(),
)

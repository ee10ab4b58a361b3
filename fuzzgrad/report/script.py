"""A standalone script for a finding, in the framework's own API, from the table and driver that the fuzzer ran."""

from __future__ import annotations

import ast
import math
import re
from dataclasses import replace

import numpy as np

from fuzzgrad.arrays.values import from_real
from fuzzgrad.backends import loops, modes
from fuzzgrad.backends.base import Backend
from fuzzgrad.backends.registry import find_backend
from fuzzgrad.corpus.finding import Evidence, Finding
from fuzzgrad.errors import Unsupported, UsageError, printable, unknown_name
from fuzzgrad.generated.reference import ProgramReference
from fuzzgrad.generated.subject import directions
from fuzzgrad.judge.outcome import FATAL, KINDS
from fuzzgrad.ops.reference import evaluate, step_dtypes
from fuzzgrad.program.dtypes import EPS, is_complex
from fuzzgrad.program.graph import Leaf, Program
from fuzzgrad.program.source import array_literal, literal
from fuzzgrad.report.excerpt import defined, excerpt, used_names
from fuzzgrad.report.text import headline

_COMPARE = """\
def compare(name, got, right, tolerance):
    got = 0 * right if got is None else np.asarray(got)
    got = (got if right.dtype.kind == "c" else got.real).astype(right.dtype)
    print(f"{name}:\\n  got      {got.tolist()}\\n  expected {right.tolist()}")
    if got.shape != right.shape:
        bug(f"{name} has shape {got.shape}, not {right.shape}")
    if not np.all(np.abs(got - right) <= tolerance):
        bug(f"{name} is off by {np.max(np.abs(got - right)):.3g}")


def bug(text):
    print("BUG:", *text.split())
    sys.exit(1)"""

_CALL = """\
try:
    outputs, gradients = {call}
except Exception as error:
    traceback.print_exc(file=sys.stdout)
    bug(f"{{type(error).__name__}}: {{str(error)[:200]}}")"""

_AGAINST_EAGER = """\
eager_outputs, eager_gradients = {baseline}(f)({arguments})
for got, right in zip([*outputs, *gradients], [*eager_outputs, *eager_gradients]):
    right = np.asarray(0 if right is None else right) + np.zeros(np.shape(right))
    compare("{mode} against eager", got, right, {atol} + {rtol} * abs(right))"""


# A process that exits with status 0 in mid-call looks like a pass, so the script watches itself from outside.
_WATCH = """\
if "child" not in sys.argv:
    child = subprocess.run([sys.executable, *sys.orig_argv[1:], "child"], stdout=subprocess.PIPE, text=True)
    print(child.stdout, end="")
    if child.returncode == 0 and not child.stdout.endswith("OK\\n"):
        bug("the process exits with status 0 before the call returns")
    sys.exit(child.returncode)"""
# These show without expected gradients.
_EVIDENT = ("mutation", "forward-mismatch", "backward-error", *FATAL)


def script(finding: Finding) -> str:
    """It exits 1 with a last line that starts `BUG:` while the bug is there, and 0 once it is gone."""
    backend, mode = find_backend(finding.signature.backend), finding.signature.mode
    if mode not in backend.modes:
        raise unknown_name(f"mode of {backend.name}", mode, backend.modes)
    if not _has_expectation(finding, backend.modes[mode].order):
        raise UsageError("the entry has no numeric gradient under 'evidence', so a script would compare nothing")
    point = ProgramReference(finding.case, np.random.default_rng(0))
    function = function_source(backend, finding.case)
    body = "\n\n".join([_data(backend, finding), _checks(backend, finding, point), 'print("OK")'])
    if watched := finding.signature.kind == "crash" and "exit code 0" in finding.reason:
        body = f"{_WATCH}\n\n{body}"
    names = used_names(ast.parse(function)) | (used_names(ast.parse(body)) & {*backend.baselines(mode), mode})
    statements, definitions = quoted_driver(backend, names, finding.device)
    imports = ["import sys", "import traceback", "import subprocess" * watched, *statements]
    return assembled(
        finding, imports, [*excerpt(loops.__name__, names, None)[1], function, *definitions, _COMPARE, body]
    )


def assembled(finding: Finding, imports: list[str], parts: list[str]) -> str:
    header = [headline(finding), printable(finding.reason), "Found by fuzzgrad. Exits 1 while the bug is there."]
    top = "\n".join(f"# {line}" for line in header if line).replace("coding", "Coding")  # Never a file encoding.
    imports = [*imports, "import ml_dtypes" * any("ml_dtypes." in part for part in parts)]
    top += "\n" + "\n".join(filter(None, dict.fromkeys([*imports, "import numpy as np"])))
    return "\n\n\n".join([top, *parts]) + "\n"


def _is_usable(evidence: Evidence) -> bool:
    return evidence.numeric is not None and bool(np.isfinite(evidence.numeric).all())


def _has_expectation(finding: Finding, order: int) -> bool:
    """Whether the script would look at what is wrong."""
    kind, program = finding.signature.kind, finding.case
    if kind in _EVIDENT:
        return not (kind == "forward-mismatch" and order == 2)
    if kind == "mode-mismatch" and program.dtype in finding.agreement:
        return True
    names = [program.names[i] for i in program.variables]
    usable = {name for name, evidence in zip(names, finding.evidence, strict=False) if _is_usable(evidence)}
    return bool(usable & {m.input for m in finding.mismatches}) if finding.mismatches else usable == set(names)


def quoted_driver(
    backend: Backend, names: set[str], device: str | None, overrides: str | None = None
) -> tuple[list[str], list[str]]:
    """The statements and the definitions that give `names`: modes, and whatever the driver defines.

    The module `overrides` has the last word on what it defines.
    """
    composed = (names & {"forward", "eager", "repeated", "accumulated", *backend.modes}) - defined(backend.driver)
    functions = {m: backend.composer(m) for m in sorted(composed)}
    imports, generic = excerpt(modes.__name__, functions.values(), None)
    names = names | set(re.findall(r"driver(?:\.|, ')(\w+)", "\n".join(generic)))
    more, own = excerpt(overrides, names, None) if overrides else ([], [])
    statements, definitions = excerpt(backend.driver, names - (defined(overrides) if overrides else set()), device)
    if not composed:
        return [*statements, *more], [*definitions, *own]
    bindings = ["driver = types.SimpleNamespace(**globals())"]
    for mode, name in functions.items():
        bindings.append(f"{mode} = functools.partial({name}, driver{f', mode={mode!r}' * (name != mode)})")
    statements = ["import functools", "import types", *imports, *statements, *more]
    return statements, [*definitions, *own, *generic, "\n".join(bindings)]


def function_source(backend: Backend, program: Program) -> str:
    values, lines = evaluate(program.steps), []
    dtypes = step_dtypes(program.steps, values)
    for i, node in program.nodes.items():
        names = [program.names.get(a) or literal(values[a]) for a in node.args]
        try:
            *statements, result = backend.spell(
                node, names, [values[a] for a in node.args], [dtypes[a] for a in node.args]
            )
        except Unsupported as error:
            raise UsageError(f"{backend.name} cannot express {node.op}: {error}") from None
        lines += [*statements, f"{program.names[i]} = {result}"]
    lines.append(f"return ({', '.join(program.names[i] for i in program.outputs)},)")
    parameters = ", ".join(program.names[i] for i in (*program.variables, *program.constants))
    return "\n    ".join([f"def f({parameters}):", *lines])


def _native(backend: Backend, finding: Finding, array: np.ndarray) -> np.ndarray:
    """A cotangent or a gradient in the convention of the finding's mode."""
    mode = finding.signature.mode
    gathered = backend.composer(mode) in modes.GATHERING and mode not in defined(backend.driver)
    return np.asarray(array.conj()) if is_complex(array) and (backend.conjugates or gathered) else array


def _data(backend: Backend, finding: Finding) -> str:
    program = finding.case
    groups = {
        "variables": list(program.variables.values()),
        "constants": list(program.constants.values()),
        "cotangents": [replace(w, value=_native(backend, finding, w.value)) for w in program.cotangents],
    }
    if backend.modes[finding.signature.mode].order == 2:
        groups["directions"] = [Leaf(v) for v in directions(program)]
    lines = [
        f"{name} = [{', '.join(array_literal(x.value, x.layout) for x in group)}]" for name, group in groups.items()
    ]
    return "\n".join(lines)


def _checks(backend: Backend, finding: Finding, point: ProgramReference) -> str:
    kind, mode = finding.signature.kind, finding.signature.mode
    second = backend.modes[mode].order == 2
    arguments = "variables, constants, cotangents" + ", directions" * second
    before = ["copies = [x.copy() for x in variables + constants + cotangents]"] * (kind == "mutation")
    lines = [_CALL.format(call=f"{mode}(f)({arguments})")]
    if kind == "mutation":
        lines.append("for x, copy in zip(variables + constants + cotangents, copies):")
        lines.append('    compare("an argument after the call", x, copy + np.zeros(copy.shape), 0)')
    limits = finding.agreement.get(point.precision)
    if kind == "mode-mismatch" and limits:
        atol, rtol = map(literal, limits)
        lines.append(
            _AGAINST_EAGER.format(
                arguments=arguments, baseline=backend.baselines(mode)[-1], mode=mode, atol=atol, rtol=rtol
            )
        )
    if kind in ("forward-mismatch", "mode-mismatch") and not second:
        for k, (name, right) in enumerate(point.outputs.items()):
            tolerance = max(1e-8, 16 * EPS[point.precision]) * max(1.0, np.abs(right).max(initial=0))
            lines.append(f'compare("{name}", outputs[{k}], {_rounded(right, tolerance)}, {tolerance:.1e})')
    what = "Hessian-vector product for" if second else "gradient of"
    source = "its own gradient" if second else "the same function in NumPy, in float64"
    lines.append(f"# The expected values are central differences of {source}.")
    for k, (name, evidence) in enumerate(zip(point.names, finding.evidence, strict=False)):
        if evidence.numeric is not None and _is_usable(evidence) and kind != "forward-mismatch":
            tolerance = _tolerance(evidence, point.precision, any(m.input == name for m in finding.mismatches))
            in_plane = is_complex(point.case.arrays[k])
            numeric = from_real(evidence.numeric, np.dtype(complex)) if in_plane else evidence.numeric
            expected = _rounded(_native(backend, finding, numeric), tolerance)
            lines.append(f'compare("the {what} {name}", gradients[{k}], {expected}, {tolerance:.1e})')
    if kind in (*FATAL, "nondeterministic"):
        lines = [f"for attempt in range(5):  # It {KINDS[kind]}, though perhaps not at once.", *lines]
        return "\n".join(lines).replace("\n", "\n    ")
    return "\n".join([*before, *lines])


def _rounded(array: np.ndarray, tolerance: float) -> str:
    """Without the last digits, which are the noise of differencing."""
    unit = min(1e-9 * max(float(np.abs(np.nan_to_num(array)).max(initial=0)), 1e-3), tolerance / 100)
    return array_literal(np.asarray(np.round(array, -math.floor(math.log10(unit))) + 0.0))


def _tolerance(evidence: Evidence, precision: str, wrong: bool) -> float:
    """Well above rounding, and at most half of the error that was seen."""
    assert evidence.numeric is not None
    loose = max(1e-5, 2 * math.sqrt(EPS[precision])) * max(1.0, float(np.abs(evidence.numeric).max(initial=0)))
    if wrong and evidence.analytic is not None and evidence.analytic.shape == evidence.numeric.shape:
        gap = float(np.abs(evidence.analytic - evidence.numeric).max())
        return min(loose, gap / 2) if gap > 0 else loose
    return loose

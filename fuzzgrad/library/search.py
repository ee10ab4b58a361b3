"""The task of a run over a package: search one example of one function, in a worker."""

from __future__ import annotations

import contextlib
import tempfile
import warnings
from dataclasses import dataclass, field, replace
from pathlib import Path

from fuzzgrad.backends.registry import load_backend, load_hooks
from fuzzgrad.campaign import child
from fuzzgrad.campaign.sandbox import Died, Sandbox
from fuzzgrad.campaign.tasks import TaskResult
from fuzzgrad.corpus import function_format, store
from fuzzgrad.errors import UsageError, brief
from fuzzgrad.functions import api, session
from fuzzgrad.functions.arguments import Request
from fuzzgrad.functions.call import UserCall
from fuzzgrad.functions.checker import REVERSE
from fuzzgrad.functions.progress import TooSlow
from fuzzgrad.functions.search import Budget
from fuzzgrad.judge.trial import FLOOR
from fuzzgrad.library import examples, names, opinfo


@dataclass
class SearchResult(TaskResult):
    """`verdict` is that of `fuzz`, or "unsupported". `saved` is the name and the text of a failure's file.

    `cleared` names the saved cases that have passed. It is `late` if the example was not judged in time.
    """

    verdict: str = "unsupported"
    reason: str = ""
    dtype: str = ""
    cases: int = 0
    undecided: int = 0
    resolution: float | None = None
    saved: tuple[str, str] | None = None
    cleared: tuple[str, ...] = ()
    late: bool = False


@dataclass(frozen=True)
class SearchFunction:
    """Without an `example`, the function is one of torch's databases, and `turn` picks its sample.

    `modes` replace those that the source declares. `files` are the function's saved cases, by name: a worker may be on
    another machine than the corpus.
    """

    package: str
    name: str
    backend: str
    example: examples.Data | None
    turn: int
    modes: tuple[str, ...]
    budget: Budget
    seed: int
    files: dict[str, str] = field(default_factory=dict)

    def perform(self, sandbox: Sandbox) -> SearchResult:
        sandbox.imports = opinfo.MODULES if self.example is None else (self.package,)
        with tempfile.TemporaryDirectory(prefix="fuzzgrad-") as corpus:
            (folder := Path(corpus, store.FUNCTIONS)).mkdir()
            for name, text in self.files.items():
                (folder / name).write_text(text, encoding="utf-8")
            try:
                return sandbox.call(self.backend, SearchFunction._search, self, Path(corpus))
            except Died as death:
                return self._after(death, folder)

    def _after(self, death: Died, folder: Path) -> SearchResult:
        """The journal of the search holds the case that was running."""
        for journal in folder.glob(".*.journal"):
            with contextlib.suppress(UsageError):
                saved = store.read_function_case(journal)
                signature = replace(saved.finding.signature, kind=death.kind)
                finding = replace(saved.finding, signature=signature, reason=death.reason)
                text = function_format.dumps(replace(saved, finding=finding))
                file = f"{journal.name.split('.')[1]}-{death.kind}.json"
                return SearchResult(died=True, verdict="fail", dtype=finding.case.dtype, cases=1, saved=(file, text))
        return SearchResult(died=True, reason=f"before any case, {death.reason}")

    def _search(self, corpus: Path) -> SearchResult:
        session.current = session.Session(on_call=child.beat)
        warnings.simplefilter("ignore")
        try:
            request, modes = opinfo.example(self.name, self.turn) if self.example is None else self._recorded()
            call = UserCall(request, self.seed)
            search, report = api.fuzz_call(call, list(self.modes) or modes, FLOOR, self.budget, corpus)
        except TooSlow:
            return SearchResult(reason=f"one case takes more than {self.budget.case_seconds:.0f} s", late=True)
        except Exception as error:
            return SearchResult(reason=str(error) if isinstance(error, UsageError) else brief(error))
        rows = [text for title, text in report._rows if title == "undecided"]
        why = [*rows, *(f"{name}: {why}" for name, why in report.unchecked.items())]
        return SearchResult(
            verdict=str(report.verdict),
            reason=": ".join([report.reason.removeprefix(f"{call.name} is inconclusive: "), *why[:1]]),
            dtype=call.example().dtype if call.live else "",
            cases=report.cases,
            undecided=report.undecided,
            resolution=report.resolution,
            saved=(report.saved.name, report.saved.read_text(encoding="utf-8")) if report.saved else None,
            cleared=tuple(path.name for path in search.cleared),
        )

    def _recorded(self) -> tuple[Request, list[str]]:
        assert self.example is not None
        hooks = load_hooks(load_backend(self.backend))
        module, args, kwargs = (
            examples.build(self.example[key], self.package, hooks) for key in ("module", "args", "kwargs")
        )
        function = names.find(self.name, self.package) if module is None else module
        return Request(function, args, kwargs, backend=self.backend, identity=self.name), [REVERSE]

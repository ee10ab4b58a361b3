"""`pytest --fuzz-record`: watch a package's public functions and Modules, and keep a few calls of each."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import inspect
import math
import sys
import time
import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import optree

from fuzzgrad.backends.hooks import Hooks
from fuzzgrad.backends.registry import load_backend, load_hooks
from fuzzgrad.errors import Unsupported, brief
from fuzzgrad.functions import recognise
from fuzzgrad.library import names
from fuzzgrad.library.examples import Data, Recorded, Writer, as_json
from fuzzgrad.program.dtypes import epsilon, is_inexact

# A checker calls a function hundreds of times alike, so only so many calls are looked at in one test, and in all.
_CALLS_IN_A_TEST, _CALLS = 3, 120
# An example of about this many elements shows a bug in any axis, and is quick to search.
_BEST_SIZE = 24
# A search makes thousands of calls, so each factor of 4 beyond these seconds counts against an example.
_QUICK = 0.002


def _is_traced() -> bool:
    """A compiler would trace the recording too."""
    torch = sys.modules.get("torch")
    return torch is not None and (torch.compiler.is_compiling() or torch.jit.is_tracing())


class _Proxy:
    """Stands for a callable that is no function, such as a jitted one, and keeps its attributes."""

    def __init__(self, original: Any, wrapper: Callable[..., Any]) -> None:
        functools.update_wrapper(self, original)
        self.__wrapper = wrapper

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapper(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["__wrapped__"], name)


class CallRecorder:
    """`found` has each function that was called."""

    def __init__(self, package: str) -> None:
        self.package = package
        self.found: dict[str, Recorded] = {}
        self._watched: set[str] = set()
        # By the id of each original, that and its wrapper.
        self._wrappers: dict[int, tuple[Any, Any]] = {}
        self._constructed: dict[int, tuple[Any, Any]] = {}
        self._calls, self._in_test = Counter[str](), Counter[str]()
        self._hooks: dict[str, Hooks] = {}
        self._undo = contextlib.ExitStack()

    def watch(self) -> None:
        """Put a wrapper in each place where a loaded module holds a public function. It may be called again."""
        for name, value in names.public(self.package).items():
            if name not in self._watched:
                self._watched.add(name)
                if names.is_module_class(value):
                    self._watch_class(name, value)
                else:
                    self._wrappers[id(value)] = value, self._wrapped(name, value)
        for module in list(sys.modules.values()):
            held = vars(module) if inspect.ismodule(module) else {}
            for key in [key for key, value in list(held.items()) if id(value) in self._wrappers]:
                self._undo.callback(held.__setitem__, key, held[key])
                held[key] = self._wrappers[id(held[key])][1]

    def stop(self) -> None:
        self._undo.close()

    def begin_test(self) -> None:
        self._in_test.clear()

    def _wrapped(self, name: str, function: Any) -> Any:
        @functools.wraps(function)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if _is_traced() or not self._wants(name):
                return function(*args, **kwargs)
            return self._call(name, None, function, args, kwargs)

        # TorchScript compiles the source, for which it needs the function's own globals.
        vars(wrapper).setdefault("__prepare_scriptable__", lambda: function)
        return wrapper if inspect.isfunction(function) else _Proxy(function, wrapper)

    def _watch_class(self, name: str, kind: Any) -> None:
        def inherited(method: str, module: Any) -> Any:
            """Through `super`, since a subclass may have other classes in between."""
            return functools.partial(own[method], module) if own[method] else getattr(super(kind, module), method)

        def construct(module: Any, /, *args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            inherited("__init__", module)(*args, **kwargs)
            if type(module) is kind and not _is_traced():
                self._constructed[id(module)] = args, kwargs
                weakref.finalize(module, self._constructed.pop, id(module), None)

        def call(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if type(module) is not kind or _is_traced() or not self._wants(name):
                return inherited("__call__", module)(*args, **kwargs)
            return self._call(name, module, inherited("__call__", module), args, kwargs)

        own = {method: vars(kind).get(method) for method in ("__init__", "__call__")}
        for method, wrapper in (("__init__", construct), ("__call__", call)):
            self._undo.callback(*(setattr, kind, method, own[method]) if own[method] else (delattr, kind, method))
            setattr(kind, method, functools.wraps(getattr(kind, method))(wrapper))

    def _wants(self, name: str) -> bool:
        return self._calls[name] < _CALLS and self._in_test[name] < _CALLS_IN_A_TEST

    def _call(self, name: str, module: Any, function: Any, args: Any, kwargs: Any) -> Any:
        """The arguments are copied first, since the function may overwrite them."""
        __tracebackhide__ = True
        self._in_test[name] += 1
        seen = self._described(name, module, args, kwargs)
        start = time.process_time()
        result = function(*args, **kwargs)
        seconds = time.process_time() - start
        with contextlib.suppress(Exception):  # Whatever happens, the test gets its result.
            self._keep(seen, result, seconds)
        return result

    def _described(self, name: str, module: Any, args: Any, kwargs: Any) -> Recorded:
        try:
            if not (floats := _floats_in((args, kwargs))):
                return Recorded(name, why="it takes no float array")
            # A function of JAX is often given NumPy's arrays. Its result will tell.
            backend = next(iter(recognise.backends_of(floats)), "jax" if "jax" in sys.modules else None)
            if backend is None:
                return Recorded(name, why="it is called only on NumPy's arrays")
            if backend not in self._hooks:
                self._hooks[backend] = load_hooks(load_backend(backend))
            write = Writer(self.package, self._hooks[backend], lambda each: self._constructed.get(id(each)))
            call = {"module": module if module is None else write(module), "args": write(args), "kwargs": write(kwargs)}
            return Recorded(name, backend, [call | _kind_and_rank(call, write)], floats=True)
        except Exception as error:
            return Recorded(name, why=str(error) if isinstance(error, Unsupported) else brief(error), floats=True)

    def _keep(self, seen: Recorded, result: Any, seconds: float) -> None:
        returned = recognise.backends_of(_floats_in(result))
        if seen.floats and not (returned and seen.backend in (None, *returned)):
            seen = Recorded(seen.name, why="it returns no float array of a framework")
        for example in seen.examples:
            if not self._hooks[str(seen.backend)].compiles:
                example["rank"][-2] = float(math.ceil(math.log(max(seconds, _QUICK) / _QUICK, 4)))
        self._calls[seen.name] += seen.floats
        self.found.setdefault(seen.name, Recorded(seen.name)).merge(seen)

    def results(self) -> list[Recorded]:
        return [Recorded(**as_json(vars(each))) for each in self.found.values()]


def _floats_in(tree: Any) -> list[Any]:
    arrays = (x for x in optree.tree_leaves(tree) if hasattr(x, "shape") and hasattr(x, "dtype"))
    return [x for x in arrays if "float" in str(x.dtype) or "complex" in str(x.dtype)]


def _kind_and_rank(call: Data, write: Writer) -> dict[str, Any]:
    """Calls of one `kind` differ only in sizes and values. The lower its `rank`, the better an example is.

    Repeated values are often ties, and say little of what else the function takes. The last but one place is for the
    call's time, which is not known yet.
    """
    floats = [x for x in write.arrays if is_inexact(x.dtype)]
    size = sum(x.size for x in floats)
    distinct = sum(np.unique(x).size for x in floats) / max(1, size)
    usable = size > 0 and all(np.isfinite(x).all() for x in floats)
    coarsest = max((epsilon(x.dtype) for x in floats), default=1.0)
    rank = [not usable, write.invented, coarsest > 1e-6, distinct < 0.5, 0, abs(np.log(max(1, size) / _BEST_SIZE))]
    outline = optree.tree_map(lambda x: (str(x.dtype), x.ndim) if isinstance(x, np.ndarray) else x, call)
    return {"kind": hashlib.sha256(repr(outline).encode()).hexdigest()[:12], "rank": list(map(float, rank))}

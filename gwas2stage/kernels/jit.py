"""The one way that this package compiles a kernel and caches it."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite.binding as llvm
import numba

Function = TypeVar("Function", bound=Callable[..., Any])
_compiling = threading.Lock()


@cache
def cpu_features() -> frozenset[str]:
    """The instruction sets that compiled code may use, under numba's own settings."""
    features = numba.config.CPU_FEATURES
    if features is None:
        features = numba.core.codegen.get_host_cpu_features()
    return frozenset(name[1:] for name in features.split(",") if name.startswith("+"))


@cache
def _cache_directory() -> str | None:
    """A directory for this CPU type and this code alone, or None where it cannot be written.

    numba numbers a function's cache files without a lock, so two first writers can take one number. That
    is harmless only when they write the same code: one CPU type a directory, and one signature a function.
    """
    target = numba.__version__, numba.config.CPU_NAME or llvm.get_host_cpu_name(), sorted(cpu_features())
    digest = hashlib.sha256(repr(target).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        digest.update(source.read_bytes())
    try:
        home = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        directory = Path(home, "gwas2stage", digest.hexdigest()[:20])
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except (OSError, RuntimeError):
        return None
    return str(directory)


def _compile(function: Callable[..., Any], signature: str, fastmath: bool) -> Callable[..., Any]:
    settings: dict[str, Any] = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    settings["fastmath"] = {"reassoc", "contract", "nsz"} if fastmath else False
    if directory := _cache_directory():
        before, numba.config.CACHE_DIR = numba.config.CACHE_DIR, directory
        try:
            return numba.njit(signature, cache=True, **settings)(function)
        except (OSError, EOFError):  # A full disk or a damaged cache costs time, and nothing else.
            pass
        finally:
            numba.config.CACHE_DIR = before
    return numba.njit(signature, **settings)(function)


def kernel(signature: str, *, fastmath: bool = False) -> Callable[[Function], Function]:
    """Compile a function on its first call, for one signature. It runs without the GIL.

    `fastmath` lets sums be reordered. Functions that a kernel calls are marked `@inline`.
    """

    def decorate(function: Function) -> Function:
        compiled: list[Callable[..., Any]] = []

        @wraps(function)
        def call(*arguments: Any) -> Any:
            if not compiled:
                with _compiling:
                    if not compiled:
                        compiled.append(_compile(function, signature, fastmath))
            return compiled[0](*arguments)

        return cast(Function, call)

    return decorate


def inline(function: Function) -> Function:
    return cast(Function, numba.njit(inline="always", error_model="numpy")(function))

"""Kernels that numba compiles once for each type of CPU, and that later runs load as machine code.

Starting numba takes over half a second, as long as the rest of a scan's start-up. So a kernel is a plain C
function that needs nothing of numba's at run time: it allocates nothing, raises nothing, returns nothing, and
fills arrays that its caller passes. It runs without the GIL.
"""

import ctypes
import hashlib
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, wraps
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from gwas2stage.compiled.vectors import ARRAY_FIELDS, ENTRY, Deferred, Parameters, cpu, target_machine
from gwas2stage.errors import InputError
from gwas2stage.files import replacing
from gwas2stage.progress import log

Function = TypeVar("Function", bound=Callable[..., Any])
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_is_contiguous, _parameter = attrgetter("flags.c_contiguous"), attrgetter("dtype", "ndim")
_loading = threading.Lock()
_code_owners: list[object] = []
Check = Callable[[Callable[..., None]], bool]


class MiscompiledError(Exception):
    """A newly compiled kernel failed its check, so it was neither used nor cached."""


def inline(function: Function) -> Function:
    """Python may call it too, so that one formula serves a kernel's numbers and NumPy's arrays."""
    return cast(Function, Deferred("inline", function))


@cache
def _package_digest(package: Path) -> bytes:
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(package.glob("*.py"))))).digest()


def _ingredients(function: Callable[..., Any]) -> Iterator[object]:
    """A function's package, and the numbers and deferred functions that it names, wherever they are from."""
    yield _package_digest(Path(function.__code__.co_filename).parent)
    for value in map(function.__globals__.get, function.__code__.co_names):
        if isinstance(value, Deferred):
            yield from _ingredients(value.function)
        elif isinstance(value, int | float):
            yield value


def _cache_file(function: Callable[..., Any], parameters: Parameters) -> Path:
    cache_home = (
        os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    )
    target = llvm.get_process_triple(), cpu(), ARRAY_FIELDS
    compiler = llvmlite.__version__, _package_digest(Path(__file__).parent)
    recipe = repr((target, compiler, function.__module__, parameters, *_ingredients(function)))
    return Path(
        cache_home, "gwas2stage", f"{function.__name__}-{hashlib.sha256(recipe.encode()).hexdigest()[:20]}.o"
    )


def _cached_code(function: Callable[..., Any], parameters: Parameters) -> bytes | None:
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory.
        stored = _cache_file(function, parameters).read_bytes()
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    return None


def _store_code(function: Callable[..., Any], parameters: Parameters, code: bytes) -> None:
    """A file's name fixes what it does, so jobs that race to write one need no lock."""
    with suppress(OSError, RuntimeError, InputError):  # An unwritable cache costs time, and nothing else.
        path = _cache_file(function, parameters)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as temporary:
            temporary.write_bytes(hashlib.sha256(code).digest() + code)


@cache
def _announce_compiling() -> None:
    log.info(
        "Compiling kernels for this type of CPU, which takes some seconds. Later runs load them from a cache"
    )


def _address(code: bytes) -> int:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _code_owners.append(engine)
    return int(engine.get_function_address(ENTRY))


def _load(
    function: Callable[..., Any], parameters: Parameters, fastmath: bool, check: Check | None
) -> Callable[..., None]:
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.py_object] * len(parameters))
    if (code := _cached_code(function, parameters)) is not None:
        return prototype(_address(code))
    if os.environ.get("NUMBA_DISABLE_JIT", "0") not in ("0", ""):
        raise InputError("NUMBA_DISABLE_JIT is set, and gwas2stage must compile its kernels: unset it")
    _announce_compiling()
    from gwas2stage.compiled.compiler import compile_kernel, object_code

    compiled = compile_kernel(function, parameters, fastmath)
    if (code := object_code(compiled)) is None:
        _code_owners.append(compiled)
    loaded = prototype(compiled.address if code is None else _address(code))
    if check and not check(lambda *arguments: loaded(*map(np.asarray, arguments))):
        raise MiscompiledError(f"{function.__module__} gives wrong sums on this CPU ({cpu()[0]})")
    if code is not None:
        _store_code(function, parameters, code)
    return loaded


def kernel(
    signature: str = "", *, fastmath: bool = False, check: Check | None = None
) -> Callable[[Function], Function]:
    """A kernel is compiled for the types that it is given. One that addresses memory by itself must state
    them in a `signature`, such as "int64[:, ::1], float64". `fastmath` lets sums be reordered.

    `check` is given the newly compiled code, and says whether it is right. It may call no other kernel.
    """
    stated = tuple(
        (np.dtype(name), shape.count(",") + 1 if shape else 0)
        for name, shape in re.findall(r"([a-z]+\d+)(\[[^]]*\])?", signature)
    )

    def decorate(function: Function) -> Function:
        loaded: dict[Parameters, Callable[..., None]] = {}

        def load(parameters: Parameters) -> Callable[..., None]:
            if stated and parameters != stated:
                raise TypeError(f"{function.__name__} needs {stated}, not {parameters}")
            with _loading:
                if parameters not in loaded:
                    loaded[parameters] = _load(function, parameters, fastmath, check)
            return loaded[parameters]

        @wraps(function)
        def call(*arguments: Any) -> None:
            arrays = list(map(np.asarray, arguments))
            if not all(map(_is_contiguous, arrays)):
                raise TypeError(f"{function.__name__} needs C-contiguous arrays")
            parameters = tuple(map(_parameter, arrays))
            (loaded.get(parameters) or load(parameters))(*arrays)

        return cast(Function, call)

    return decorate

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
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import llvmlite
import llvmlite.binding as llvm
import numpy as np

from gwas2stage.errors import InputError
from gwas2stage.files import replacing

Function = TypeVar("Function", bound=Callable[..., Any])
ENTRY = "gwas2stage_kernel"
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_loading = threading.Lock()
_code_owners: list[object] = []


@dataclass(frozen=True, eq=False)
class Deferred:
    """A function that only kernels call. `kind` says what numba is to make of it when one is compiled."""

    kind: str
    function: Callable[..., Any]


def inline(function: Function) -> Function:
    return cast(Function, Deferred("inline", function))


@dataclass(frozen=True)
class Parameter:
    dtype: np.dtype[Any]
    dimensions: int  # 0 for a scalar

    def c_types(self) -> list[Any]:
        scalar = np.ctypeslib.as_ctypes_type(self.dtype)
        return [ctypes.c_void_p, *[ctypes.c_int64] * self.dimensions] if self.dimensions else [scalar]

    def c_values(self, value: Any) -> tuple[Any, ...]:
        if not self.dimensions:
            return (value,)
        if value.dtype != self.dtype or value.ndim != self.dimensions or not value.flags.c_contiguous:
            raise TypeError(f"a kernel needs a C-contiguous {self}, not {value.dtype} of shape {value.shape}")
        return value.ctypes.data, *value.shape


@cache
def cpu() -> tuple[str, str]:
    """The name and features of the CPU to compile for, under numba's own variables."""
    name = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES")
    if features is None:
        features = "" if name.lower() == "generic" else llvm.get_host_cpu_features().flatten()
        if os.environ.get("NUMBA_ENABLE_AVX") == "0":
            features = features.replace("+avx", "-avx")
    return name, features


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_default_triple()
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(*cpu(), opt=3, reloc=relocation, codemodel="jitdefault", jit=True)


@cache
def _source_digest(home: Path) -> str:
    """Of the CPU, and all the code that can go into a kernel in the file `home`."""
    digest = hashlib.sha256(repr((llvm.get_process_triple(), cpu(), llvmlite.__version__)).encode())
    for source in sorted({*Path(__file__).parent.glob("*.py"), home}):
        digest.update(source.read_bytes())
    return digest.hexdigest()[:20]


def _cache_file(function: Callable[..., Any]) -> Path:
    cache_home = (
        os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    )
    digest = _source_digest(Path(function.__code__.co_filename))
    return Path(cache_home, "gwas2stage", f"{function.__name__}-{digest}.o")


def _cached_code(function: Callable[..., Any]) -> bytes | None:
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory.
        stored = _cache_file(function).read_bytes()
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            return stored[_CHECKSUM_BYTES:]
    return None


def _store_code(function: Callable[..., Any], code: bytes) -> None:
    """A file's name fixes what it does, so jobs that race to write one need no lock."""
    with suppress(OSError, RuntimeError, InputError):  # An unwritable cache costs time, and nothing else.
        _cache_file(function).parent.mkdir(parents=True, exist_ok=True)
        with replacing(_cache_file(function)) as temporary:
            temporary.write_bytes(hashlib.sha256(code).digest() + code)


def _address(function: Callable[..., Any], parameters: list[Parameter], fastmath: bool) -> int:
    code = _cached_code(function)
    if code is None:
        from gwas2stage.kernels.compiler import compile_kernel, object_code

        compiled = compile_kernel(function, parameters, fastmath)
        if (code := object_code(compiled)) is None:
            _code_owners.append(compiled)
            return int(compiled.address)
        _store_code(function, code)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), target_machine())
    engine.add_object_file(llvm.ObjectFileRef.from_data(code))
    engine.finalize_object()
    _code_owners.append(engine)
    return int(engine.get_function_address(ENTRY))


def kernel(signature: str, *, fastmath: bool = False) -> Callable[[Function], Function]:
    """`signature` is as numba's, such as "int64[:, ::1], float64". `fastmath` lets sums be reordered."""
    parameters = [
        Parameter(np.dtype(name), shape.count(",") + 1 if shape else 0)
        for name, shape in re.findall(r"([a-z]+\d+)(\[[^]]*\])?", signature)
    ]
    prototype = ctypes.CFUNCTYPE(None, *(kind for parameter in parameters for kind in parameter.c_types()))

    def decorate(function: Function) -> Function:
        loaded: list[Callable[..., None]] = []

        @wraps(function)
        def call(*arguments: Any) -> None:
            if not loaded:
                with _loading:
                    if not loaded:
                        loaded.append(prototype(_address(function, parameters, fastmath)))
            pairs = zip(parameters, arguments, strict=True)
            loaded[0](*[value for parameter, argument in pairs for value in parameter.c_values(argument)])

        return cast(Function, call)

    return decorate

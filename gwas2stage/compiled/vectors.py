"""What kernels are made for and with: the CPU, and short-hand for LLVM's vector code on plain addresses."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
Value = Any
ENTRY = "gwas2stage_kernel"
ARRAY_FIELDS = object.__basicsize__  # Where NumPy's PyArrayObject goes on after the header of any object.
Parameters = tuple[tuple[np.dtype[Any], int], ...]  # Each one's type and dimensions: 0 for a scalar.


@dataclass(frozen=True, eq=False)
class Deferred:
    """Kernels call such a function. `kind` says what numba is to make of it when one is compiled."""

    kind: str
    function: Callable[..., Any]

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)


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


class Emitter:
    """An emitter is an `IRBuilder` with loads and stores that need no alignment."""

    def __init__(self, builder: ir.IRBuilder) -> None:
        self._builder = builder

    def __getattr__(self, name: str) -> Any:
        return getattr(self._builder, name)

    def _pointer(self, kind: ir.Type, address: Value, offset: int) -> Value:
        return self.bitcast(
            self.gep(self.inttoptr(address, I8.as_pointer()), [I64(offset)]), kind.as_pointer()
        )

    def read(self, kind: ir.Type, address: Value, offset: int = 0) -> Value:
        return self.load(self._pointer(kind, address, offset), align=1)

    def write(self, value: Value, address: Value, offset: int = 0) -> None:
        self.store(value, self._pointer(value.type, address, offset), align=1)

    def increase(self, value: Value, address: Value, offset: int = 0) -> None:
        self.write(self.add(self.read(value.type, address, offset), value), address, offset)

    def step(self, address: Value, index: Value, stride: int) -> Value:
        return self.add(address, self.mul(index, I64(stride)))

    @contextmanager
    def loop(self, start: Value, end: Value) -> Iterator[Value]:
        from numba.core import cgutils  # Only compiling needs numba.

        with cgutils.for_range(self, end, start) as loop:
            yield loop.index

    def running_sum(self, kind: ir.Type) -> Value:
        """A slot that starts at zero, and that LLVM will keep in a register."""
        with self.goto_entry_block():
            slot = self.alloca(kind)
        self.store(kind(None), slot)
        return slot

    def multiply_add(self, left: Value, right: Value, total: Value) -> Value:
        """Fused where the CPU can."""
        return self.fadd(self.fmul(left, right, flags=["contract"]), total, flags=["contract"])

    def bits_of(self, flags: Value) -> Value:
        """A vector of comparisons, as the low bits of a word."""
        return self.zext(self.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def lanes(self, indices: Iterable[int], left: Value, right: Value = None) -> Value:
        chosen = list(indices)
        return self.shuffle_vector(left, right or left, ir.VectorType(I32, len(chosen))(chosen))

    def spread(self, scalar: Value, count: int) -> Value:
        return self.lanes(
            [0] * count, self.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        )

    def builtin(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(self.module.globals.get(name) or ir.Function(self.module, kind, name), arguments)

    def bring_in(self, address: Value, cache: int) -> None:
        """Start to bring a line into the L1 or L2 cache. An address that is not mapped does no harm."""
        pointer = self.inttoptr(address, I8.as_pointer())
        self.builtin("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(4 - cache), I32(1))


def like(vector: Value, constant: int) -> Value:
    return vector.type([constant] * vector.type.count)


def emitted(emit: Callable[..., Value]) -> Callable[..., int]:
    """A function for kernels whose code `emit(emitter, *arguments)` writes. It takes and gives int64."""
    return cast(Callable[..., int], Deferred("emitted", emit))


lowest_bit = emitted(lambda e, word: e.cttz(word, ir.IntType(1)(0)))
bit_count = emitted(lambda e, word: e.ctpop(word))
word_at = emitted(lambda e, address: e.read(I64, address))
prefetch = emitted(lambda e, address: e.bring_in(address, cache=2))


def _element_address(e: Emitter, data: Value, strides: list[Value], indices: list[Value]) -> Value:
    address = e.ptrtoint(data, I64)
    for index, stride in zip(indices, strides, strict=False):
        address = e.add(address, e.mul(index, stride))
    return address


at = cast(Callable[..., int], Deferred("addressing", _element_address))  # at(array, *indices): an address

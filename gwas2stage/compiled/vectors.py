"""Short-hand for the LLVM vector code of kernels, which addresses memory by plain integers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

from llvmlite import ir

from gwas2stage.compiled.jit import Deferred

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
Value = Any


class Emitter:
    """An `IRBuilder` with loads and stores that need no alignment."""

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


def like(vector: Value, constant: int) -> Value:
    return vector.type([constant] * vector.type.count)


def emitted(emit: Callable[..., Value]) -> Callable[..., int]:
    """A function for kernels whose code `emit(emitter, *arguments)` writes. It takes and gives int64."""
    return cast(Callable[..., int], Deferred("emitted", emit))


@emitted
def lowest_bit(e: Emitter, word: Value) -> Value:
    return e.cttz(word, ir.IntType(1)(0))


@emitted
def bit_count(e: Emitter, word: Value) -> Value:
    return e.ctpop(word)


@emitted
def word_at(e: Emitter, address: Value) -> Value:
    return e.read(I64, address)


@emitted
def prefetch(e: Emitter, address: Value) -> None:
    """Start to bring a line into the L2 cache. An address that is not mapped does no harm."""
    pointer = e.inttoptr(address, I8.as_pointer())
    e.builtin("llvm.prefetch.p0", ir.VoidType(), pointer, I32(0), I32(2), I32(1))


def _element_address(e: Emitter, data: Value, strides: list[Value], indices: list[Value]) -> Value:
    address = e.ptrtoint(data, I64)
    for index, stride in zip(indices, strides, strict=False):
        address = e.add(address, e.mul(index, stride))
    return address


at = cast(Callable[..., int], Deferred("addressing", _element_address))  # at(array, *indices): an address

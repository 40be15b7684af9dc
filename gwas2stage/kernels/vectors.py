"""Short-hand for the LLVM vector code of the packed kernels, which address memory by plain integers."""

from collections.abc import Callable, Iterable
from inspect import signature
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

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

    def lanes(self, indices: Iterable[int], left: Value, right: Value = None) -> Value:
        chosen = list(indices)
        return self.shuffle_vector(left, right or left, ir.VectorType(I32, len(chosen))(chosen))

    def spread(self, scalar: Value, count: int) -> Value:
        return self.lanes(
            [0] * count, self.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, I32(0))
        )

    def builtin(self, name: str, result: ir.Type, *arguments: Value) -> Value:
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        return self.call(cgutils.get_or_insert_function(self.module, kind, name), arguments)


def like(vector: Value, constant: int) -> Value:
    return vector.type([constant] * vector.type.count)


def emitted(emit: Callable[..., Value]) -> Callable[..., int]:
    """A numba intrinsic from `emit(emitter, *arguments)`. Its arguments and its result are int64."""
    count = len(signature(emit).parameters) - 1

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Value) -> Value:
        result = emit(Emitter(builder), *cgutils.unpack_tuple(builder, arguments[0], count))
        return I64(0) if result is None else result

    def typed(typing_context: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgUniTuple(types.int64, count)), generate

    return intrinsic(typed)


@emitted
def lowest_bit(e: Emitter, word: Value) -> Value:
    return e.cttz(word, ir.IntType(1)(1))


@emitted
def word_at(e: Emitter, address: Value) -> Value:
    return e.read(I64, address)


@intrinsic
def at(typing_context: Any, array: Any, *indices: Any) -> Any:
    """The address of array[indices]."""

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Value) -> Value:
        view = context.make_array(array)(context, builder, arguments[0])
        address = builder.ptrtoint(view.data, I64)
        for index, stride in zip(*(cgutils.unpack_tuple(builder, x) for x in (arguments[1], view.strides))):  # noqa: B905
            address = builder.add(address, builder.mul(index, stride))
        return address

    count = len(indices[0]) if isinstance(indices[0], types.BaseTuple) else len(indices)
    return types.int64(array, types.StarArgUniTuple(types.int64, count)), generate

"""Compiling a kernel with numba. This is imported only when the cache lacks one."""

import ctypes
from collections.abc import Callable
from functools import cache
from inspect import signature
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gwas2stage.compiled import vectors
from gwas2stage.compiled.vectors import ARRAY_FIELDS, ENTRY, I64, Deferred, Emitter, Parameters, Value

_SETTINGS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def _emitting(emit: Callable[..., Value]) -> Any:
    count = len(signature(emit).parameters) - 1

    def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Value) -> Value:
        result = emit(Emitter(builder), *cgutils.unpack_tuple(builder, arguments[0], count))
        return I64(0) if result is None else result

    def typed(typing_context: Any, *arguments: Any) -> Any:
        return types.int64(types.StarArgUniTuple(types.int64, count)), generate

    return intrinsic(typed)


def _addressing(emit: Callable[..., Value]) -> Any:
    def typed(typing_context: Any, array: Any, *indices: Any) -> Any:
        def generate(context: Any, builder: ir.IRBuilder, _: Any, arguments: Value) -> Value:
            view = context.make_array(array)(context, builder, arguments[0])
            strides, places = (
                cgutils.unpack_tuple(builder, values) for values in (view.strides, arguments[1])
            )
            return emit(Emitter(builder), view.data, strides, places)

        count = len(indices[0]) if isinstance(indices[0], types.BaseTuple) else len(indices)
        return types.int64(array, types.StarArgUniTuple(types.int64, count)), generate

    return intrinsic(typed)


def _linked(function: Callable[..., Any]) -> Callable[..., Any]:
    """A copy of `function` that sees numba's versions of the deferred functions that it names."""
    named = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    built = {name: _build(value) for name, value in named.items() if isinstance(value, Deferred)}
    return FunctionType(function.__code__, function.__globals__ | built, argdefs=function.__defaults__)


@cache
def _build(deferred: Deferred) -> Any:
    if deferred.kind == "inline":
        return numba.njit(inline="always", **_SETTINGS)(_linked(deferred.function))
    return {"emitted": _emitting, "addressing": _addressing}[deferred.kind](deferred.function)


@intrinsic
def _pointer(typing_context: Any, address: Any) -> Any:
    return types.voidptr(types.int64), lambda _, builder, __, values: builder.inttoptr(
        values[0], cgutils.voidptr_t
    )


def compile_kernel(function: Callable[..., Any], parameters: Parameters, fastmath: bool) -> Any:
    """A numba `cfunc` that takes NumPy arrays as objects, and reads their `data` and `dimensions` fields.

    Asking Python for those would cost more than a small kernel does, and hold the GIL meanwhile.
    """
    names, arguments = [f"a{index}" for index in range(len(parameters))], []
    for name, (dtype, dimensions) in zip(names, parameters, strict=True):
        data, sizes = (f"word({name} + {ARRAY_FIELDS + field})" for field in (0, 16))
        shape = "".join(f"word({sizes} + {8 * axis}), " for axis in range(dimensions))
        array = f"carray(pointer({data}), ({shape or 1}), np.{dtype.name})"
        arguments.append(array if dimensions else f"{array}[0]")
    flags = {"reassoc", "contract", "nsz"} if fastmath else False
    scope = {"carray": numba.carray, "np": np, "pointer": _pointer, "word": _build(vectors.word_at)}
    scope["body"] = numba.njit(fastmath=flags, **_SETTINGS)(_linked(function))
    entry = eval(f"lambda {', '.join(names)}: body({', '.join(arguments)})", scope)
    return numba.cfunc(types.void(*[types.int64] * len(names)))(entry)


def object_code(compiled: Any) -> bytes | None:
    """The machine code of a `cfunc`, or None if it calls into numba or Python and so cannot stand alone."""
    module, machine = llvm.parse_assembly(compiled.inspect_llvm()), vectors.target_machine()
    module.get_function(compiled.native_name).name = ENTRY
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY and not value.name.startswith("llvm."):
            value.linkage = "internal"
    passes = llvm.create_new_module_pass_manager()
    passes.add_ipsccp_pass()
    passes.add_simplify_cfg_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    process = ctypes.CDLL(None)
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    if not all(name.startswith("llvm.") or hasattr(process, name) for name in needed):
        return None
    return bytes(machine.emit_object(module))

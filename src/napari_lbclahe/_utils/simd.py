"""SIMD vectors of `VECTOR_WIDTH` lanes for numba kernels, built on numba's extension API.

numba cannot vectorize a loop of table lookups, and CLAHE consists of them. Those kernels use
explicit vectors instead, and LLVM selects the instructions for the host CPU. Kernels need only the
names in `__all__`. No other module emits LLVM IR.

Vectors support ``+ - * < > ==``; float vectors also ``/``; integer vectors ``>>`` and ``&``;
boolean vectors ``&``. Operators treat integers as signed, so convert pixels with `cast_vector`
first. A scalar operand is broadcast, in the vector's element type.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

__all__ = [
    "VECTOR_WIDTH",
    "cast_vector",
    "gather_four_vectors",
    "gather_vector",
    "load_vector",
    "multiply_add",
    "prefetch_address",
    "prefetch_ahead",
    "reduce_any",
    "select_vector",
    "store_vector",
]

VECTOR_WIDTH = 16
PREFETCH_DISTANCE = 8192  # Bytes: enough to saturate memory bandwidth with the widest dtype.
INT32 = ir.IntType(32)

# An intrinsic receives its argument types, and returns its signature and a code generator. Kernels
# omit its first argument, the typing context, which mypy cannot infer.
intrinsic: Any = extending.intrinsic


class VectorType(types.Type):
    """The numba type of a vector of `VECTOR_WIDTH` values of type `element`."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"VectorType({element})")


@extending.register_model(VectorType)
class _VectorModel(extending.models.PrimitiveModel):
    def __init__(self, models: Any, numba_type: VectorType) -> None:
        element = models.lookup(numba_type.element).get_value_type()
        super().__init__(models, numba_type, ir.VectorType(element, VECTOR_WIDTH))


@intrinsic
def cast_vector(_: Any, vector: Any, like: Any) -> Any:
    """Convert to `like`, which is a scalar type or a value of one. Float to integer truncates."""
    result_type = VectorType(getattr(like, "instance_type", like))

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _emit_conversion(context, builder, values[0], vector, result_type)

    return result_type(vector, like), generate_code


@intrinsic
def select_vector(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Select per lane, like ``numpy.where``."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0], *_emit_common_type(context, builder, values[1:], signature.args[1:])
        )

    return _find_vector_type(if_true, if_false)(condition, if_true, if_false), generate_code


@intrinsic
def reduce_any(_: Any, condition: Any) -> Any:
    """Return whether `condition` is true in any lane."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(VECTOR_WIDTH))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), generate_code


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return ``a * b + c`` in float32, fused if the CPU has an FMA instruction.

    Fast-math would fuse unpredictably, and pixels at a chunk boundary could round differently.
    """

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        llvm_type = ir.VectorType(ir.FloatType(), VECTOR_WIDTH)
        function_type = ir.FunctionType(llvm_type, [llvm_type] * 3)
        fused = builder.module.declare_intrinsic(
            f"llvm.fmuladd.v{VECTOR_WIDTH}f32", fnty=function_type
        )
        return builder.call(fused, _emit_common_type(context, builder, values, signature.args))

    return VectorType(types.float32)(a, b, c), generate_code


@intrinsic
def load_vector(_: Any, array: Any, start: Any) -> Any:
    """Load from flat index `start`. Lanes past the end of `array` repeat its last element."""
    result_type = VectorType(array.dtype)

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _emit_load(
            builder, _emit_safe_address(context, builder, array, *values), VECTOR_WIDTH
        )

    return result_type(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, start: Any, vector: Any) -> Any:
    """Store at flat index `start`, cast to the dtype of `array`. Lanes past its end are dropped."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        converted = _emit_conversion(context, builder, values[2], vector, VectorType(array.dtype))
        first, last, fits = _emit_bounds(context, builder, array, *values[:2])
        with builder.if_else(fits, likely=True) as (in_bounds, out_of_bounds):
            with in_bounds:
                builder.store(
                    converted, builder.bitcast(first, converted.type.as_pointer()), align=1
                )
            with out_of_bounds, cgutils.for_range(builder, cgutils.intp_t(VECTOR_WIDTH)) as step:
                # In reverse order, so that the lane for the last element is written last.
                lane = builder.sub(step.index.type(VECTOR_WIDTH - 1), step.index)
                element = builder.extract_element(converted, lane)
                builder.store(element, _emit_clamped_address(builder, first, last, lane))

    return types.void(array, types.intp, vector), generate_code


@intrinsic
def prefetch_ahead(_: Any, array: Any, start: Any) -> Any:
    """Prefetch the vector `PREFETCH_DISTANCE` bytes after `start`. Safe out of bounds."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        first = _emit_bounds(context, builder, array, *values)[0]
        for offset in range(
            PREFETCH_DISTANCE, PREFETCH_DISTANCE + VECTOR_WIDTH * array.dtype.bitwidth // 8, 64
        ):
            _emit_prefetch(builder, array, first, INT32(offset))

    return types.void(array, types.intp), generate_code


@intrinsic
def prefetch_address(_: Any, array: Any, offset: Any) -> Any:
    """Prefetch the address `offset` bytes into an array of any layout."""

    def generate_code(context: Any, builder: Any, _: Any, values: Any) -> None:
        first = context.make_array(array)(context, builder, values[0]).data
        _emit_prefetch(builder, array, first, values[1])

    return types.void(array, types.intp), generate_code


@intrinsic
def gather_vector(_: Any, table: Any, indices: Any, start: Any) -> Any:
    """Return ``table[index]`` for the unsigned `indices` from `start` on, without bounds checks."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _emit_concatenation(
            builder, _emit_table_loads(context, builder, signature, values, 1)
        )

    return VectorType(table.dtype)(table, indices, types.intp), generate_code


@intrinsic
def gather_four_vectors(_: Any, table: Any, indices: Any, start: Any) -> Any:
    """Like `gather_vector`, for ``index`` to ``index + 3``, with one load per lane."""
    result_type = types.UniTuple(VectorType(table.dtype), 4)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries = _emit_table_loads(context, builder, signature, values, 4)
        rows = [_emit_concatenation(builder, entries[row::4]) for row in range(4)]
        # Transpose each 4 x 4 group in two shuffles that every CPU has instructions for.
        low, high = (
            [_emit_group_shuffle(builder, pair, lane_indices) for pair in (rows[:2], rows[2:])]
            for lane_indices in ((0, 4, 1, 5), (2, 6, 3, 7))
        )
        columns = [
            _emit_group_shuffle(builder, pair, lane_indices)
            for pair in (low, high)
            for lane_indices in ((0, 1, 4, 5), (2, 3, 6, 7))
        ]
        return context.make_tuple(builder, result_type, columns)

    return result_type(table, indices, types.intp), generate_code


def _emit_bounds(
    context: Any, builder: Any, array_type: Any, array: Any, start: Any
) -> tuple[Any, Any, Any]:
    """Return the addresses of element `start` and the last element, and whether a vector fits."""
    if array_type.layout != "C":
        raise TypeError(f"Vector access requires a C-contiguous array; got {array_type}.")
    fields = context.make_array(array_type)(context, builder, array)
    first, end = (builder.gep(fields.data, [index]) for index in (start, fields.nitems))
    fits = builder.icmp_signed("<=", start, builder.sub(fields.nitems, start.type(VECTOR_WIDTH)))
    return first, builder.gep(end, [INT32(-1)]), fits


def _emit_prefetch(builder: Any, array_type: Any, first: Any, offset: Any) -> None:
    address = builder.gep(builder.bitcast(first, cgutils.voidptr_t), [offset])
    function_type = ir.FunctionType(ir.VoidType(), [address.type, INT32, INT32, INT32])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [address.type], function_type)
    is_write, locality, is_data = INT32(int(array_type.mutable)), INT32(3), INT32(1)
    builder.call(prefetch, [address, is_write, locality, is_data])


def _emit_clamped_address(builder: Any, first: Any, last: Any, lane: Any) -> Any:
    address = builder.gep(first, [lane])
    return builder.select(builder.icmp_unsigned("<", address, last), address, last)


def _emit_safe_address(context: Any, builder: Any, array_type: Any, array: Any, start: Any) -> Any:
    """Return the address of `VECTOR_WIDTH` elements: in the array, or in an edge-padded copy."""
    first, last, fits = _emit_bounds(context, builder, array_type, array, start)
    address = cgutils.alloca_once_value(builder, first)
    with builder.if_then(builder.not_(fits), likely=False):
        padded_copy = cgutils.alloca_once(builder, first.type.pointee, size=VECTOR_WIDTH)
        with cgutils.for_range(builder, start.type(VECTOR_WIDTH)) as lane:
            element = builder.load(_emit_clamped_address(builder, first, last, lane.index))
            builder.store(element, builder.gep(padded_copy, [lane.index]))
        builder.store(padded_copy, address)
    return builder.load(address)


def _emit_load(builder: Any, address: Any, count: int) -> Any:
    llvm_type = ir.VectorType(address.type.pointee, count)
    return builder.load(builder.bitcast(address, llvm_type.as_pointer()), align=1)


def _emit_table_loads(
    context: Any, builder: Any, signature: Any, values: Any, count: int
) -> list[Any]:
    """Load `count` table elements per lane. Plain loads are faster than a gather instruction."""
    table = context.make_array(signature.args[0])(context, builder, values[0]).data
    first = _emit_bounds(context, builder, signature.args[1], *values[1:])[0]
    indices = (builder.load(builder.gep(first, [INT32(lane)])) for lane in range(VECTOR_WIDTH))
    offsets = (builder.zext(index, cgutils.intp_t) for index in indices)
    return [_emit_load(builder, builder.gep(table, [offset]), count) for offset in offsets]


def _emit_concatenation(builder: Any, parts: list[Any]) -> Any:
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_emit_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
    return parts[0]


def _emit_group_shuffle(builder: Any, pair: list[Any], lane_indices: tuple[int, ...]) -> Any:
    """Shuffle each group of four lanes: indices 0-3 select from ``pair[0]``, 4-7 from the other."""
    all_indices = (
        group + lane_index % 4 + lane_index // 4 * VECTOR_WIDTH
        for group in range(0, VECTOR_WIDTH, 4)
        for lane_index in lane_indices
    )
    return _emit_shuffle(builder, pair[0], pair[1], all_indices)


def _emit_conversion(
    context: Any, builder: Any, value: Any, numba_type: Any, target_type: VectorType
) -> Any:
    """Emit the conversion of a scalar or vector `value` to a vector of `target_type`."""
    llvm_type = context.get_value_type(target_type)
    if not isinstance(numba_type, VectorType):
        number = context.cast(builder, value, numba_type, target_type.element)
        first = builder.insert_element(llvm_type(None), number, INT32(0))
        return _emit_shuffle(builder, first, first, [0] * VECTOR_WIDTH)
    source_element, target_element = numba_type.element, target_type.element
    if _is_float(numba_type) and _is_float(target_type):
        return (
            builder.fpext if target_element.bitwidth > source_element.bitwidth else builder.fptrunc
        )(value, llvm_type)
    if _is_float(numba_type):
        return builder.trunc(builder.fptosi(value, ir.VectorType(INT32, VECTOR_WIDTH)), llvm_type)
    if _is_float(target_type):
        return (builder.sitofp if source_element.signed else builder.uitofp)(value, llvm_type)
    if target_element.bitwidth < source_element.bitwidth:
        return builder.trunc(value, llvm_type)
    return (builder.sext if source_element.signed else builder.zext)(value, llvm_type)


def _emit_shuffle(builder: Any, first: Any, second: Any, lane_indices: Iterable[int]) -> Any:
    """Emit a shuffle that selects `lane_indices` from the concatenation of two vectors."""
    lane_indices = list(lane_indices)
    return builder.shuffle_vector(
        first, second, ir.VectorType(INT32, len(lane_indices))(lane_indices)
    )


def _is_float(numba_type: VectorType) -> bool:
    return isinstance(numba_type.element, types.Float)


def _find_vector_type(*numba_types: Any) -> Any:
    return next(
        (numba_type for numba_type in numba_types if isinstance(numba_type, VectorType)), None
    )


def _emit_common_type(context: Any, builder: Any, values: Any, numba_types: Any) -> list[Any]:
    """Emit the conversion of all `values` to the first vector type in `numba_types`."""
    target_type = _find_vector_type(*numba_types)
    return [
        value
        if numba_type == target_type
        else _emit_conversion(context, builder, value, numba_type, target_type)
        for value, numba_type in zip(values, numba_types, strict=True)
    ]


def _register_operator(
    operation: Callable[..., Any], float_method: str, integer_method: str, *predicate: str
) -> None:
    """Register a vector operator from its `IRBuilder` method names and optional predicate."""

    def infer_result_type(a: Any, b: Any) -> Any:
        numba_type = _find_vector_type(a, b)
        return VectorType(types.boolean) if numba_type and predicate else numba_type

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = float_method if _is_float(_find_vector_type(*signature.args)) else integer_method
        return getattr(builder, name)(
            *predicate, *_emit_common_type(context, builder, values, signature.args)
        )

    extending.type_callable(operation)(lambda _: infer_result_type)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        extending.lower_builtin(operation, *pair)(generate_code)


_register_operator(operator.add, "fadd", "add")
_register_operator(operator.sub, "fsub", "sub")
_register_operator(operator.mul, "fmul", "mul")
_register_operator(operator.truediv, "fdiv", "")
_register_operator(operator.and_, "", "and_")
_register_operator(operator.rshift, "", "ashr")
_register_operator(operator.lt, "fcmp_ordered", "icmp_signed", "<")
_register_operator(operator.gt, "fcmp_ordered", "icmp_signed", ">")
_register_operator(operator.eq, "fcmp_ordered", "icmp_signed", "==")

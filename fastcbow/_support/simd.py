"""SIMD registers as a Numba type, at the target's native width: AVX-512, AVX2, NEON or SSE.

A `Block` is a small grid of registers whose shape is known at compile time. Operations on it are unrolled
and broadcast like NumPy's, so a kernel can hold a whole tile of a matrix product in registers. It has the
number format of its matrix (see `lanes`). Only float32 blocks support the arithmetic operators.
"""

import math
import operator
from collections.abc import Callable
from functools import cache, partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from fastcbow._support.jit import INLINE_OPTIONS, cgutils
from fastcbow._support.lanes import (
    FLOATS,
    INT,
    INTS,
    LANE_OPS,
    LANES,
    ROUNDING_BIAS,
    FloatOps,
    call_intrinsic,
    shuffle_lanes,
)


class Block(types.Type):
    def __init__(self, shape: tuple[int, ...], dtype: Any = types.float32) -> None:
        self.shape = shape
        self.dtype = dtype
        self.ops = LANE_OPS[dtype]
        super().__init__(f"Block{shape} of {dtype}")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.ArrayType(block.ops.register_type, math.prod(block.shape)))


def _broadcast_shapes(*numba_types: Any) -> tuple[int, ...]:
    """Return the broadcast shape of blocks, nested tuples and scalars."""
    nested = (
        (len(numba_type), max(map(len, numba_type)))
        if isinstance(numba_type, types.BaseTuple)
        else getattr(numba_type, "shape", ())
        for numba_type in numba_types
    )
    return np.broadcast_shapes((1, 1), *nested)


def _unpack_grid(builder: Any, numba_type: Any, value: Any) -> np.ndarray:
    """Return a block, nested tuple or scalar as a grid of LLVM values. A 1-tuple fills its row."""
    grid = np.empty(_broadcast_shapes(numba_type), object)
    if isinstance(numba_type, types.BaseTuple):
        for i, row in enumerate(cgutils.unpack_tuple(builder, value, len(numba_type))):
            grid[i] = cgutils.unpack_tuple(builder, row)
    else:
        grid.reshape(-1)[:] = (
            cgutils.unpack_tuple(builder, value) if isinstance(numba_type, Block) else [value]
        )
    return grid


def _broadcast_scalar(builder: Any, number: Any) -> Any:
    lane = builder.insert_element(ir.VectorType(number.type, LANES)(ir.Undefined), number, INT(0))
    return builder.shuffle_vector(lane, lane, INTS(None))


def _unpack_registers(
    context: Any, builder: Any, numba_type: Any, value: Any, ops: Any = FloatOps
) -> np.ndarray:
    """Like `_unpack_grid`, with scalars broadcast to all lanes and floats converted to `ops`'s format."""

    def convert_to_register(element: Any) -> Any:
        element = element if isinstance(element.type, ir.VectorType) else _broadcast_scalar(builder, element)
        return ops.convert_coefficients(builder, element) if element.type == FLOATS else element

    if isinstance(numba_type, types.Number) and numba_type != types.uint32:  # uint32 is a lane's raw bits
        value = context.cast(builder, value, numba_type, types.float32)
    return np.frompyfunc(cache(convert_to_register), 1, 1)(_unpack_grid(builder, numba_type, value))


def _get_pointer(
    context: Any, builder: Any, numba_type: Any, array: Any, row: Any, column: Any, count: int
) -> Any:
    """Return a pointer to `count` elements at array[row, column], checked under NUMBA_BOUNDSCHECK."""
    array = context.make_array(numba_type)(context, builder, array)
    height, width = cgutils.unpack_tuple(builder, array.shape)
    row, column = (builder.sext(index, cgutils.intp_t) for index in (row, column))
    if context.enable_boundscheck:
        for index, size in (row, height), (column, width), (_add_constant(builder, column, count - 1), width):
            cgutils.do_boundscheck(context, builder, index, size)
    row_stride, column_stride = width, row.type(1)
    if numba_type.layout != "C":
        row_stride, column_stride = (
            builder.lshr(size, row.type(2)) for size in cgutils.unpack_tuple(builder, array.strides)
        )
    start = builder.gep(array.data, [builder.mul(row, row_stride)])
    column = builder.mul(column, column_stride) if count == 1 else column
    vector_type = ir.VectorType(start.type.pointee, count)
    return builder.bitcast(builder.gep(start, [column]), vector_type.as_pointer())


def _get_pointers(context: Any, builder: Any, signature: Any, args: Any) -> np.ndarray:
    """Return a grid of register pointers for `args` = (matrix, rows, columns)."""
    get_pointer = cache(partial(_get_pointer, context, builder, signature.args[0], args[0], count=LANES))
    return np.frompyfunc(get_pointer, 2, 1)(
        *map(partial(_unpack_grid, builder), signature.args[1:3], args[1:3])
    )


def _add_constant(builder: Any, value: Any, number: int) -> Any:
    return builder.add(value, value.type(number))


def _group_terms(totals: np.ndarray, a: np.ndarray, b: np.ndarray) -> Any:
    """Return each distinct element of `totals` with the factor pairs that broadcast to it."""
    terms: dict[Any, list[Any]] = {}
    for total, *pair in np.broadcast(totals, a, b):
        terms.setdefault(total, []).append(pair)
    return terms.items()


@intrinsic(prefer_literal=True)
def load_scalars(_: Any, array: Any, row: Any, column: Any, height: Any, width: Any) -> Any:
    """Return array[row : row + height, column : column + width] as a tuple of tuples.

    `height` and `width` are each a constant, or a tuple whose length is used.
    """
    row_count, column_count = (
        len(n) if isinstance(n, types.BaseTuple) else n.literal_value for n in (height, width)
    )
    numba_type = types.UniTuple(types.UniTuple(array.dtype, column_count), row_count)

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def load_element(i: int, j: int) -> Any:
            row, column = _add_constant(builder, args[1], i), _add_constant(builder, args[2], j)
            pointer = _get_pointer(context, builder, array, args[0], row, column, 1)
            return builder.load(builder.bitcast(pointer, pointer.type.pointee.element.as_pointer()))

        rows = [
            cgutils.pack_array(builder, [load_element(i, j) for j in range(column_count)])
            for i in range(row_count)
        ]
        return cgutils.pack_array(builder, rows)

    return numba_type(array, types.intp, types.intp, height, width), emit_ir


@intrinsic(prefer_literal=True)
def get_register_columns(_: Any, first: Any, count: Any) -> Any:
    """Return the columns of `count` (a constant) adjacent registers: ((first, first + LANES, ...),)."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        columns = [_add_constant(builder, args[0], i * LANES) for i in range(count.literal_value)]
        return cgutils.pack_array(builder, [cgutils.pack_array(builder, columns)])

    return types.UniTuple(types.UniTuple(types.intp, count.literal_value), 1)(types.intp, count), emit_ir


@intrinsic
def offset_columns(_: Any, columns: Any, offset: Any) -> Any:
    """Add `offset` to the result of `get_register_columns`."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = [builder.add(column, args[1]) for column in _unpack_grid(builder, columns, args[0]).flat]
        return cgutils.pack_array(builder, [cgutils.pack_array(builder, shifted)])

    return columns(columns, types.intp), emit_ir


@intrinsic
def view_flat(_: Any, matrix: Any) -> Any:
    """Return a view of `matrix` as a single row."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(matrix)(context, builder, args[0])
        view.shape = cgutils.pack_array(builder, [cgutils.intp_t(1), view.nitems])
        return view._getvalue()

    return matrix(matrix), emit_ir


@intrinsic
def view_bits(_: Any, integers: Any) -> Any:
    """View contiguous 32-bit `integers` as one uint32 row, which loads and stores do not convert."""
    numba_type = types.Array(types.uint32, 2, "C")

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        source = context.make_array(integers)(context, builder, args[0])
        view = context.make_array(numba_type)(context, builder)
        view.data = source.data
        view.nitems = source.nitems
        view.shape = cgutils.pack_array(builder, [cgutils.intp_t(1), source.nitems])
        return view._getvalue()

    return numba_type(integers), emit_ir


@intrinsic
def view_column_major(_: Any, matrix: Any, start: Any, height: Any, width: Any) -> Any:
    """Return a column-major view of shape (height, width) that begins at matrix.flat[start]."""
    numba_type = matrix.copy(layout="A")

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(matrix)(context, builder, args[0])
        view.data = builder.gep(view.data, [args[1]])
        view.shape = cgutils.pack_array(builder, args[2:])
        view.strides = cgutils.pack_array(builder, [args[2].type(4), builder.shl(args[2], args[2].type(2))])
        return view._getvalue()

    return numba_type(matrix, types.intp, types.intp, types.intp), emit_ir


@intrinsic
def zero_block(_: Any, a: Any, b: Any, matrix: Any) -> Any:
    """Return a block of zeros with the dtype of `matrix` and the broadcast shape of `a` and `b`."""
    block = Block(_broadcast_shapes(a, b), matrix.dtype)
    return block(a, b, matrix), lambda context, *_: context.get_value_type(block)(None)


@intrinsic
def blend_lanes(_: Any, count: Any, first: Any, rest: Any) -> Any:
    """Return a register with `count` lanes of `first`, then those of `rest`. Either may be a scalar."""
    block = next(numba_type for numba_type in (first, rest, Block((1, 1))) if isinstance(numba_type, Block))

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = _broadcast_scalar(builder, builder.trunc(args[0], INT))
        is_first = builder.icmp_signed("<", INTS(list(range(LANES))), limit)
        sides = (
            _unpack_registers(context, builder, *side).item()
            for side in zip((first, rest), args[1:], strict=True)
        )
        return cgutils.pack_array(builder, [builder.select(is_first, *sides)])

    return block(types.intp, first, rest), emit_ir


@intrinsic
def load_block(_: Any, matrix: Any, rows: Any, column: Any) -> Any:
    """Load matrix[row, column : column + LANES] for one row and column, or for grids of them."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointers = _get_pointers(context, builder, signature, args)
        return cgutils.pack_array(builder, [builder.load(pointer, align=4) for pointer in pointers.flat])

    return Block(_broadcast_shapes(rows, column), matrix.dtype)(matrix, rows, column), emit_ir


@intrinsic
def store_block(_: Any, matrix: Any, rows: Any, column: Any, block: Any) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        values = _unpack_registers(context, builder, block, args[3], LANE_OPS[matrix.dtype])
        for value, pointer in np.broadcast(values, _get_pointers(context, builder, signature, args)):
            builder.store(value, pointer, align=4)

    return types.void(matrix, rows, column, block), emit_ir


def _create_accumulator(instruction: str, total: Block) -> Any:
    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        totals, *factors = map(
            partial(_unpack_registers, context, builder, ops=total.ops), signature.args, args
        )
        accumulate = getattr(total.ops, instruction)
        sums = [
            reduce(lambda total, pair: accumulate(builder, total, *pair), pairs, first)
            for first, pairs in _group_terms(totals, *factors)
        ]
        return cgutils.pack_array(builder, sums)

    return emit_ir


@intrinsic
def fma(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Return total + a * b, summed along any axis that `total` lacks. `a` is a coefficient."""
    return total(total, a, b), _create_accumulator("fma", total)


@intrinsic
def accumulate_dot(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Like `fma`, for elements of two vectors. Only `store_horizontal_sums` can read the result."""
    return total(total, a, b), _create_accumulator("accumulate_dot", total)


@intrinsic
def subtract_registers(_: Any, a: Any, b: Any) -> Any:
    """Return a - b for two single registers."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return cgutils.pack_array(
            builder, [a.ops.subtract(builder, *(builder.extract_value(x, 0) for x in args))]
        )

    return a(a, b), emit_ir


@intrinsic(prefer_literal=True)
def double_register(_: Any, block: Any, count: Any) -> Any:
    """Return a single register times 2 ** count, for a constant count. Fixed point saturates."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        register = builder.extract_value(args[0], 0)
        for _ in range(count.literal_value):
            register = block.ops.add(builder, register, register)
        return cgutils.pack_array(builder, [register])

    return block(block, count), emit_ir


@intrinsic
def multiply_by_rows(_: Any, block: Any, factors: Any, column: Any) -> Any:
    """Return block * load_block(matrix, rows, column) for `factors` = (matrix, rows), or the block for ()."""
    if not len(factors):
        return block(block, factors, column), lambda context, builder, signature, args: args[0]

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        load_signature = types.void(*factors, column)
        pointers = _get_pointers(
            context, builder, load_signature, [*cgutils.unpack_tuple(builder, args[1]), args[2]]
        )
        pairs = np.broadcast(
            np.frompyfunc(partial(builder.load, align=4), 1, 1)(pointers),
            _unpack_grid(builder, block, args[0]),
        )
        return cgutils.pack_array(builder, [block.ops.multiply(builder, *pair) for pair in pairs])

    return Block(_broadcast_shapes(block, factors[1]), block.dtype)(block, factors, column), emit_ir


@intrinsic
def fma_into(_: Any, matrix: Any, rows: Any, column: Any, a: Any, b: Any) -> Any:
    """Apply `fma` in place to `rows` of `matrix` sequentially, so a repeated row gets both updates."""
    ops = LANE_OPS[matrix.dtype]

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        factors = list(map(partial(_unpack_registers, context, builder, ops=ops), (a, b), args[3:]))
        for pointer, pairs in _group_terms(_get_pointers(context, builder, signature, args), *factors):
            row = builder.load(pointer, align=4)
            builder.store(
                reduce(lambda row, pair: ops.fma(builder, row, *pair), pairs, row), pointer, align=4
            )

    return types.void(matrix, rows, types.intp, a, b), emit_ir


@intrinsic
def store_horizontal_sums(_: Any, array: Any, row: Any, column: Any, block: Any) -> Any:
    """array[row + i, column + j] = the sum of the lanes of block[i, j]."""
    height, width = block.shape

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        shuffle = partial(shuffle_lanes, builder)
        # Each round adds adjacent lanes and packs two registers into one, keeping their order.
        sums = [
            block.ops.convert_dot_sums(builder, register)
            for register in cgutils.unpack_tuple(builder, args[3])
        ]
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(sums[::2], [*sums[1::2], sums[-1]], strict=False)
            sums = [builder.fadd(*(shuffle(*p, range(odd, 2 * LANES, 2)) for odd in (0, 1))) for p in pairs]
        for i in range(height):
            register_index, lane = divmod(i * width, LANES)
            pointer = _get_pointer(
                context, builder, array, args[0], _add_constant(builder, args[1], i), args[2], width
            )
            builder.store(
                shuffle(sums[register_index], sums[register_index], range(lane, lane + width)),
                pointer,
                align=4,
            )

    return types.void(array, types.intp, types.intp, block), emit_ir


@intrinsic
def prefetch_write(_: Any, addresses: Any, column: Any) -> Any:
    """Prefetch the cache line at `column` of each row in `addresses`, which need not be valid.

    The lines are fetched in exclusive state, which invalidates other cores' copies.
    """

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        for address in cgutils.unpack_tuple(builder, args[0], len(addresses)):
            pointer = builder.gep(builder.inttoptr(address, ir.FloatType().as_pointer()), [args[1]])
            call_intrinsic(builder, "prefetch.p0", pointer, INT(1), INT(3), INT(1), result=ir.VoidType())

    return types.void(addresses, types.intp), emit_ir


@intrinsic
def prefetch_read(_: Any, array: Any, index: Any) -> Any:
    """Prefetch the cache line of array.flat[index] in shared state. `index` need not be valid."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
        pointer = builder.bitcast(pointer, ir.FloatType().as_pointer())
        call_intrinsic(builder, "prefetch.p0", pointer, INT(0), INT(3), INT(1), result=ir.VoidType())

    return types.void(array, types.intp), emit_ir


@intrinsic(prefer_literal=True)
def match_byte_range(_: Any, data: Any, offset: Any, low: Any, high: Any) -> Any:
    """Return a 64-bit mask whose bit i is set if low <= data[offset + i] <= high."""

    def emit_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector_type = ir.VectorType(ir.IntType(8), 64)
        array = context.make_array(data)(context, builder, args[0])
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, _add_constant(builder, args[1], 63), array.nitems)
        values = builder.load(
            builder.bitcast(builder.gep(array.data, [args[1]]), vector_type.as_pointer()), align=1
        )
        offsets = builder.sub(values, vector_type(low.literal_value))
        width = high.literal_value - low.literal_value
        return builder.bitcast(builder.icmp_unsigned("<=", offsets, vector_type(width)), ir.IntType(64))

    return types.uint64(data, types.intp, low, high), emit_ir


@intrinsic
def popcount(_: Any, bits: Any) -> Any:
    return bits(bits), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def disable_loop_unrolling(_: Any) -> Any:
    """Stop LLVM from unrolling and vectorizing the caller's loops, which are short or already SIMD."""
    return types.void(), lambda context, builder, *_: builder.function.attributes.add("optsize")


@intrinsic
def assume_noalias(_: Any) -> Any:
    """Declare that no array that the calling kernel writes overlaps another of its arguments.

    Otherwise LLVM does not vectorize a loop with table lookups.
    """

    def emit_ir(context: Any, builder: Any, *_: Any) -> None:
        for argument in builder.function.args:
            if argument.type.is_pointer:
                argument.add_attribute("noalias")

    return types.void(), emit_ir


def _register_elementwise(function: Callable[..., Any], arity: int, emit_ir: Callable[..., Any]) -> None:
    """Register `function` as an elementwise operation on blocks. One of two operands may be a scalar."""

    def infer_type(*numba_types: Any) -> Block | None:
        return (
            Block(_broadcast_shapes(*numba_types))
            if any(isinstance(numba_type, Block) for numba_type in numba_types)
            else None
        )

    def lower_call(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        grids = map(partial(_unpack_registers, context, builder), signature.args, args)
        return cgutils.pack_array(
            builder, list(np.frompyfunc(partial(emit_ir, builder), arity, 1)(*grids).flat)
        )

    type_callable(function)(
        lambda _: (lambda a: infer_type(a)) if arity == 1 else (lambda a, b: infer_type(a, b))
    )
    for numba_types in (
        [(Block,)] if arity == 1 else [(Block, Block), (Block, types.Number), (types.Number, Block)]
    ):
        lower_builtin(function, *numba_types)(lower_call)


def _compute_power_of_two(n: Any) -> Any:
    """Return 2 ** n, for an integer n in float32's exponent range."""


def _get_biased_exponent(x: Any) -> Any:
    """Return floor(log2(x)) + 127."""


_EXPONENT_BIAS = FLOATS(ROUNDING_BIAS + 127)
_CONTRACT_FLAGS = ("contract",)

_register_elementwise(operator.add, 2, lambda op, a, b: op.fadd(a, b, flags=_CONTRACT_FLAGS))
_register_elementwise(operator.sub, 2, lambda op, a, b: op.fsub(a, b, flags=_CONTRACT_FLAGS))
_register_elementwise(operator.mul, 2, lambda op, a, b: op.fmul(a, b, flags=_CONTRACT_FLAGS))
_register_elementwise(operator.truediv, 2, lambda op, a, b: op.fdiv(a, b))
_register_elementwise(operator.neg, 1, lambda op, a: op.fneg(a))
_register_elementwise(
    max, 2, lambda op, a, b: op.select(op.fcmp_ordered("<", a, b), b, a)
)  # propagates NaN in `a`
_register_elementwise(min, 2, lambda op, a, b: op.select(op.fcmp_ordered(">", a, b), b, a))
_register_elementwise(abs, 1, lambda op, a: call_intrinsic(op, f"fabs.v{LANES}f32", a))
_register_elementwise(math.sqrt, 1, lambda op, a: call_intrinsic(op, f"sqrt.v{LANES}f32", a))
_register_elementwise(
    _compute_power_of_two,
    1,
    lambda op, n: op.bitcast(op.shl(op.bitcast(op.fadd(n, _EXPONENT_BIAS), INTS), INTS(23)), FLOATS),
)
_register_elementwise(
    _get_biased_exponent, 1, lambda op, x: op.sitofp(op.lshr(op.bitcast(x, INTS), INTS(23)), FLOATS)
)

_LN2 = math.log(2)
_LOG2E = 1 / math.log(2)
_SQRT2 = math.sqrt(2)


@overload(math.exp, jit_options=INLINE_OPTIONS)
def _overload_exp(x: Any) -> Any:
    def compute_exp(x: Any) -> Any:
        """Accurate to 4e-6 for |x| < 80: range reduction by a power of two, then a Taylor series."""
        n = x * _LOG2E + ROUNDING_BIAS - ROUNDING_BIAS
        r = x - n * _LN2
        square = r * r
        return _compute_power_of_two(n) * (
            1 + r + square * (1 / 2 + r * (1 / 6) + square * (1 / 24 + r * (1 / 120)))
        )

    return compute_exp if isinstance(x, Block) else None


@overload(math.log, jit_options=INLINE_OPTIONS)
def _overload_log(x: Any) -> Any:
    def compute_log(x: Any) -> Any:
        """Accurate to 2e-6: range reduction by a power of two, then log(m) = 2 atanh((m - 1) / (m + 1))."""
        n = _get_biased_exponent(x * _SQRT2) - 127
        power = _compute_power_of_two(n)
        z = (x - power) / (x + power)
        return n * _LN2 + z * (2 + z * z * (2 / 3 + z * z * (2 / 5)))

    return compute_log if isinstance(x, Block) else None

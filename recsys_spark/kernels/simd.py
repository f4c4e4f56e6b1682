"""LLVM intrinsics for the kernels: vector additions, vector comparisons and a prefetch."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES, INT = ir.VectorType(ir.FloatType(), 4), ir.IntType(32)
STRIP_WIDTH = 64  # float32 sums that fit in the vector registers
NARROW_STRIP_WIDTH = 32  # divides the usual factor counts
BATCH_SIZE = 32  # scores that are compared at once


@intrinsic
def add_lanes(_: Any, sums: Any, row: Any, first: Any, second: Any, third: Any) -> Any:
    """sums[row, :] += (first, second, third, 1) as one float32 vector, for a contiguous array with four columns."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = ir.Constant(LANES, [1.0] * 4)
        for lane, term in enumerate(args[2:]):
            terms = builder.insert_element(terms, term, ir.Constant(INT, lane))
        target = _compute_address(context, builder, signature, args, LANES)
        builder.store(builder.fadd(builder.load(target, align=4), terms), target, align=4)
        return context.get_dummy_value()

    return types.void(sums, row, types.float32, types.float32, types.float32), generate_ir


def _define_strip_kernel(width: int, is_scatter: bool) -> Any:
    """Return an intrinsic that keeps the `width` values at `vector[vector_start:]` in registers for a range of entries.

    Entry e has the strip `table[table_start + stride · cols[e]:]`. A gather sets the vector to Σ values[e] · strip,
    adding in entry order. A scatter adds values[e] · vector to each strip. Both arrays are contiguous float32, and
    are indexed as flat.
    """
    strip_type = ir.VectorType(ir.FloatType(), width)

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, vector_start, table, table_start, stride, cols, values, start, stop = (
            context.make_array(kind)(context, builder, value).data
            if isinstance(kind, types.Array)
            else context.cast(builder, value, kind, types.intp)
            for value, kind in zip(args, signature.args, strict=True)
        )
        vector = builder.bitcast(builder.gep(vector, [vector_start]), strip_type.as_pointer())
        held = cgutils.alloca_once(builder, strip_type)
        builder.store(builder.load(vector, align=4) if is_scatter else ir.Constant(strip_type, None), held)
        with cgutils.for_range(builder, stop, start=start) as loop:
            col, value = (builder.load(builder.gep(array, [loop.index])) for array in (cols, values))
            offset = builder.add(
                table_start, builder.mul(stride, context.cast(builder, col, signature.args[5].dtype, types.intp))
            )
            strip = builder.bitcast(builder.gep(table, [offset]), strip_type.as_pointer())
            weights = _broadcast_scalar(builder, value, strip_type)
            source, target = (held, strip) if is_scatter else (strip, held)
            terms = builder.fmul(weights, builder.load(source, align=4))
            builder.store(builder.fadd(builder.load(target, align=4), terms), target, align=4)
        if not is_scatter:
            builder.store(builder.load(held), vector, align=4)
        return context.get_dummy_value()

    def declare_types(
        _: Any,
        vector: Any,
        vector_start: Any,
        table: Any,
        table_start: Any,
        stride: Any,
        cols: Any,
        values: Any,
        start: Any,
        stop: Any,
    ) -> Any:
        return types.void(vector, vector_start, table, table_start, stride, cols, values, start, stop), generate_ir

    return intrinsic(declare_types)


gather_strip = _define_strip_kernel(STRIP_WIDTH, is_scatter=False)
gather_narrow_strip = _define_strip_kernel(NARROW_STRIP_WIDTH, is_scatter=False)
scatter_narrow_strip = _define_strip_kernel(NARROW_STRIP_WIDTH, is_scatter=True)


@intrinsic
def compare_batch(_: Any, scores: Any, start: Any, thresholds: Any) -> Any:
    """Return an int64 whose bit i is `scores[start + i] >= thresholds[start + i]`, for each i below `BATCH_SIZE`.

    Both are contiguous float32, and `thresholds` may be a scalar.
    """
    batch_type = ir.VectorType(ir.FloatType(), BATCH_SIZE)

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def load_batch(value: Any, kind: Any) -> Any:
            if not isinstance(kind, types.Array):
                return _broadcast_scalar(builder, value, batch_type)
            address = builder.gep(context.make_array(kind)(context, builder, value).data, [args[1]])
            return builder.load(builder.bitcast(address, batch_type.as_pointer()), align=4)

        flags = builder.fcmp_ordered(">=", load_batch(args[0], scores), load_batch(args[2], thresholds))
        return builder.zext(builder.bitcast(flags, ir.IntType(BATCH_SIZE)), ir.IntType(64))

    return types.int64(scores, types.intp, thresholds), generate_ir


@intrinsic
def count_trailing_zeros(_: Any, bits: Any) -> Any:
    """Return the index of the lowest set bit of the non-zero int64 `bits`."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.int64(types.int64), generate_ir


@intrinsic
def prefetch(_: Any, values: Any, position: Any) -> Any:
    """Start to load an entry of a flat array into the cache. A position beyond its end does no harm."""

    def generate_ir(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        entry = _compute_address(context, builder, signature, args, context.get_data_type(values.dtype))
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for_reading, nearest_cache, of_data = (ir.Constant(INT, value) for value in (0, 3, 1))
        builder.call(function, [builder.bitcast(entry, cgutils.voidptr_t), for_reading, nearest_cache, of_data])
        return context.get_dummy_value()

    return types.void(values, position), generate_ir


def _compute_address(context: Any, builder: Any, signature: Any, args: Any, entry: Any) -> Any:
    """Return a pointer to the element of type `entry` at the index `args[1]` of the array `args[0]`."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    position = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.gep(builder.bitcast(data, entry.as_pointer()), [position])


def _broadcast_scalar(builder: Any, value: Any, vector_type: Any) -> Any:
    first_lane = builder.insert_element(ir.Constant(vector_type, None), value, ir.Constant(INT, 0))
    return builder.shuffle_vector(first_lane, first_lane, ir.Constant(ir.VectorType(INT, vector_type.count), None))

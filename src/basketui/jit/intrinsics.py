"""Operations that kernels can call, each as plain Python and as the LLVM instructions that replace it.

An `_emit` function takes numba's typing context and argument types, and returns a signature and a code generator.
"""

from typing import Any

import numpy as np
lazy import numba
lazy from llvmlite import ir
lazy from numba.core import cgutils

from basketui.arrays import Int64Array, IntArray, UInt8Array

BLOCK_SIZE = 16  # the number of elements that `copy_block` copies
LANE_COUNT = 8  # the number of columns that `count_intersections` processes in one vector


def is_cancelled(cancel_flag: UInt8Array) -> bool:
    """Read a job's flag. Compiled, this is an atomic load, which LLVM cannot hoist out of a loop."""
    return bool(cancel_flag[0])


def _emit_is_cancelled(_: Any, flag_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        byte = builder.load_atomic(context.make_array(flag_type)(context, builder, values[0]).data, "monotonic", 1)
        return builder.icmp_unsigned("!=", byte, byte.type(0))

    return numba.boolean(flag_type), generate_code


def count_set_bits(word: int | np.integer) -> int:
    return (int(word) % 2**64).bit_count()


def _emit_count_set_bits(_: Any, word_type: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, values: builder.ctpop(values[0])


def count_trailing_zeros(word: int | np.integer) -> int:
    """Return the index of the lowest set bit of a nonzero `word`."""
    return (int(word) & -int(word)).bit_length() - 1


def _emit_count_trailing_zeros(_: Any, word_type: Any) -> Any:
    return numba.int64(numba.uint64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(0))


def prefetch_element(array: IntArray, index: int) -> None:
    """Hint to the CPU that `array[index]` will be read soon."""


def _emit_prefetch_element(_: Any, array_type: Any, index_type: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_get_address(context, builder, array_type, *values), cgutils.voidptr_t)
        read, high_locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        _call_llvm(builder, "llvm.prefetch.p0", ir.VoidType(), address, read, high_locality, data_cache)

    return numba.void(array_type, numba.int64), generate_code


def copy_block(target: IntArray, target_start: int, source: IntArray, source_start: int) -> None:
    """Copy BLOCK_SIZE elements."""
    target[target_start : target_start + BLOCK_SIZE] = source[source_start : source_start + BLOCK_SIZE]


def _emit_copy_block(_: Any, target_type: Any, target_start: Any, source_type: Any, source_start: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _get_address(context, builder, target_type, *values[:2])
        source = _get_address(context, builder, source_type, *values[2:])
        cgutils.raw_memcpy(builder, target, source, cgutils.intp_t(BLOCK_SIZE), target_type.dtype.bitwidth // 8)

    return numba.void(target_type, numba.int64, source_type, numba.int64), generate_code


def count_intersections(
    stack: Int64Array, masks: int, mask_count: int, column: int, min_count: int, output: int
) -> int:
    """Count the bits that each of LANE_COUNT columns, from `column` on, has in common with a list of masks.

    `stack[masks:]` has `mask_count` pairs: the position of a row in `stack`, and the mask for that row. The counts are
    written to `stack[output:]`. Returns a bit for each count that reaches `min_count`.
    """
    rows, mask_words = stack[masks : masks + 2 * mask_count].reshape(-1, 2).T[:, :, None]
    intersections = stack[rows + column + np.arange(LANE_COUNT)] & mask_words
    counts = np.bitwise_count(intersections.view(np.uint64)).sum(axis=0)
    stack[output : output + LANE_COUNT] = counts
    return int(np.packbits(counts >= min_count, bitorder="little")[0])


def _emit_count_intersections(
    _: Any, stack_type: Any, masks: Any, mask_count: Any, column: Any, min_count: Any, output: Any
) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        stack, masks, mask_count, column, min_count, output = values
        word = cgutils.intp_t
        vector = ir.VectorType(word, LANE_COUNT)

        def get_pointer(value_type: Any, start: Any, offset: Any) -> Any:
            address = _get_address(context, builder, stack_type, stack, builder.add(start, offset))
            return builder.bitcast(address, value_type.as_pointer())

        def broadcast_word(value: Any) -> Any:
            first_lane = builder.insert_element(vector(None), value, word(0))
            return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(cgutils.int32_t, LANE_COUNT)(None))

        totals = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, mask_count) as loop:
            pair = builder.add(masks, builder.shl(loop.index, word(1)))
            row, mask = (builder.load(get_pointer(word, pair, word(offset))) for offset in range(2))
            intersections = builder.and_(builder.load(get_pointer(vector, row, column), align=8), broadcast_word(mask))
            bit_counts = _call_llvm(builder, f"llvm.ctpop.v{LANE_COUNT}i64", vector, intersections)
            builder.store(builder.add(builder.load(totals), bit_counts), totals)
        counts = builder.load(totals)
        builder.store(counts, get_pointer(vector, output, word(0)), align=8)
        is_frequent = builder.icmp_signed(">=", counts, broadcast_word(min_count))
        return builder.zext(builder.bitcast(is_frequent, ir.IntType(LANE_COUNT)), word)

    return numba.int64(stack_type, *[numba.int64] * 5), generate_code


def _get_address(context: Any, builder: Any, array_type: Any, array: Any, index: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [index])


def _call_llvm(builder: Any, name: str, return_type: Any, *values: Any) -> Any:
    function_type = ir.FunctionType(return_type, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, name), values)


EMITTERS = (
    (is_cancelled, _emit_is_cancelled),
    (count_set_bits, _emit_count_set_bits),
    (count_trailing_zeros, _emit_count_trailing_zeros),
    (prefetch_element, _emit_prefetch_element),
    (copy_block, _emit_copy_block),
    (count_intersections, _emit_count_intersections),
)

"""The target's SIMD register width, and the LLVM instructions for each number format.

A register has LANES lanes of 32 bits. A lane holds one float32 or, in fixed point, two int16s. An array of
such pairs has FIXED_POINT_DTYPE, so rows of both formats are traversed with the same stride.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from fastcbow._support.jit import TARGET_FEATURES, TARGET_TRIPLE, cgutils

_IS_ARM = TARGET_TRIPLE.startswith(("aarch64", "arm64"))
LANES = 16 if "+avx512f" in TARGET_FEATURES else 8 if "+avx" in TARGET_FEATURES else 4
REGISTER_COUNT = 32 if LANES == 16 or _IS_ARM else 16
HAS_FIXED_POINT = _IS_ARM or (LANES > 4 and {16: "+avx512bw", 8: "+avx2"}[LANES] in TARGET_FEATURES)

FIXED_POINT_DTYPE = np.uint32
FIXED_POINT_ONE = 2**15  # Q15 format: a coefficient lies between -1 and 1

INT = ir.IntType(32)
FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTS = ir.VectorType(INT, LANES)
_INT16S = ir.VectorType(ir.IntType(16), 2 * LANES)
_X86 = "x86.avx512.{}.512" if LANES == 16 else "x86.avx2.{}"
ROUNDING_BIAS = 1.5 * 2**23  # adding it rounds to an integer, held in the low mantissa bits


def call_intrinsic(builder: Any, name: str, *args: Any, result: Any = None) -> Any:
    function_type = ir.FunctionType(result or args[0].type, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, function_type, f"llvm.{name}"), args)


def shuffle_lanes(builder: Any, a: Any, b: Any, indices: Any) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT, len(indices))(list(indices)))


def _call_on_int16(builder: Any, name: str, a: Any, b: Any) -> Any:
    return builder.bitcast(
        call_intrinsic(builder, name, builder.bitcast(a, _INT16S), builder.bitcast(b, _INT16S)), INTS
    )


class FloatOps:
    register_type = FLOATS

    @staticmethod
    def convert_coefficients(builder: Any, floats: Any) -> Any:
        return floats

    @staticmethod
    def fma(builder: Any, total: Any, a: Any, b: Any) -> Any:
        return call_intrinsic(builder, f"fmuladd.v{LANES}f32", a, b, total)

    accumulate_dot = fma

    @staticmethod
    def convert_dot_sums(builder: Any, sums: Any) -> Any:
        return sums

    @staticmethod
    def subtract(builder: Any, a: Any, b: Any) -> Any:
        return builder.fsub(a, b)

    @staticmethod
    def add(builder: Any, a: Any, b: Any) -> Any:
        return builder.fadd(a, b)

    @staticmethod
    def multiply(builder: Any, a: Any, b: Any) -> Any:
        return builder.fmul(a, b)


class FixedPointOps:
    register_type = INTS

    @staticmethod
    def convert_coefficients(builder: Any, floats: Any) -> Any:
        """Convert each float32 in [-1, 1] to Q15, duplicated in both halves of its lane."""
        bits = builder.bitcast(
            FloatOps.fma(builder, FLOATS(ROUNDING_BIAS), floats, FLOATS(FIXED_POINT_ONE - 1)), _INT16S
        )
        return builder.bitcast(shuffle_lanes(builder, bits, bits, [i & ~1 for i in range(2 * LANES)]), INTS)

    @staticmethod
    def fma(builder: Any, total: Any, a: Any, b: Any) -> Any:
        """Return total + a * b / FIXED_POINT_ONE, rounded to nearest, with saturation."""
        return FixedPointOps.add(builder, total, FixedPointOps.multiply(builder, a, b))

    @staticmethod
    def add(builder: Any, a: Any, b: Any) -> Any:
        return _call_on_int16(builder, f"sadd.sat.v{2 * LANES}i16", a, b)

    @staticmethod
    def multiply(builder: Any, a: Any, b: Any) -> Any:
        name = "aarch64.neon.sqrdmulh.v8i16" if _IS_ARM else _X86.format("pmul.hr.sw")
        return _call_on_int16(builder, name, a, b)

    @staticmethod
    def accumulate_dot(builder: Any, total: Any, a: Any, b: Any) -> Any:
        """Add the products of `a` and `b` to `total`, which holds one int32 per lane."""
        a, b = builder.bitcast(a, _INT16S), builder.bitcast(b, _INT16S)
        if not _IS_ARM:
            name = _X86.format("pmaddw.d" if LANES == 16 else "pmadd.wd")
            return builder.add(total, call_intrinsic(builder, name, a, b, result=INTS))
        for half in range(LANES), range(LANES, 2 * LANES):  # compiles to smlal and smlal2
            total = builder.add(
                total, builder.mul(*(builder.sext(shuffle_lanes(builder, x, x, half), INTS) for x in (a, b)))
            )
        return total

    @staticmethod
    def convert_dot_sums(builder: Any, sums: Any) -> Any:
        """Convert `accumulate_dot`'s lanes to float32. An int32 horizontal sum could overflow."""
        return builder.sitofp(sums, FLOATS)

    @staticmethod
    def subtract(builder: Any, a: Any, b: Any) -> Any:
        return _call_on_int16(builder, f"ssub.sat.v{2 * LANES}i16", a, b)


LANE_OPS: dict[Any, Any] = {types.float32: FloatOps, types.uint32: FixedPointOps}

"""A vector of LANES floats that kernels can hold in registers.

LLVM does not keep a block of accumulators in registers by itself, and numba's ``exp`` and
``log`` are scalar. These portable LLVM vector operations fill both gaps. A float may stand
wherever a vector is expected.
"""

import math
import operator
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, from_dtype, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
lazy from numba.np.arrayobj import populate_array

from .precision import FLOAT

_FORMAT = np.finfo(FLOAT)
IS_DOUBLE = FLOAT is np.float64
ELEMENT = from_dtype(_FORMAT.dtype)  # FLOAT as a numba type.
_REGISTER_BITS = 512 if "+avx512f" in (config.CPU_FEATURES or get_host_cpu_features()) else 256
#: Two hardware registers, so that four vectors keep both multiply-add units busy.
LANES = 2 * _REGISTER_BITS // _FORMAT.bits

_DOUBLE = ir.DoubleType()
_FLOAT = _DOUBLE if IS_DOUBLE else ir.FloatType()
_FLOATS = ir.VectorType(_FLOAT, LANES)
_BITS = ir.VectorType(ir.IntType(_FORMAT.bits), LANES)
_FUSE = ("contract",)  # An instruction with no flags would get the kernel's, and be reordered.
_MANTISSA_BITS = _FORMAT.nmant
_EXP_TERMS, _LOG_TERMS = (10, 10) if IS_DOUBLE else (6, 5)  # Enough for all but two digits.


class _VectorType(types.Type):
    pass


type Vector = Any  # For annotations: vectors exist only in compiled code.
_VECTOR = _VectorType(f"Vector{_FORMAT.bits}")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def _floats(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * LANES)


def _bits(value: int) -> Any:
    return ir.Constant(_BITS, [value] * LANES)


def _lane_order(lanes: Iterable[int]) -> Any:
    lanes = list(lanes)
    return ir.VectorType(cgutils.int32_t, len(lanes))(lanes)


def _converted(builder: Any, value: Any, element: Any) -> Any:
    """A float or a vector, with elements of this type."""
    is_vector = isinstance(value.type, ir.VectorType)
    kind = ir.VectorType(element, value.type.count) if is_vector else element
    return (builder.fpext if element == _DOUBLE else builder.fptrunc)(value, kind)


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _FLOATS:
        return value
    first = builder.insert_element(
        _floats(0), _converted(builder, value, _FLOAT), cgutils.int32_t(0)
    )
    return builder.shuffle_vector(first, first, _lane_order([0] * LANES))


def _lanewise(emit: Callable[..., Any], result: Any = _VECTOR) -> Any:
    """Make ``emit(builder, *vectors)`` callable from compiled code."""

    def name(*_: Any) -> None:
        raise TypeError("vectors exist only in compiled code")

    _register(name, emit, result, needs_vector=False)
    return name


def _register(name: Any, emit: Callable[..., Any], result: Any, needs_vector: bool) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *(_widen(builder, value) for value in values))

    def check(a: Any, b: Any = None, c: Any = None, d: Any = None) -> Any:
        kinds = {a, b, c, d} - {None}
        accepted = kinds <= {_VECTOR, *types.real_domain} and (_VECTOR in kinds or not needs_vector)
        return result if accepted else None

    type_callable(name)(lambda context: check)
    if needs_vector:
        for kinds in (_VECTOR, _VECTOR), (_VECTOR, types.Float), (types.Float, _VECTOR):
            lower_builtin(name, *kinds)(lower)
    else:
        lower_builtin(name, types.VarArg(types.Any))(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=_FUSE)


for _name, _instruction in ("add", "fadd"), ("sub", "fsub"), ("mul", "fmul"), ("truediv", "fdiv"):
    for _operator in getattr(operator, _name), getattr(operator, "i" + _name):
        _register(_operator, _arithmetic(_instruction), _VECTOR, needs_vector=True)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=_FUSE), c, flags=_FUSE)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule on the even and the odd terms, which run side by side."""
    square = builder.fmul(x, x)
    halves = []
    for *lower, highest in coefficients[0::2], coefficients[1::2]:
        value = _floats(highest)
        for coefficient in reversed(lower):
            value = _multiply_add(builder, value, square, _floats(coefficient))
        halves.append(value)
    return _multiply_add(builder, halves[1], x, halves[0])


def _exp(builder: Any, x: Any) -> Any:
    """e^x = 2^n e^r with |r| <= log(2) / 2, while that is a normal number."""
    rounder = _floats(1.5 * 2.0**_MANTISSA_BITS)  # Leaves n in the low bits.
    rounded = _multiply_add(builder, x, _floats(1 / math.log(2)), rounder)
    n = builder.fsub(rounded, rounder, flags=_FUSE)
    r = _multiply_add(builder, n, _floats(-math.log(2)), x)
    exponent = builder.shl(builder.bitcast(rounded, _BITS), _bits(_MANTISSA_BITS))
    series = builder.bitcast(_polynomial(builder, r, _exp_series()), _BITS)
    return builder.bitcast(builder.add(series, exponent), _FLOATS)


def _exp_series() -> list[float]:
    """Taylor's series, with its last terms folded into the others by Chebyshev's economisation."""
    taylor = np.polynomial.Polynomial([1 / math.factorial(i + 1) for i in range(14)])
    reach = math.log(2) / 2
    shorter = taylor.convert([-reach, reach], np.polynomial.Chebyshev).cutdeg(_EXP_TERMS - 1)
    return [1.0, *map(float, shorter.convert(kind=np.polynomial.Polynomial).coef)]


def _log(builder: Any, x: Any) -> Any:
    """log(2^n m) = n log(2) + 2 atanh((m - 1) / (m + 1)) with m near 1, for normal x > 0."""
    bits = builder.bitcast(x, _BITS)
    root_half = builder.bitcast(_floats(math.sqrt(0.5)), _BITS)
    n = builder.ashr(builder.sub(bits, root_half), _bits(_MANTISSA_BITS))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _bits(_MANTISSA_BITS))), _FLOATS)
    s = builder.fdiv(builder.fsub(m, _floats(1), flags=_FUSE), builder.fadd(m, _floats(1)))
    series = _polynomial(builder, builder.fmul(s, s), [2 / (2 * i + 1) for i in range(_LOG_TERMS)])
    whole = builder.sitofp(builder.trunc(n, ir.VectorType(cgutils.int32_t, LANES)), _FLOATS)
    return _multiply_add(builder, whole, _floats(math.log(2)), builder.fmul(s, series))


def _folded(builder: Any, x: Any, width: int) -> Any:
    """Add a vector's halves until it is this short."""
    while (half := x.type.count // 2) >= width:
        halves = (_lane_order(range(start, start + half)) for start in (0, half))
        x = builder.fadd(*(builder.shuffle_vector(x, x, which) for which in halves), flags=_FUSE)
    return x


def _total(builder: Any, x: Any) -> Any:
    """In float64."""
    return builder.extract_element(
        _folded(builder, _converted(builder, x, _DOUBLE), 1), cgutils.int32_t(0)
    )


def _sqrt(builder: Any, x: Any) -> Any:
    kind = ir.FunctionType(_FLOATS, [_FLOATS])
    name = f"llvm.sqrt.v{LANES}f{_FORMAT.bits}"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [x])


def _where_greater(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), then, otherwise)


def _which_greater(builder: Any, a: Any, b: Any) -> Any:
    """An integer with a bit for each lane."""
    mask = builder.bitcast(builder.fcmp_ordered(">", a, b), ir.IntType(LANES))
    return builder.zext(mask, ir.IntType(64))


splat = _lanewise(lambda builder, x: x)
exp = _lanewise(_exp)
log = _lanewise(_log)
sqrt = _lanewise(_sqrt)
where_greater = _lanewise(_where_greater)
which_greater = _lanewise(_which_greater, types.int64)
total = _lanewise(_total, types.float64)


@intrinsic
def lowest_bit(typing: Any, bits: Any) -> Any:
    """The position of the lowest one in an integer that is not zero."""
    return types.intp(types.int64), lambda _, builder, __, values: builder.cttz(
        *values, cgutils.true_bit
    )


def _address(context: Any, builder: Any, signature: Any, values: Any, reach: int = 1) -> Any:
    """Under NUMBA_BOUNDSCHECK, the index and the ``reach`` values from it must be in the array."""
    kind, array = signature.args[0], values[0]
    data, shape, strides = (
        builder.extract_value(array, context.data_model_manager[kind].get_field_position(name))
        for name in ("data", "shape", "strides")
    )
    index = cgutils.unpack_tuple(builder, values[1])
    if config.BOUNDSCHECK and reach:
        ends = [*index, cgutils.intp_t(0)][: kind.ndim]
        ends[-1] = builder.add(ends[-1], cgutils.intp_t(reach - 1))
        for axis, position in (*enumerate(index), *enumerate(ends)):
            cgutils.do_boundscheck(context, builder, position, builder.extract_value(shape, axis))
    if kind.layout == "A":
        steps = (builder.mul(i, builder.extract_value(strides, n)) for n, i in enumerate(index))
        start = builder.bitcast(data, cgutils.voidptr_t)
        return builder.bitcast(builder.gep(start, [reduce(builder.add, steps)]), data.type)
    place = index[0]
    for axis in range(1, len(index)):
        place = builder.add(builder.mul(place, builder.extract_value(shape, axis)), index[axis])
    is_short = len(index) < kind.ndim
    return builder.gep(data, [builder.mul(place, place.type(LANES)) if is_short else place])


def _read(builder: Any, address: Any, count: int = LANES) -> Any:
    """So many values as a vector, of the array's own type."""
    kind = ir.VectorType(address.type.pointee, count)
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=_FORMAT.bits // 8)


def _write(builder: Any, address: Any, vector: Any) -> None:
    vector = _converted(builder, vector, address.type.pointee)
    builder.store(
        vector, builder.bitcast(address, vector.type.as_pointer()), align=_FORMAT.bits // 8
    )


def _add(builder: Any, address: Any, vector: Any) -> None:
    vector = _converted(builder, vector, address.type.pointee)
    _write(
        builder,
        address,
        builder.fadd(_read(builder, address, vector.type.count), vector, flags=_FUSE),
    )


def _index(index: Any) -> Any:
    return types.UniTuple(types.intp, len(index))


@intrinsic
def at(typing: Any, array: Any, index: Any) -> Any:
    """``array[index]`` without the test for negative indices."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values))

    return (array.dtype(array, _index(index)), lower) if len(index) == array.ndim else None


@intrinsic
def put(typing: Any, array: Any, index: Any, value: Any) -> Any:
    """``array[index] = value`` without the test for negative indices."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values))

    return (
        (types.void(array, _index(index), array.dtype), lower) if len(index) == array.ndim else None
    )


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """The LANES values from ``index``, which may leave out a last axis of length LANES."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = _address(context, builder, signature, values, LANES)
        return _converted(builder, _read(builder, address), _FLOAT)

    return _VECTOR(array, _index(index)), lower


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write LANES values, the inverse of `load`."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _write(builder, _address(context, builder, signature, values, LANES), values[2])

    return types.void(array, _index(index), _VECTOR), lower


@intrinsic
def add_to(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add to LANES values, in the array's own precision."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _add(builder, _address(context, builder, signature, values, LANES), values[2])

    return types.void(array, _index(index), _VECTOR), lower


@intrinsic
def load_halves(typing: Any, array: Any, first: Any, second: Any) -> Any:
    """Half a vector from each of two indices."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        halves = []
        for index in values[1:]:
            address = _address(context, builder, signature, (values[0], index), LANES // 2)
            halves.append(_read(builder, address, LANES // 2))
        return builder.shuffle_vector(*halves, _lane_order(range(LANES)))

    return _VECTOR(array, _index(first), _index(second)), lower


@intrinsic
def add_halves(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Add the total of each half of the vector to the two values from ``index``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, half = values[2], LANES // 2
        evens, odds = (
            builder.shuffle_vector(
                vector,
                vector,
                _lane_order(i + side for i in range(odd, half, 2) for side in (0, half)),
            )
            for odd in (0, 1)
        )
        pair = _folded(builder, builder.fadd(evens, odds, flags=_FUSE), 2)
        _add(builder, _address(context, builder, signature, values, 2), pair)

    return types.void(array, _index(index), _VECTOR), lower


@intrinsic
def gather(typing: Any, array: Any, index: Any) -> Any:
    """The LANES values down a column from ``index``."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector, first = _floats(0), builder.extract_value(values[1], 0)
        for lane in range(LANES):
            cell = builder.insert_value(values[1], builder.add(first, first.type(lane)), 0)
            value = builder.load(_address(context, builder, signature, (values[0], cell)))
            vector = builder.insert_element(vector, value, cgutils.int32_t(lane))
        return vector

    return _VECTOR(array, _index(index)), lower


@intrinsic
def prefetch(typing: Any, array: Any, index: Any) -> Any:
    """Start to bring ``array[index]`` into the cache. It need not exist."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(
            _address(context, builder, signature, values, 0), cgutils.voidptr_t
        )
        kind = ir.FunctionType(ir.VoidType(), [address.type, *[cgutils.int32_t] * 3])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [address, *map(cgutils.int32_t, (0, 2, 1))])  # Data, to read, in L2.

    return types.void(array, _index(index)), lower


@intrinsic
def zeros(typing: Any, shape: Any, like: Any) -> Any:
    """Zeros of FLOAT if ``like`` is 0.0, or integers if it is 0."""
    is_float = types.unliteral(like) == types.float64
    array_type, lower = _zeros(shape, ELEMENT if is_float else types.int64)
    return array_type(_index(shape), types.unliteral(like)), lower


@intrinsic
def zero_sums(typing: Any, shape: Any) -> Any:
    """Zeros of float64, in which sums are carried from tile to tile."""
    array_type, lower = _zeros(shape, types.float64)
    return array_type(_index(shape)), lower


def _zeros(shape: Any, dtype: Any) -> tuple[Any, Callable[..., Any]]:
    """Aligned to a cache line. ``np.zeros`` aligns to half a line, and is slow to compile."""
    array_type, itemsize = types.Array(dtype, len(shape), "C"), dtype.bitwidth // 8

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lengths = cgutils.unpack_tuple(builder, values[0])
        strides = [cgutils.intp_t(itemsize)]
        for length in reversed(lengths):
            strides.insert(0, builder.mul(strides[0], length))
        size = strides.pop(0)
        memory = context.nrt.meminfo_alloc_aligned(builder, size, 64)
        data = context.nrt.meminfo_data(builder, memory)
        cgutils.memset(builder, data, size, 0)
        array = context.make_array(array_type)(context, builder)
        populate_array(
            array, builder.bitcast(data, array.data.type), lengths, strides, itemsize, memory
        )
        return array._getvalue()

    return array_type, lower

#include "compiler/graph/dtype.h"

#include "support/base/numbers.h"

#include <float.h>
#include <math.h>

#define TRAITS(id, ...) {__VA_ARGS__},
const dtype_traits dtypes[DTYPE_COUNT] = {DTYPES(TRAITS)};
#undef TRAITS

dtype dtype_from_name(const char *name) {
    static const char *const short_names[DTYPE_COUNT] = {
        [DTYPE_I16] = "short",  [DTYPE_I32] = "int",      [DTYPE_I64] = "long",
        [DTYPE_F16] = "half",   [DTYPE_F32] = "float",    [DTYPE_F64] = "double",
        [DTYPE_C64] = "cfloat", [DTYPE_C128] = "cdouble",
    };
    for (dtype type = 0; type < DTYPE_COUNT; type++) {
        if (strcmp(name, dtypes[type].name) == 0) return type;
        if (short_names[type] && strcmp(name, short_names[type]) == 0) return type;
    }
    return DTYPE_UNKNOWN;
}

dtype dtype_from_dlpack(DLDataType type) {
    for (dtype known = 0; known < DTYPE_COUNT && type.lanes == 1; known++)
        if (dtypes[known].dlpack_code == type.code && 8 * dtypes[known].size == type.bits)
            return known;
    return DTYPE_UNKNOWN;
}

dtype dtype_from_scalar_type(int64_t scalar_type) {
    for (dtype type = 0; type < DTYPE_COUNT; type++)
        if (dtypes[type].scalar_type == scalar_type) return type;
    return DTYPE_UNKNOWN;
}

DLDataType dtype_to_dlpack(dtype type) {
    return (DLDataType){dtypes[type].dlpack_code, 8 * dtypes[type].size, 1};
}

// The table is in order of promotion, but for three pairs where neither type holds the other.
dtype dtype_promote(dtype a, dtype b) {
    const dtype low = a < b ? a : b, high = a < b ? b : a;
    if (low == DTYPE_U8 && high == DTYPE_I8) return DTYPE_I16;
    if (low == DTYPE_F16 && high == DTYPE_BF16) return DTYPE_F32;
    if (low == DTYPE_F64 && high == DTYPE_C64) return DTYPE_C128;
    return high;
}

dtype dtype_real_part(dtype type) {
    return type == DTYPE_C64 ? DTYPE_F32 : type == DTYPE_C128 ? DTYPE_F64 : type;
}

dtype dtype_complex_of(dtype type) {
    return dtype_promote(type, DTYPE_C64);
}

dtype dtype_default(wick_scalar_kind kind) {
    static const dtype defaults[] = {DTYPE_BOOL, DTYPE_I64, DTYPE_F32, DTYPE_C64};
    return defaults[kind];
}

double dtype_largest(dtype type) {
    static const double largest[DTYPE_COUNT] = {
        [DTYPE_BOOL] = 1,        [DTYPE_U8] = UINT8_MAX,    [DTYPE_I8] = INT8_MAX,
        [DTYPE_I16] = INT16_MAX, [DTYPE_I32] = INT32_MAX,   [DTYPE_I64] = 0x1p63,
        [DTYPE_F16] = 65504,     [DTYPE_BF16] = 0x1.fep127, [DTYPE_F32] = FLT_MAX,
        [DTYPE_F64] = DBL_MAX};
    return largest[dtype_real_part(type)];
}

// Both half types are a sign, an exponent and this many bits of fraction.
static int fraction_bits(dtype type) {
    return type == DTYPE_F16 ? 10 : 7;
}

static double half_value(dtype type, uint16_t bits) {
    const int width = fraction_bits(type), top = 0x7fff >> width, bias = top / 2;
    const int exponent = (bits & 0x7fff) >> width, fraction = bits & ((1 << width) - 1);
    double magnitude = fraction ? NAN : INFINITY;
    if (exponent == 0) magnitude = ldexp(fraction, 1 - bias - width);
    if (exponent > 0 && exponent < top)
        magnitude = ldexp(fraction + (1 << width), exponent - bias - width);
    return bits & 0x8000 ? -magnitude : magnitude;
}

static uint16_t half_bits(dtype type, double value) {
    const int width = fraction_bits(type), top = 0x7fff >> width, bias = top / 2;
    const int sign = signbit(value) ? 0x8000 : 0, infinity = top << width;
    if (isnan(value)) return infinity | 1 << (width - 1);
    if (isinf(value)) return sign | infinity;
    const int64_t exponent = value == 0 ? 1 - bias : max_i64(ilogb(value), 1 - bias);
    // The leading bit, and any carry from rounding, add themselves to the exponent.
    const int64_t significand = llrint(ldexp(fabs(value), width - (int)exponent));
    return sign | min_i64(((exponent + bias - 1) << width) + significand, infinity);
}

#define PLAIN_DTYPES(X)                                                                            \
    X(U8, uint8_t) X(I8, int8_t) X(I16, int16_t) X(I32, int32_t) X(I64, int64_t) X(F32, float)

double dtype_read(dtype type, const void *element) {
#define READ(id, c_type)                                                                           \
    case DTYPE_##id: return (double)*(const c_type *)element;
    switch (dtype_real_part(type)) {
        PLAIN_DTYPES(READ)
    case DTYPE_BOOL: return *(const uint8_t *)element != 0;
    case DTYPE_F16:
    case DTYPE_BF16: return half_value(type, *(const uint16_t *)element);
    default: return *(const double *)element;
    }
#undef READ
}

void dtype_write(dtype type, void *element, double value) {
    memset(element, 0, dtypes[type].size);
#define WRITE(id, c_type)                                                                          \
    case DTYPE_##id: *(c_type *)element = (c_type)value; break;
    switch (dtype_real_part(type)) {
        PLAIN_DTYPES(WRITE)
    case DTYPE_BOOL: *(uint8_t *)element = value != 0; break;
    case DTYPE_F16:
    case DTYPE_BF16: *(uint16_t *)element = half_bits(type, value); break;
    default: *(double *)element = value;
    }
#undef WRITE
}

#include "compiler/graph/dtype.h"

#include "support/base/numbers.h"

#include <float.h>
#include <math.h>

#define TRAITS(id, ...) {__VA_ARGS__},
const dtype_traits dtypes[] = {DTYPES(TRAITS){.real_part = DTYPE_UNKNOWN}};
#undef TRAITS

dtype dtype_from_name(const char *name) {
    for (dtype type = 0; type < DTYPE_COUNT; type++) {
        if (strcmp(name, dtypes[type].name) == 0) return type;
        if (dtypes[type].short_name && strcmp(name, dtypes[type].short_name) == 0) return type;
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

// The later row wins, unless it cannot hold the earlier. Two types of one kind and size, such as
// uint8 and int8, need twice that size. So does a float that becomes one part of a complex number.
dtype dtype_promote(dtype a, dtype b) {
    const dtype_traits *low = &dtypes[a < b ? a : b];
    dtype high = a < b ? b : a;
    const bool is_same_kind = a != b && low->kind == dtypes[high].kind;
    const bool becomes_part = low->kind == WICK_FLOAT && dtypes[high].kind == WICK_COMPLEX;
    while ((is_same_kind || becomes_part) && dtypes[high].size < 2 * low->size) high++;
    return high;
}

dtype dtype_complex_of(dtype type) {
    return dtype_promote(type, DTYPE_C64);
}

dtype dtype_default(wick_scalar_kind kind) {
    static const dtype defaults[] = {DTYPE_BOOL, DTYPE_I64, DTYPE_F32, DTYPE_C64};
    return defaults[kind];
}

dtype dtype_widest(wick_scalar_kind kind) {
    static const dtype widest[] = {DTYPE_BOOL, DTYPE_I64, DTYPE_F64, DTYPE_C128};
    return widest[kind];
}

// ---- Floats that C has no type for. The codes past the largest are infinity, if the fraction is
// zero, and otherwise NaN. ----

static int sign_bit(const dtype_traits *type) {
    return 1 << (8 * type->size - 1);
}

static int exponent_bias(const dtype_traits *type) {
    return (sign_bit(type) >> type->fraction_bits) / 2 - 1;
}

static double decode_float(const dtype_traits *type, int code) {
    const int width = type->fraction_bits, leading_bit = 1 << width;
    const int exponent = (code & ~sign_bit(type)) >> width, fraction = code & (leading_bit - 1);
    const int scale = -exponent_bias(type) - width;
    double magnitude =
        exponent ? ldexp(leading_bit + fraction, exponent + scale) : ldexp(fraction, 1 + scale);
    if (magnitude > type->largest) magnitude = fraction ? NAN : INFINITY;
    return code & sign_bit(type) ? -magnitude : magnitude;
}

static int64_t encode_magnitude(const dtype_traits *type, double magnitude) {
    const int width = type->fraction_bits, bias = exponent_bias(type);
    const int64_t exponent = magnitude == 0 ? 1 - bias : max_i64(ilogb(magnitude), 1 - bias);
    // The leading bit, and any carry from rounding, add themselves to the exponent.
    return ((exponent + bias - 1) << width) + llrint(ldexp(magnitude, width - (int)exponent));
}

static int64_t encode_float(const dtype_traits *type, double value) {
    const int64_t overflow = encode_magnitude(type, type->largest) + 1;
    const int sign = signbit(value) ? sign_bit(type) : 0;
    // These are the NaNs that PyTorch's casts give.
    if (isnan(value) && type->size == 1) return sign | (sign_bit(type) - 1);
    if (isnan(value)) return overflow | 1 << (type->fraction_bits - 1);
    const int64_t code = isinf(value) ? overflow : encode_magnitude(type, fabs(value));
    return sign | min_i64(code, overflow);
}

// ---- Elements. An integer's low bytes come first, on every machine that wick runs on. ----

double dtype_read(dtype type, const void *element) {
    const dtype part = dtype_real_part(type);
    if (part == DTYPE_F32) return *(const float *)element;
    if (part == DTYPE_F64) return *(const double *)element;
    const dtype_traits *traits = &dtypes[type];
    const bool is_negative =
        traits->dlpack_code == kDLInt && ((const int8_t *)element)[traits->size - 1] < 0;
    int64_t bits = is_negative ? -1 : 0;
    memcpy(&bits, element, traits->size);
    if (traits->kind == WICK_FLOAT) return decode_float(traits, (int)bits);
    return traits->kind == WICK_BOOL ? bits != 0 : (double)bits;
}

void dtype_write(dtype type, void *element, double value) {
    const dtype_traits *traits = &dtypes[type];
    memset(element, 0, traits->size);
    if (traits->real_part == DTYPE_F32) {
        *(float *)element = (float)value;
    } else if (traits->real_part == DTYPE_F64) {
        *(double *)element = value;
    } else {
        const int64_t bits = traits->kind == WICK_FLOAT ? encode_float(traits, value)
                             : traits->kind == WICK_INT ? (int64_t)value
                                                        : value != 0;
        memcpy(element, &bits, traits->size);
    }
}

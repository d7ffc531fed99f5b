#include "compiler/fuse/primitive.h"

#include "support/base/numbers.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    int arity;
} primitives[PRIM_COUNT] = {
#define PRIMITIVE(name, arity, ...) {#name, arity},
#define LIBM(name, arity) {#name, arity},
#include "compiler/fuse/primitives.def"
};

const char *type_name(compute_type type) {
    static const char *const names[TYPE_COUNT] = {"i32", "i64", "f32", "f64"};
    return names[type];
}

compute_type type_of_dtype(dtype storage) {
    const dtype real = dtype_real_part(storage);
    if (dtypes[real].kind == WICK_FLOAT) return real == DTYPE_F64 ? TYPE_F64 : TYPE_F32;
    return real == DTYPE_I64 ? TYPE_I64 : TYPE_I32;
}

dtype dtype_of_type(compute_type type) {
    static const dtype storage[TYPE_COUNT] = {DTYPE_I32, DTYPE_I64, DTYPE_F32, DTYPE_F64};
    return storage[type];
}

const char *primitive_name(primitive op) {
    return primitives[op].name;
}

int primitive_arity(primitive op) {
    return primitives[op].arity;
}

primitive primitive_find(const char *name, size_t length) {
    primitive op = 0;
    for (; op < PRIM_COUNT; op++) {
        const char *known = primitives[op].name;
        if (known[0] == name[0] && strncmp(known, name, length) == 0 && !known[length]) break;
    }
    return op;
}

static const float_format formats[] = {
    {DTYPE_E4M3, PRIM_round_e4m3, PRIM_bits_e4m3, PRIM_decode_e4m3, PRIM_COUNT},
    {DTYPE_E5M2, PRIM_round_e5m2, PRIM_bits_e5m2, PRIM_decode_e5m2, PRIM_COUNT},
    {DTYPE_F16, PRIM_round_f16, PRIM_bits_f16, PRIM_decode_f16, PRIM_dither_f16},
    {DTYPE_BF16, PRIM_round_bf16, PRIM_bits_bf16, PRIM_decode_bf16, PRIM_dither_bf16},
    {DTYPE_F32, PRIM_round_f32, PRIM_bits_f32, PRIM_decode_f32, PRIM_COUNT},
    {DTYPE_F64, PRIM_COUNT, PRIM_bits_f64, PRIM_decode_f64, PRIM_COUNT},
};

const float_format *format_of_dtype(dtype type) {
    for (const float_format *each = formats; each < formats + COUNT_OF(formats); each++)
        if (each->dtype == type) return each;
    return NULL;
}

const float_format *format_of_primitive(primitive op) {
    for (const float_format *each = formats; each < formats + COUNT_OF(formats); each++)
        if (each->round == op || each->bits == op || each->decode == op || each->dither == op)
            return each;
    return NULL;
}

compute_type primitive_result_type(primitive op, compute_type type) {
    const float_format *format = format_of_primitive(op);
    if (format && op == format->bits) return format->dtype == DTYPE_F64 ? TYPE_I64 : TYPE_I32;
    if (format && (op == format->decode || op == format->dither))
        return type_of_dtype(format->dtype);
    switch (op) {
    case PRIM_eq:
    case PRIM_ne:
    case PRIM_lt:
    case PRIM_le:
    case PRIM_to_i32: return TYPE_I32;
    case PRIM_to_i64: return TYPE_I64;
    case PRIM_to_f32: return TYPE_F32;
    case PRIM_to_f64: return TYPE_F64;
    default: return type;
    }
}

static int64_t wrapping_add(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

static int64_t wrapping_sub(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

static int64_t wrapping_mul(int64_t a, int64_t b) {
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    int64_t result = 1;
    for (; exponent; exponent >>= 1) {
        if (exponent & 1) result = wrapping_mul(result, base);
        base = wrapping_mul(base, base);
    }
    return result;
}

typedef union element {
    int64_t bits;
    float f32;
    double f64;
} element;

static int64_t bits_in(dtype type, double value) {
    element made = {0};
    dtype_write(type, &made, type == DTYPE_F64 ? value : (float)value);
    return type == DTYPE_F32 ? (int32_t)made.bits : made.bits;
}

static double decoded(dtype type, int64_t bits) {
    return dtype_read(type, &(element){.bits = bits});
}

static double nearest_in(dtype type, double value) {
    return decoded(type, bits_in(type, value));
}

static double dithered(dtype type, int64_t bits, int64_t noise) {
    const double value = decoded(DTYPE_F32, bits);
    if (!isfinite(value) || value == 0) return value;
    const int kept = dtypes[type].fraction_bits, dropped = dtypes[DTYPE_F32].fraction_bits - kept;
    const int spacing = (int)max_i64(ilogb(value), type == DTYPE_F16 ? -14 : -126) - kept;
    const int64_t fine = llrint(ldexp(fabs(value), dropped - spacing));
    const int64_t steps = (fine + ((uint32_t)noise >> (32 - dropped))) >> dropped;
    return nearest_in(type, copysign(ldexp((double)steps, spacing), value));
}

// The C library's lgamma writes a global.
static double reentrant_lgamma(double value) {
    int sign;
    return lgamma_r(value, &sign);
}
#define lgamma(value) reentrant_lgamma(value)

// NOLINTBEGIN(bugprone-branch-clone): the table gives several primitives the same expression.
static double evaluate_floats(primitive op, double a, double b, double c) {
    switch (op) {
#define PRIMITIVE(name, arity, types, on_floats, on_integers)                                      \
    case PRIM_##name:                                                                              \
        return on_floats;
#define LIBM(name, arity) PRIMITIVE(name, arity, FLOATS, CALL_##arity(name), 0)
#define CALL_1(name) name(a)
#define CALL_2(name) name(a, b)
#include "compiler/fuse/primitives.def"
    default: return 0;
    }
}

static inline __attribute__((always_inline)) int64_t evaluate_integers(primitive op, int64_t a,
                                                                       int64_t b, int64_t c) {
    switch (op) {
#define PRIMITIVE(name, arity, types, on_floats, on_integers)                                      \
    case PRIM_##name:                                                                              \
        return on_integers;
#define LIBM(name, arity)
#include "compiler/fuse/primitives.def"
    default: return 0;
    }
}
// NOLINTEND(bugprone-branch-clone)

host_value primitive_evaluate(primitive op, compute_type type, const host_value *operands) {
    if (op == PRIM_select) return operands[operands[0].integer ? 1 : 2];
    // The two functions above would take an integer through a double, and a float through an
    // integer.
    const float_format *format = format_of_primitive(op);
    if (format && op == format->bits)
        return (host_value){.integer = bits_in(format->dtype, operands[0].real)};
    if (format && op == format->decode)
        return (host_value){.real = decoded(format->dtype, operands[0].integer)};
    if (format && op == format->dither)
        return (host_value){.real =
                                dithered(format->dtype, operands[0].integer, operands[1].integer)};
    const int arity = primitive_arity(op);
    const host_value a = operands[0], b = operands[arity > 1], c = operands[arity - 1];
    const compute_type result_type = primitive_result_type(op, type);
    int64_t integer;
    if (type_is_float(type)) {
        const double real = evaluate_floats(op, a.real, b.real, c.real);
        if (type_is_float(result_type)) return (host_value){.real = real};
        integer = fabs(real) < 0x1p63 ? (int64_t)real : INT64_MIN;
    } else {
        integer = evaluate_integers(op, a.integer, b.integer, c.integer);
        if (type_is_float(result_type)) return (host_value){.real = (double)integer};
    }
    return (host_value){.integer = result_type == TYPE_I32 ? (int32_t)integer : integer};
}

// For primitives from i64 to i64. Each has a loop of its own, so that no element pays for the
// choice.
static void evaluate_many_words(primitive op, host_column first, host_column second, size_t count,
                                host_value *out) {
    switch (op) {
#define PRIMITIVE(name, ...)                                                                       \
    case PRIM_##name:                                                                              \
        for (size_t at = 0; at < count; at++)                                                      \
            out[at].integer =                                                                      \
                evaluate_integers(PRIM_##name, first.values[at * first.stride].integer,            \
                                  second.values[at * second.stride].integer, 0);                   \
        return;
#define LIBM(name, arity)
#include "compiler/fuse/primitives.def"
    default: return;
    }
}

void primitive_evaluate_many(primitive op, compute_type type, const host_column *operands,
                             size_t count, host_value *out) {
    const int arity = primitive_arity(op);
    if (type == TYPE_I64 && arity == 2 && primitive_result_type(op, type) == TYPE_I64)
        return evaluate_many_words(op, operands[0], operands[1], count, out);
    for (size_t at = 0; at < count; at++) {
        host_value own[3] = {0};
        for (int i = 0; i < arity; i++) own[i] = operands[i].values[at * operands[i].stride];
        out[at] = primitive_evaluate(op, type, own);
    }
}

uint64_t host_value_bits(host_value value, compute_type type) {
    if (type != TYPE_F32)
        return type == TYPE_I32 ? (uint32_t)value.integer : (uint64_t)value.integer;
    const float narrow = (float)value.real;
    uint32_t bits;
    memcpy(&bits, &narrow, sizeof bits);
    return bits;
}

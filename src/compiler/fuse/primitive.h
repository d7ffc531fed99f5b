// The compute types and the primitives (primitives.def), and their meaning on the host.
#pragma once

#include "compiler/graph/dtype.h"

typedef enum compute_type { TYPE_I32, TYPE_I64, TYPE_F32, TYPE_F64, TYPE_COUNT } compute_type;

typedef enum primitive {
#define PRIMITIVE(name, ...) PRIM_##name,
#define LIBM(name, ...) PRIM_##name,
#include "compiler/fuse/primitives.def"
    PRIM_COUNT,
} primitive;

// A scalar on the host: a double for both float types, and an int64_t for both integer ones.
typedef union host_value {
    double real;
    int64_t integer;
} host_value;

static inline bool type_is_float(compute_type type) {
    return type == TYPE_F32 || type == TYPE_F64;
}

static inline int type_size(compute_type type) {
    return type == TYPE_I64 || type == TYPE_F64 ? 8 : 4;
}

// What partial results of reductions are kept in.
static inline compute_type type_widened(compute_type type) {
    return type_is_float(type) ? TYPE_F64 : TYPE_I64;
}

const char *type_name(compute_type type);
compute_type type_of_dtype(dtype storage);
dtype dtype_of_type(compute_type type);

const char *primitive_name(primitive op);
int primitive_arity(primitive op);
primitive primitive_find(const char *name, size_t length); // PRIM_COUNT if there is none.

// The primitives that go with a float dtype. Those that it lacks are PRIM_COUNT.
typedef struct float_format {
    dtype dtype;
    primitive round, bits, decode, dither;
} float_format;

// These give NULL for a dtype that is no real float, and for a primitive that is none of these.
const float_format *format_of_dtype(dtype type);
const float_format *format_of_primitive(primitive op);

// Here and below, `type` is that of the last operand.
compute_type primitive_result_type(primitive op, compute_type type);
host_value primitive_evaluate(primitive op, compute_type type, const host_value *operands);

// An operand at many places. A stride of 0 repeats one value.
typedef struct host_column {
    const host_value *values;
    size_t stride;
} host_column;

void primitive_evaluate_many(primitive op, compute_type type, const host_column *operands,
                             size_t count, host_value *out);

// The bits that a kernel reads as a value of `type`.
uint64_t host_value_bits(host_value value, compute_type type);

// The real part of a scalar argument, or for `part` 1 its imaginary part.
static inline host_value scalar_part(const wick_scalar *scalar, int part) {
    if (scalar->kind == WICK_BOOL) return (host_value){.integer = scalar->integer != 0};
    if (scalar->kind == WICK_INT) return (host_value){.integer = scalar->integer};
    return (host_value){.real = part ? scalar->imaginary : scalar->real};
}

// The element types, and how PyTorch promotes them.
#pragma once

#include <wick/wick.h>

// Each row is an id, then the fields of dtype_traits. They are in order of kind, then of size,
// which promotion relies on.
// clang-format off
#define DTYPES(X) \
    X(BOOL, "bool",          NULL,      "bool",     1,  WICK_BOOL,    DTYPE_BOOL, 0,  1,          kDLBool,          11, "Bool",          "BOOL",    "b1") \
    X(U8,   "uint8",         NULL,      "byte",     1,  WICK_INT,     DTYPE_U8,   0,  UINT8_MAX,  kDLUInt,          0,  "Byte",          "U8",      "u1") \
    X(I8,   "int8",          NULL,      "char",     1,  WICK_INT,     DTYPE_I8,   0,  INT8_MAX,   kDLInt,           1,  "Char",          "I8",      "i1") \
    X(I16,  "int16",         "short",   "short",    2,  WICK_INT,     DTYPE_I16,  0,  INT16_MAX,  kDLInt,           2,  "Short",         "I16",     "i2") \
    X(I32,  "int32",         "int",     "int",      4,  WICK_INT,     DTYPE_I32,  0,  INT32_MAX,  kDLInt,           3,  "Int",           "I32",     "i4") \
    X(I64,  "int64",         "long",    "long",     8,  WICK_INT,     DTYPE_I64,  0,  0x1p63,     kDLInt,           4,  "Long",          "I64",     "i8") \
    X(E4M3, "float8_e4m3fn", NULL,      NULL,       1,  WICK_FLOAT,   DTYPE_E4M3, 3,  448,        kDLFloat8_e4m3fn, 24, "Float8_e4m3fn", "F8_E4M3", NULL) \
    X(E5M2, "float8_e5m2",   NULL,      NULL,       1,  WICK_FLOAT,   DTYPE_E5M2, 2,  57344,      kDLFloat8_e5m2,   23, "Float8_e5m2",   "F8_E5M2", NULL) \
    X(F16,  "float16",       "half",    "half",     2,  WICK_FLOAT,   DTYPE_F16,  10, 65504,      kDLFloat,         5,  "Half",          "F16",     "f2") \
    X(BF16, "bfloat16",      NULL,      "bfloat16", 2,  WICK_FLOAT,   DTYPE_BF16, 7,  0x1.fep127, kDLBfloat,        15, "BFloat16",      "BF16",    NULL) \
    X(F32,  "float32",       "float",   "float",    4,  WICK_FLOAT,   DTYPE_F32,  23, FLT_MAX,    kDLFloat,         6,  "Float",         "F32",     "f4") \
    X(F64,  "float64",       "double",  "double",   8,  WICK_FLOAT,   DTYPE_F64,  52, DBL_MAX,    kDLFloat,         7,  "Double",        "F64",     "f8") \
    X(C64,  "complex64",     "cfloat",  "cfloat",   8,  WICK_COMPLEX, DTYPE_F32,  23, FLT_MAX,    kDLComplex,       9,  "ComplexFloat",  "C64",     "c8") \
    X(C128, "complex128",    "cdouble", "cdouble",  16, WICK_COMPLEX, DTYPE_F64,  52, DBL_MAX,    kDLComplex,       10, "ComplexDouble", NULL,      "c16")
// clang-format on

typedef enum dtype {
#define ENUMERATOR(id, ...) DTYPE_##id,
    DTYPES(ENUMERATOR)
#undef ENUMERATOR
        DTYPE_COUNT,
    DTYPE_UNKNOWN = DTYPE_COUNT,
} dtype;

typedef struct dtype_traits {
    const char *name;
    const char *short_name; // As in torch.half, or NULL.
    const char *method;     // That casts a tensor to it, as in x.half(), or NULL.
    int size;               // In bytes.
    wick_scalar_kind kind;
    dtype real_part;   // The type itself, unless it is complex. The next two are of this part.
    int fraction_bits; // A float's other bits are its sign and its exponent.
    double largest;    // Of its finite values.
    DLDataTypeCode dlpack_code;
    int scalar_type; // Its number in PyTorch's ScalarType.
    const char *torchscript;
    const char *safetensors, *npy; // NULL if that format lacks the type.
} dtype_traits;

extern const dtype_traits dtypes[DTYPE_COUNT + 1]; // DTYPE_UNKNOWN has an empty row.

// The lookups give DTYPE_UNKNOWN if there is no such type.
dtype dtype_from_name(const char *name); // Also PyTorch's short names, such as "half" and "long".
dtype dtype_from_dlpack(DLDataType type);
dtype dtype_from_scalar_type(int64_t scalar_type);
DLDataType dtype_to_dlpack(dtype type);

// torch.promote_types. That refuses to mix a float8, where this gives a dtype that holds both.
dtype dtype_promote(dtype a, dtype b);
dtype dtype_complex_of(dtype type);
dtype dtype_default(wick_scalar_kind kind); // What a Python number becomes as a tensor.
dtype dtype_widest(wick_scalar_kind kind);  // What Python computes such a number in.

static inline dtype dtype_real_part(dtype type) {
    return dtypes[type].real_part;
}

static inline bool dtype_is_half(dtype type) {
    return dtypes[type].kind == WICK_FLOAT && dtypes[type].size == 2;
}

static inline bool dtype_is_float8(dtype type) {
    return dtypes[type].kind == WICK_FLOAT && dtypes[type].size == 1;
}

// A half or a float8, which kernels hold as a float32.
static inline bool dtype_is_narrow_float(dtype type) {
    return dtypes[type].kind == WICK_FLOAT && dtypes[type].size < 4;
}

// One element, for the host. Writing rounds to nearest, and a complex element gives its real part.
double dtype_read(dtype type, const void *element);
void dtype_write(dtype type, void *element, double value);

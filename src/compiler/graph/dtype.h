// The element types, and how PyTorch promotes them.
#pragma once

#include <wick/wick.h>

// id, name, bytes, kind, DLPack code, PyTorch's ScalarType, TorchScript name, safetensors, npy
#define DTYPES(X)                                                                                  \
    X(BOOL, "bool", 1, WICK_BOOL, kDLBool, 11, "Bool", "BOOL", "b1")                               \
    X(U8, "uint8", 1, WICK_INT, kDLUInt, 0, "Byte", "U8", "u1")                                    \
    X(I8, "int8", 1, WICK_INT, kDLInt, 1, "Char", "I8", "i1")                                      \
    X(I16, "int16", 2, WICK_INT, kDLInt, 2, "Short", "I16", "i2")                                  \
    X(I32, "int32", 4, WICK_INT, kDLInt, 3, "Int", "I32", "i4")                                    \
    X(I64, "int64", 8, WICK_INT, kDLInt, 4, "Long", "I64", "i8")                                   \
    X(F16, "float16", 2, WICK_FLOAT, kDLFloat, 5, "Half", "F16", "f2")                             \
    X(BF16, "bfloat16", 2, WICK_FLOAT, kDLBfloat, 15, "BFloat16", "BF16", NULL)                    \
    X(F32, "float32", 4, WICK_FLOAT, kDLFloat, 6, "Float", "F32", "f4")                            \
    X(F64, "float64", 8, WICK_FLOAT, kDLFloat, 7, "Double", "F64", "f8")                           \
    X(C64, "complex64", 8, WICK_COMPLEX, kDLComplex, 9, "ComplexFloat", "C64", "c8")               \
    X(C128, "complex128", 16, WICK_COMPLEX, kDLComplex, 10, "ComplexDouble", NULL, "c16")

typedef enum dtype {
#define ENUMERATOR(id, ...) DTYPE_##id,
    DTYPES(ENUMERATOR)
#undef ENUMERATOR
        DTYPE_COUNT,
    DTYPE_UNKNOWN = DTYPE_COUNT,
} dtype;

typedef struct dtype_traits {
    const char *name;
    int size;
    wick_scalar_kind kind;
    DLDataTypeCode dlpack_code;
    int scalar_type;
    const char *torchscript;
    const char *safetensors; // NULL if that format lacks the type.
    const char *npy;         // Likewise.
} dtype_traits;

extern const dtype_traits dtypes[DTYPE_COUNT];

// The lookups give DTYPE_UNKNOWN if there is no such type.
dtype dtype_from_name(const char *name); // Also PyTorch's short names, such as "half" and "long".
dtype dtype_from_dlpack(DLDataType type);
dtype dtype_from_scalar_type(int64_t scalar_type);
DLDataType dtype_to_dlpack(dtype type);

dtype dtype_promote(dtype a, dtype b); // torch.promote_types
dtype dtype_real_part(dtype type);     // The type itself, unless it is complex.
dtype dtype_complex_of(dtype type);
dtype dtype_default(wick_scalar_kind kind); // What a Python number becomes as a tensor.
double dtype_largest(dtype type); // The largest finite value, or that of a complex one's parts.

static inline bool dtype_is_half(dtype type) {
    return type == DTYPE_F16 || type == DTYPE_BF16;
}

// One element, for the host. Writing rounds to nearest, and a complex element gives its real part.
double dtype_read(dtype type, const void *element);
void dtype_write(dtype type, void *element, double value);

// Every row of primitives.def, in every probe: the row's meaning, and the same bits everywhere.
#include "probes.h"

#include <float.h>
#include <string.h>
#include <tgmath.h>

enum { SPECIALS = 48, PAIRS = SPECIALS * SPECIALS, COUNT = PAIRS + 8192 };

typedef union lanes {
    int32_t i32[COUNT];
    float f32[COUNT];
    int64_t i64[COUNT];
    double f64[COUNT];
} lanes;

// ---- The meanings ----

#define wrapping_add(a, b) ((int64_t)((uint64_t)(a) + (uint64_t)(b)))
#define wrapping_sub(a, b) ((int64_t)((uint64_t)(a) - (uint64_t)(b)))
#define wrapping_mul(a, b) ((int64_t)((uint64_t)(a) * (uint64_t)(b)))
#define nearest_in(type, a) decoded(type, bits_in(type, a))

// The floats that C has no type for come first.
enum { DTYPE_E4M3, DTYPE_E5M2, DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F64 };

static const struct format {
    int fraction, bias, sign;
    int overflow; // The code after the largest value's.
} formats[] = {
    {3, 7, 0x80, 0x7f}, {2, 15, 0x80, 0x7c}, {10, 15, 0x8000, 0x7c00}, {7, 127, 0x8000, 0x7f80}};

typedef union element {
    int64_t i64;
    int32_t i32;
    float f32;
    double f64;
} element;

static int64_t bits_in(int type, double value) {
    if (type == DTYPE_F64) return (element){.f64 = value}.i64;
    if (type == DTYPE_F32) return (element){.f32 = (float)value}.i32;
    const struct format *own = &formats[type];
    const double size = fabs((float)value);
    const int sign = signbit(value) ? own->sign : 0;
    if (!isfinite(size)) return sign | (isnan(size) ? own->sign - 1 : own->overflow);
    const int exponent = size < ldexp(1.0, 1 - own->bias) ? 1 - own->bias : ilogb(size);
    const int code = ((exponent + own->bias - 1) << own->fraction) +
                     (int)rint(ldexp(size, own->fraction - exponent));
    return sign | (code < own->overflow ? code : own->overflow);
}

static double decoded(int type, int64_t bits) {
    if (type == DTYPE_F64) return (element){.i64 = bits}.f64;
    if (type == DTYPE_F32) return (element){.i32 = (int32_t)bits}.f32;
    const struct format *own = &formats[type];
    const int code = (int)(bits & (own->sign - 1)), exponent = code >> own->fraction;
    const int steps = code - ((exponent ? exponent - 1 : 0) << own->fraction);
    const double size = code < own->overflow
                            ? ldexp(steps, (exponent ? exponent : 1) - own->bias - own->fraction)
                        : code % (1 << own->fraction) ? NAN
                                                      : INFINITY;
    return bits & own->sign ? -size : size;
}

// It walks up from the half below, where the kernels work on bits.
static double dithered(int type, int64_t bits, int64_t noise) {
    const double value = decoded(DTYPE_F32, bits), size = fabs(value);
    const int dropped = 23 - formats[type].fraction;
    int64_t below = bits_in(type, size);
    if (!isfinite(value) || size >= ldexp(2.0, formats[type].bias)) return nearest_in(type, value);
    if (decoded(type, below) > size) below--;
    const double low = decoded(type, below);
    const double high = fmin(decoded(type, below + 1), ldexp(2.0, formats[type].bias));
    const double share = rint(ldexp((size - low) / (high - low), dropped));
    const bool goes_up = share + ((uint32_t)noise >> (32 - dropped)) >= 1 << dropped;
    return copysign(decoded(type, below + goes_up), value);
}

static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 ? 1 : base != -1 ? 0 : exponent % 2 ? -1 : 1;
    if (exponent == 0) return 1;
    const int64_t root = integer_power(base, exponent / 2);
    return wrapping_mul(wrapping_mul(root, root), exponent % 2 ? base : 1);
}

typedef number meaning(number a, number b, number c);

// Through tgmath.h, an expression computes in the type of its operands.
#define DEFINE_MEANING(name, type, expression)                                                     \
    static number name(number first, number second, number third) {                                \
        const type a = (type)first, b = (type)second, c = (type)third;                             \
        (void)a, (void)b, (void)c;                                                                 \
        return expression;                                                                         \
    }
#define PRIMITIVE(name, operands, types, on_floats, on_integers)                                   \
    DEFINE_MEANING(float_##name, float, on_floats)                                                 \
    DEFINE_MEANING(double_##name, double, on_floats)                                               \
    DEFINE_MEANING(integer_##name, int64_t, on_integers)
#define OPERANDS_1 (a)
#define OPERANDS_2 (a, b)
#define CALL(function, operands) function operands
#define LIBM(name, operands)                                                                       \
    DEFINE_MEANING(float_##name, float, CALL(name##f, OPERANDS_##operands))                        \
    DEFINE_MEANING(double_##name, double, CALL(name, OPERANDS_##operands))                         \
    DEFINE_MEANING(exact_##name, number, CALL(name##l, OPERANDS_##operands))
#include "compiler/fuse/primitives.def"

typedef enum type_class { FLOATS = 1, INTEGERS = 2, ANY = FLOATS | INTEGERS } type_class;

static const struct row {
    const char *name;
    type_class types;
    meaning *on_float, *on_double, *on_integers, *exact;
} rows[] = {
#define PRIMITIVE(name, operands, types, ...)                                                      \
    {#name, types, float_##name, double_##name, integer_##name, NULL},
#define LIBM(name, operands) {#name, FLOATS, float_##name, double_##name, NULL, exact_##name},
#include "compiler/fuse/primitives.def"
};

// ---- The operands ----

static const double special_floats[SPECIALS / 2] = {
    0,     0.5,    1,       1.5,     2,        2.5,      3,        20,
    88.72, 103.9,  709.7,   745,     65519.99, 65520,    0x1p31,   0x1p63,
    1e-40, 1e-310, 0x1p-25, FLT_MAX, DBL_MAX,  0x1.01p0, INFINITY, NAN,
};

static const int64_t special_integers[SPECIALS / 2] = {
    0,
    1,
    2,
    3,
    5,
    7,
    8,
    30,
    31,
    32,
    33,
    62,
    63,
    64,
    65,
    127,
    256,
    32768,
    0x1000001,
    INT32_MAX,
    (int64_t)1 << 32,
    ((int64_t)1 << 53) + 1,
    0x4000004000000001,
    INT64_MAX,
};

static void set_special(lanes *out, lane_type type, int at, int which) {
    const bool negative = which % 2;
    if (is_float(type))
        set_lane(out, type, at, negative ? -special_floats[which / 2] : special_floats[which / 2]);
    else
        set_lane(out, type, at,
                 negative ? ~special_integers[which / 2] : special_integers[which / 2]);
}

// Any bits at all, or a value of an everyday size.
static void set_random(lanes *out, lane_type type, int at, uint64_t *seed) {
    const uint64_t bits = next_random(seed);
    if (at % 3 == 0)
        memcpy((char *)out + at * size_of_type(type), &bits, size_of_type(type));
    else
        set_lane(out, type, at, ldexpl((int64_t)bits, (int)(next_random(seed) % 16) - 68));
}

static void make_operands(lanes *operands, const char *name, lane_type type) {
    uint64_t seed = 1;
    for (int at = 0; at < PAIRS; at++) {
        set_special(&operands[0], type, at, at % SPECIALS);
        set_special(&operands[1], type, at, at / SPECIALS);
        set_special(&operands[2], type, at, (int)(next_random(&seed) % SPECIALS));
    }
    for (int at = PAIRS; at < COUNT; at++)
        for (int operand = 0; operand < 3; operand++)
            set_random(&operands[operand], type, at, &seed);

    if (strcmp(name, "pow_uniform") == 0)
        for (int at = PAIRS; at < COUNT; at++)
            set_special(&operands[1], type, at, at / MAX_LANES % SPECIALS);
    // Which NaN a conversion gives is up to the processor.
    for (int at = 0; at < COUNT && strncmp(name, "bits_", strlen("bits_")) == 0; at++)
        if (isnan(get_lane(&operands[0], type, at))) set_lane(&operands[0], type, at, 1);
    if (strcmp(name, "select") == 0)
        for (int at = 0; at < COUNT; at++)
            operands[0].i32[at] = (int32_t)((next_random(&seed) & 1) << at % 32);
}

// ---- The comparison ----

static number as_result(number value, lane_type operand_type, lane_type result_type) {
    const number limit = result_type == TYPE_i32 ? 0x1p31 : 0x1p63;
    if (is_float(operand_type) && !is_float(result_type) && !(fabs(value) < limit)) return -limit;
    static lanes result;
    set_lane(&result, result_type, 0, value);
    return get_lane(&result, result_type, 0);
}

static void check_meaning(const struct row *row, const probe_primitive *primitive,
                          const lanes *operands, const lanes *results) {
    const lane_type type = primitive->type;
    const lane_type first_type = strcmp(row->name, "select") == 0 ? TYPE_i32 : type;
    meaning *const evaluate = type == TYPE_f32   ? row->on_float
                              : type == TYPE_f64 ? row->on_double
                                                 : row->on_integers;
    for (int at = 0; at < COUNT; at++) {
        const number a = get_lane(&operands[0], first_type, at),
                     b = get_lane(&operands[1], type, at), c = get_lane(&operands[2], type, at);
        const number got = get_lane(results, primitive->result_type, at);
        const number wanted = as_result(evaluate(a, b, c), type, primitive->result_type);
        if (same_number(got, wanted)) continue;
        if (row->exact && ulp_error(got, row->exact(a, b, c), type) <= 2) continue;
        fail_msg("%s, type %d, of %La %La %La is %La, not %La", row->name, type, a, b, c, got,
                 wanted);
    }
}

static void check_primitive(const struct row *row, lane_type type) {
    static lanes operands[3], first_results, results;
    make_operands(operands, row->name, type);
    const probe *first = NULL;
    for (const probe *const *each = usable_probes(); *each; each++) {
        const probe_primitive *primitive = find_primitive(*each, row->name, type);
        if (!primitive) continue;
        primitive->apply(&results, &operands[0], &operands[1], &operands[2], COUNT);
        if (!first) {
            check_meaning(row, primitive, operands, &results);
            first = *each;
            first_results = results;
        }
        for (int at = 0; at < COUNT; at++) {
            const number got = get_lane(&results, primitive->result_type, at);
            const number wanted = get_lane(&first_results, primitive->result_type, at);
            if (!same_number(got, wanted))
                fail_msg("%s, type %d, of %La %La is %La in %s and %La in %s", row->name, type,
                         get_lane(&operands[0], type, at), get_lane(&operands[1], type, at), got,
                         (*each)->name, wanted, first->name);
        }
    }
    assert_non_null(first);
    for (const probe_primitive *scalar = first ? first->scalars : NULL; scalar && scalar->name;
         scalar++) {
        if (scalar->type != type || strcmp(scalar->name, row->name) != 0) continue;
        scalar->apply(&results, &operands[0], &operands[1], &operands[2], COUNT);
        check_meaning(row, scalar, operands, &results);
    }
}

static void primitive_has_its_meaning_everywhere(void **state) {
    const struct row *row = *state;
    for (lane_type type = TYPE_i32; type <= TYPE_f64; type++)
        if (row->types & (is_float(type) ? FLOATS : INTEGERS)) check_primitive(row, type);
}

int main(void) {
    struct CMUnitTest tests[sizeof rows / sizeof *rows];
    const size_t count = sizeof rows / sizeof *rows;
    for (size_t index = 0; index < count; index++)
        tests[index] = (struct CMUnitTest){.name = rows[index].name,
                                           .test_func = primitive_has_its_meaning_everywhere,
                                           .initial_state = (void *)&rows[index]};
    return _cmocka_run_group_tests("primitives", tests, count, NULL, NULL);
}

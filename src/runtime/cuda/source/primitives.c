// The primitives in CUDA C++.
#include "runtime/cuda/source/codegen.h"

// A primitive with no row here is CUDA's function of the same name. `on_integers` may be left out
// where it is the same.
static const struct {
    const char *on_floats, *on_integers;
    bool is_long; // Called, not inlined: unrolled copies would take most of the compile time.
} bodies[PRIM_COUNT] = {
    [PRIM_add] = {"a + b", "wrap(a) + wrap(b)", false},
    [PRIM_sub] = {"a - b", "wrap(a) - wrap(b)", false},
    [PRIM_mul] = {"a * b", "wrap(a) * wrap(b)", false},
    [PRIM_neg] = {"-a", "0 - wrap(a)", false},
    [PRIM_div] = {"a / b", "b == 0 ? 0 : b == -1 ? 0 - wrap(a) : a / b", false},
    [PRIM_fmod] = {"fmod(a, b)", "b == 0 || b == -1 ? 0 : a % b", true},
    [PRIM_pow] = {"pow(a, b)", "integer_power(a, b)", true},
    [PRIM_pow_uniform] = {"b == 2 ? a * a : b == 3 ? a * a * a : b == 1 ? a : other_power(a, b)",
                          NULL, false},
    [PRIM_rough_sqrt] = {"sizeof a == 4 ? rough_root(a) : sqrt(a)", NULL, false},
    [PRIM_rough_reciprocal] = {"sizeof a == 4 ? rough_reciprocal(a) : 1 / a", NULL, false},
    [PRIM_abs] = {"fabs(a)", NULL, false},
    [PRIM_binade] = {"sizeof a == 4 ? __int_as_float(__float_as_int(a) & 0x7f800000) : "
                     "__longlong_as_double(__double_as_longlong(a) & 0x7ffLL << 52)",
                     NULL, false},
    [PRIM_max] = {"larger(a, b)", NULL, false},
    [PRIM_min] = {"smaller(a, b)", NULL, false},
    [PRIM_eq] = {"a == b", NULL, false},
    [PRIM_ne] = {"a != b", NULL, false},
    [PRIM_lt] = {"a < b", NULL, false},
    [PRIM_le] = {"a <= b", NULL, false},
    [PRIM_select] = {"a ? b : c", NULL, false},
    [PRIM_bit_and] = {"a & b", NULL, false},
    [PRIM_bit_or] = {"a | b", NULL, false},
    [PRIM_bit_xor] = {"a ^ b", NULL, false},
    [PRIM_shift_left] = {"wrap(b) < 8 * sizeof a ? wrap(a) << b : 0", NULL, false},
    [PRIM_shift_right] = {"a >> (wrap(b) < 8 * sizeof a ? b : 8 * sizeof a - 1)", NULL, false},
    [PRIM_to_i32] = {"a", NULL, false},
    [PRIM_to_i64] = {"a", NULL, false},
    [PRIM_to_f32] = {"a", NULL, false},
    [PRIM_to_f64] = {"a", NULL, false},
    [PRIM_round_f32] = {"(f32)a", NULL, false},
    [PRIM_round_f16] = {"as_f16::widen(as_f16::narrow(a))", NULL, false},
    [PRIM_round_bf16] = {"as_bf16::widen(as_bf16::narrow(a))", NULL, false},
    [PRIM_round_e4m3] = {"as_e4m3::widen(as_e4m3::narrow(a))", NULL, false},
    [PRIM_round_e5m2] = {"as_e5m2::widen(as_e5m2::narrow(a))", NULL, false},
    [PRIM_bits_f16] = {"as_f16::narrow(a)", NULL, false},
    [PRIM_bits_bf16] = {"as_bf16::narrow(a)", NULL, false},
    [PRIM_bits_e4m3] = {"as_e4m3::narrow(a)", NULL, false},
    [PRIM_bits_e5m2] = {"as_e5m2::narrow(a)", NULL, false},
    [PRIM_bits_f32] = {"__float_as_int(a)", NULL, false},
    [PRIM_bits_f64] = {"__double_as_longlong(a)", NULL, false},
    [PRIM_decode_f16] = {"as_f16::widen(a)", NULL, false},
    [PRIM_decode_bf16] = {"as_bf16::widen(a)", NULL, false},
    [PRIM_decode_e4m3] = {"as_e4m3::widen(a)", NULL, false},
    [PRIM_decode_e5m2] = {"as_e5m2::widen(a)", NULL, false},
    [PRIM_decode_f32] = {"from_bits_f32(a)", NULL, false},
    [PRIM_decode_f64] = {"from_bits_f64(a)", NULL, false},
    // CUDA's can round the largest double up to infinity.
    [PRIM_hypot] = {"fmin(fabs(a), fabs(b)) < 5e-9F * fmax(fabs(a), fabs(b)) ? fmax(fabs(a), "
                    "fabs(b)) : hypot(a, b)",
                    NULL, true},
    [PRIM_sin] = {.is_long = true},
    [PRIM_cos] = {.is_long = true},
    [PRIM_tan] = {.is_long = true},
    [PRIM_atan2] = {.is_long = true},
    [PRIM_asinh] = {.is_long = true},
    [PRIM_acosh] = {.is_long = true},
    [PRIM_atanh] = {.is_long = true},
    [PRIM_erfc] = {.is_long = true},
    [PRIM_lgamma] = {.is_long = true},
};

static void write_primitive(text *out, primitive op, compute_type type) {
    const char *name = primitive_name(op), *own = type_name(type);
    const int arity = primitive_arity(op);
    // Inlined, an integer's remainder by a literal takes a mask or a few products.
    const bool is_called = bodies[op].is_long && (op != PRIM_fmod || type_is_float(type));
    text_print(out, "%s %s %s_%s(%s a", is_called ? "CALLED" : "DEVICE",
               type_name(primitive_result_type(op, type)), name, own,
               op == PRIM_select ? "i32" : own);
    for (int i = 1; i < arity; i++) text_print(out, ", %s %c", own, 'a' + i);
    const char *body = !type_is_float(type) && bodies[op].on_integers ? bodies[op].on_integers
                                                                      : bodies[op].on_floats;
    if (body)
        text_print(out, ") { return %s; }\n", body);
    else
        text_print(out, ") { return %s%s(%.*s); }\n", name, type == TYPE_F32 ? "f" : "",
                   3 * arity - 2, "a, b, c");
}

void cuda_write_primitives(text *out, const kernel *of) {
    bool written[PRIM_COUNT][TYPE_COUNT] = {0};
    for (int i = 0; i < of->section_count; i++) {
        const program *code = of->sections[i].code;
        EACH_INSTRUCTION(code, step) {
            if (step->code != DO_PRIMITIVE || written[step->op][operand_type(code, step)]) continue;
            written[step->op][operand_type(code, step)] = true;
            write_primitive(out, step->op, operand_type(code, step));
        }
    }
}

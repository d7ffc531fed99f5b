// The operators of the table's POINTWISE rows, and those that choose among them.
#include "compiler/fuse/lower/lower.h"

#include <math.h>

static dtype floating_dtype(dtype type, bool of_numbers) {
    return dtypes[type].kind >= WICK_FLOAT ? type : of_numbers ? DTYPE_F64 : DTYPE_F32;
}

// The dtype that the operator computes in. The first `promoted` operands have a say.
static dtype working_dtype(lowering *l, op_rule rule, value *const *operands, int promoted) {
    if (rule == RULE_LOGICAL) return DTYPE_BOOL;
    bool of_numbers = true;
    for (int i = 0; i < promoted; i++) of_numbers &= operands[i]->kind == VALUE_NUMBER;
    const dtype common = result_dtype(operands, promoted);
    if (rule == RULE_FLOATING) return floating_dtype(common, of_numbers);
    if (rule != RULE_NUMERIC || common != DTYPE_BOOL) return common;
    if (!of_numbers) REFUSE(l, WICK_INVALID, "it does not take bool");
    return DTYPE_I64;
}

// Python gives 2 ** -1 as a float, and 10 ** 20 is more than an integer here can hold. PyTorch
// refuses a tensor of integers to a negative power.
static dtype power_dtype(lowering *l, dtype type, value *const *operands) {
    if (dtypes[type].kind > WICK_INT || operands[1]->kind != VALUE_NUMBER) return type;
    if (operands[0]->kind == VALUE_TENSOR) {
        require(
            l, operands[1]->data.real,
            (demand){.most = INFINITY, .fault = "integers cannot be raised to a negative power"});
        return type;
    }
    const double exponent = static_real(l, operands[1], "exponent");
    const double base = static_real(l, large_as_float(l, operands[0]), "input");
    return exponent < 0 || fabs(pow(base, exponent)) >= 0x1p63 ? DTYPE_F64 : type;
}

// Where eager does not check, a quotient by 0 is undefined. A program may then compute it and
// choose another value, so wick must not refuse it either.
static void check_divisor(lowering *l, const value *divisor, dtype type, const value *result) {
    if (!l->call->target->eager.checks_integer_division) return;
    const bool may_fail = dtypes[type].kind <= WICK_INT && shape_length(&result->shape) > 0;
    expr *holds = may_fail ? RECIPE(l, "x != 0", converted(l, divisor, type).real) : NULL;
    if (holds && holds->on_host) require_that(l, holds, DIVISION_FAULT);
    if (holds && !holds->on_host)
        check_elements(l, holds, shape_length(&divisor->shape), FAULT_DIVISION);
    else if (divisor->kind == VALUE_TENSOR)
        match_other_checks(l);
}

// Eager takes its operands in the dtype. Where a result jumps, the wider values that halves are
// computed in could put it on the wrong side.
static bool must_round_operands(op_code op, dtype type) {
    if (dtypes[type].kind != WICK_FLOAT || dtype_is_float8(type)) return false;
    return ops[op].rule == RULE_PREDICATE || op == OP_remainder || op == OP_fmod;
}

// Whether eager truncates a float among the coefficients to go with integers.
static bool truncates(op_code op) {
    return op == OP_addcmul || op == OP_hardtanh || op == OP_threshold ||
           op == OP_threshold_backward;
}

static void refuse_kinds(lowering *l, op_code op, value *const *operands, dtype type) {
    if (op == OP_round && dtypes[operands[1]->dtype].kind != WICK_INT)
        REFUSE(l, WICK_INVALID, "'decimals' must be an integer");
    const bool subtracts = op == OP_sub || op == OP_rsub;
    if (subtracts && (operands[0]->dtype == DTYPE_BOOL || operands[1]->dtype == DTYPE_BOOL))
        REFUSE(l, WICK_INVALID, "it does not take bool: use ~, ^ or a cast");
    if ((subtracts || op == OP_add) && operands[2]->dtype == DTYPE_BOOL && type != DTYPE_BOOL)
        REFUSE(l, WICK_INVALID, "'alpha' is bool, which does not go with %s", dtypes[type].name);
}

static bool divides_by_reciprocal(const lowering *l, op_code op, value *const *operands) {
    return l->call->target->eager.divides_by_reciprocal && op == OP_true_divide &&
           operands[0]->kind == VALUE_TENSOR && operands[1]->kind == VALUE_NUMBER;
}

value *apply_pointwise(lowering *l, op_code op, value *const *operands) {
    const op_signature *parameters = op_signature_of(op);
    const op_rule rule = ops[op].rule;
    int promoted = 0;
    for (int i = 0; i < parameters->count; i++) {
        require_numeric(l, operands[i], parameters->parameters[i].name);
        promoted += !parameters->parameters[i].default_value[0];
    }
    if (op == OP_threshold || op == OP_threshold_backward) promoted = op == OP_threshold ? 1 : 2;
    dtype type = working_dtype(l, rule, operands, promoted);
    if (op == OP_square && type == DTYPE_BOOL) type = DTYPE_I64;
    if (op == OP_pow) type = power_dtype(l, type, operands);
    if (op == OP_round && dtypes[type].kind <= WICK_INT &&
        static_real(l, operands[1], "decimals") < 0)
        REFUSE(l, WICK_UNSUPPORTED, "it does not round integers to tens");
    // Python's arithmetic counts True as 1.
    const bool counts =
        (op == OP_add || op == OP_mul || op == OP_bitwise_not) && type == DTYPE_BOOL;
    if (counts && operands[0]->kind == VALUE_NUMBER && operands[promoted - 1]->kind == VALUE_NUMBER)
        type = DTYPE_I64;

    value *result = pointwise_result(l, rule == RULE_PREDICATE ? DTYPE_BOOL : type, operands,
                                     parameters->count);
    // Eager computes rsub(a, b) as sub(b, a), so there `b` has most say in the strides.
    if (op == OP_rsub)
        result =
            pointwise_result(l, type, (value *const[]){operands[1], operands[0], operands[2]}, 3);
    if (op == OP_positive && operands[0]->kind == VALUE_TENSOR)
        return operands[0]; // As eager does.
    const bool is_number = result->kind == VALUE_NUMBER;
    if (!is_number) refuse_kinds(l, op, operands, type);
    parts arguments[OP_MAX_PARAMETERS];
    expr *reals[OP_MAX_PARAMETERS];
    for (int i = 0; i < parameters->count; i++) {
        const int widest_kind = max_i64(dtypes[type].kind, truncates(op) ? WICK_FLOAT : WICK_INT);
        if (i >= promoted && (int)dtypes[operands[i]->dtype].kind > widest_kind)
            REFUSE(l, WICK_INVALID, "'%s' is %s, which does not go with tensors of %s",
                   parameters->parameters[i].name, dtypes[operands[i]->dtype].name,
                   dtypes[type].name);
        const value *given =
            dtypes[type].kind >= WICK_FLOAT ? large_as_float(l, operands[i]) : operands[i];
        arguments[i] = broadcast(l, given, type, &result->shape);
        reals[i] = must_round_operands(op, type) ? narrowed(l, arguments[i].real, type)
                                                 : arguments[i].real;
    }
    if (is_complex(type))
        result->data = apply_complex(l, op, arguments);
    else if (divides_by_reciprocal(l, op, operands))
        result->data = real_parts(RECIPE(l, "x * (1 / y)", reals[0], reals[1]));
    else
        result->data = real_parts(recipe_of_op(l, op, type, reals));
    if (!result->data.imaginary) result->dtype = dtype_real_part(result->dtype);
    if (rule != RULE_PREDICATE && rule != RULE_LOGICAL && dtypes[type].kind <= WICK_INT)
        result->data.real = narrowed(l, result->data.real, type);
    if (is_number)
        finish_number(l, op, operands, result);
    else if (rounds_quotient(op))
        check_divisor(l, operands[1], type, result);
    return result;
}

value *lower_div(lowering *l) {
    const value *mode = operand(l, "rounding_mode");
    if (mode->kind == VALUE_NONE) return apply_pointwise(l, OP_true_divide, l->operands);
    if (is_string(mode, "trunc")) return apply_pointwise(l, OP_trunc_divide, l->operands);
    if (is_string(mode, "floor")) return apply_pointwise(l, OP_floor_divide, l->operands);
    REFUSE(l, WICK_INVALID, "'rounding_mode' must be None, 'trunc' or 'floor'");
}

value *lower_gelu(lowering *l) {
    const value *mode = operand(l, "approximate");
    const bool is_forward = l->op == OP_gelu;
    if (is_string(mode, "none"))
        return apply_pointwise(l, is_forward ? OP_gelu_erf : OP_gelu_erf_backward, l->operands);
    if (is_string(mode, "tanh"))
        return apply_pointwise(l, is_forward ? OP_gelu_tanh : OP_gelu_tanh_backward, l->operands);
    REFUSE(l, WICK_INVALID, "'approximate' must be 'none' or 'tanh'");
}

value *lower_clamp(lowering *l) {
    value *result = operand(l, "input"), *low = operand(l, "min"), *high = operand(l, "max");
    if (low->kind == VALUE_NONE && high->kind == VALUE_NONE)
        REFUSE(l, WICK_INVALID, "'min' and 'max' are both None");
    // Each bound must meet the input in the dtype of all three, or one could wrap round.
    if (low->kind != VALUE_NONE && high->kind != VALUE_NONE && result->kind == VALUE_TENSOR) {
        value *input = result;
        const dtype type = result_dtype((value *const[]){input, low, high}, 3);
        if (type != input->dtype) {
            result = pointwise_result(l, type, &input, 1);
            result->data = converted(l, input, type);
        }
    }
    value *operands[OP_MAX_PARAMETERS] = {result, low};
    if (low->kind != VALUE_NONE) operands[0] = apply_pointwise(l, OP_clamp_min, operands);
    operands[1] = high;
    return high->kind == VALUE_NONE ? operands[0] : apply_pointwise(l, OP_clamp_max, operands);
}

// Eager makes a tensor of a number first, so -1e9 among float16 values is an infinity.
static parts choice(lowering *l, const value *given, dtype type, const shape *target) {
    if (!dtype_is_half(type) || given->dtype == type) return broadcast(l, given, type, target);
    return real_parts(stretched(l, cast(l, given, type).real, &given->shape, target));
}

// `operands` is the condition, the value where it holds, and the value elsewhere.
static value *choose(lowering *l, dtype type, value *const *operands) {
    if (operands[0]->dtype != DTYPE_BOOL && operands[0]->dtype != DTYPE_U8)
        REFUSE(l, WICK_INVALID, "the condition must be bool, but is %s",
               dtypes[operands[0]->dtype].name);
    value *result = pointwise_result(l, type, operands, 3);
    expr *condition = broadcast(l, operands[0], DTYPE_BOOL, &result->shape).real;
    const parts a = choice(l, operands[1], type, &result->shape);
    const parts b = choice(l, operands[2], type, &result->shape);
    result->data.real = apply3(l, PRIM_select, condition, a.real, b.real);
    if (a.imaginary)
        result->data.imaginary = apply3(l, PRIM_select, condition, a.imaginary, b.imaginary);
    return result;
}

value *lower_where(lowering *l) {
    value *const operands[] = {numeric_operand(l, "condition"), numeric_operand(l, "input"),
                               numeric_operand(l, "other")};
    dtype type = result_dtype(operands + 1, 2);
    if (operands[0]->kind == VALUE_TENSOR && operands[1]->kind == VALUE_NUMBER &&
        operands[2]->kind == VALUE_NUMBER)
        type = dtype_default(dtypes[type].kind);
    return choose(l, type, operands);
}

value *lower_masked_fill(lowering *l) {
    value *input = tensor_operand(l, "input");
    value *const operands[] = {numeric_operand(l, "mask"), numeric_operand(l, "value"), input};
    if (operands[0]->dtype != DTYPE_BOOL)
        REFUSE(l, WICK_INVALID, "'mask' must be bool, but is %s", dtypes[operands[0]->dtype].name);
    if (operands[1]->shape.rank > 0) refuse_shape(l, operands[1], "value", &(shape){0});
    value *result = choose(l, input->dtype, operands);
    strides_contiguous(&result->shape, result->strides);
    return result;
}

value *lower_nan_to_num(lowering *l) {
    value *input = numeric_operand(l, "input");
    value *result = pointwise_result(l, input->dtype, &input, 1);
    result->data = input->data;
    if (dtypes[input->dtype].kind < WICK_FLOAT) return result;

    const double top = dtypes[input->dtype].largest;
    expr *nan = coefficient_or(l, "nan", input->dtype, &input->shape, 0);
    expr *high = coefficient_or(l, "posinf", input->dtype, &input->shape, top);
    expr *low = coefficient_or(l, "neginf", input->dtype, &input->shape, -top);
    expr **const both[] = {&result->data.real, &result->data.imaginary};
    // A half that has overflowed is still finite as a float, so it is rounded first.
    for (int i = 0; i < 2 && *both[i]; i++)
        *both[i] = RECIPE(l, "x != x ? y : x == inf ? z : x == -inf ? w : x",
                          narrowed(l, *both[i], input->dtype), nan, high, low);
    return result;
}

value *lower_logit(lowering *l) {
    value *input = numeric_operand(l, "input");
    if (is_complex(input->dtype)) REFUSE(l, WICK_INVALID, "it does not take complex numbers");
    const dtype type = floating_dtype(input->dtype, input->kind == VALUE_NUMBER);
    value *result = pointwise_result(l, type, &input, 1);
    expr *x = converted(l, input, type).real;
    x = RECIPE(l, "y < 0 ? x : x < y ? y : x > 1 - y ? 1 - y : x", x,
               coefficient_or(l, "eps", type, &result->shape, -1));
    result->data.real = RECIPE(l, "log(x / (1 - x))", x);
    return result;
}

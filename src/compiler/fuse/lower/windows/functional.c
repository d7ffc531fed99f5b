// The functions of torch.nn.functional that choose one of ATen's operators by their arguments.
#include "compiler/fuse/lower/windows/window.h"

#include <math.h>

// The new operator's operands are all None, but for the input.
static void become(lowering *l, op_code op) {
    value *input = l->operands[0];
    l->op = op;
    l->operands = ARENA_NEW(l->memory, value *, OP_MAX_PARAMETERS);
    for (int i = 0; i < OP_MAX_PARAMETERS; i++)
        l->operands[i] = i ? new_value(l, VALUE_NONE) : input;
}

static value *integer_list(lowering *l, const int64_t *numbers, int count) {
    value *items[WINDOW_MAX_RANK];
    for (int i = 0; i < count; i++)
        items[i] = new_number(l, DTYPE_I64, real_parts(expr_known(l->pool, numbers[i])));
    return new_list(l, items, count);
}

// What a list gives for one axis, or a lone value for all.
static value *for_axis(lowering *l, const char *name, int rank, int d) {
    value *given = operand(l, name);
    if (given->kind != VALUE_LIST) return given;
    if (given->item_count != rank)
        REFUSE(l, WICK_INVALID, "'%s' must be one number, or a list of %d", name, rank);
    return given->items[d];
}

// ---- Pools ----

static void restate_max_pool(lowering *l) {
    if (flag_operand(l, "return_indices"))
        l->op = op_of_rank(l, "max_pool", spatial_rank(l), "d_with_indices");
}

// In a list of sizes, None keeps the input's.
static void restate_adaptive_pool(lowering *l) {
    const int rank = spatial_rank(l);
    const shape *input = &spatial_operand(l, "input", rank)->shape;
    const bool may_keep = rank > 1 && operand(l, "output_size")->kind == VALUE_LIST;
    int64_t sizes[WINDOW_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        const value *size = for_axis(l, "output_size", rank, d);
        sizes[d] = may_keep && size->kind == VALUE_NONE ? input->size[input->rank - rank + d]
                                                        : static_integer(l, size, "output_size");
    }
    const bool is_max = strstr(ops[l->op].name, "max");
    become(l, is_max ? op_of_rank(l, "adaptive_max_pool", rank, "d_with_indices") : l->op);
    l->operands[1] = integer_list(l, sizes, rank);
}

// ---- interpolate ----

static op_code op_of_mode(lowering *l, const value *mode, int rank) {
    static const struct {
        const char *mode, *prefix;
    } rows[] = {
        {"nearest", "upsample_nearest"}, {"nearest-exact", "_upsample_nearest_exact"},
        {"linear", "upsample_linear"},   {"bilinear", "upsample_bilinear"},
        {"bicubic", "upsample_bicubic"}, {"trilinear", "upsample_trilinear"},
        {"area", "adaptive_avg_pool"},
    };
    op_code op = OP_UNKNOWN;
    for (size_t i = 0; i < COUNT_OF(rows); i++)
        if (is_string(mode, rows[i].mode)) op = op_of_rank(l, rows[i].prefix, rank, "d");
    if (op == OP_UNKNOWN)
        REFUSE(l, WICK_INVALID, "that 'mode' does not resize a tensor of %d dimensions", rank + 2);
    return op;
}

static value *resized_sizes(lowering *l, const shape *input) {
    const int rank = input->rank - 2;
    const bool has_size = operand(l, "size")->kind != VALUE_NONE;
    if (has_size == (operand(l, "scale_factor")->kind != VALUE_NONE))
        REFUSE(l, WICK_INVALID, "it takes either 'size' or 'scale_factor'");
    if (has_size && flag_operand(l, "recompute_scale_factor"))
        REFUSE(l, WICK_INVALID, "'recompute_scale_factor' does not go with 'size'");
    int64_t sizes[WINDOW_MAX_RANK];
    for (int d = 0; d < rank; d++) {
        if (has_size) {
            sizes[d] = static_integer(l, for_axis(l, "size", rank, d), "size");
            continue;
        }
        const double factor = static_real(l, for_axis(l, "scale_factor", rank, d), "scale_factor");
        const double size = (double)input->size[2 + d] * factor;
        if (!(fabs(size) <= (double)SHAPE_MAX_LENGTH))
            REFUSE(l, WICK_INVALID, "'scale_factor' does not give a size");
        sizes[d] = (int64_t)size;
    }
    return integer_list(l, sizes, rank);
}

static void restate_interpolate(lowering *l) {
    const shape *input = &tensor_operand(l, "input")->shape;
    const int rank = input->rank - 2;
    const op_code op = op_of_mode(l, operand(l, "mode"), rank);
    if (flag_operand(l, "antialias")) REFUSE(l, WICK_UNSUPPORTED, "it does not antialias");
    value *corners = operand(l, "align_corners"), *sizes = resized_sizes(l, input);
    const bool takes_corners = op_find_parameter(op, "align_corners", strlen("align_corners")) >= 0;
    if (!takes_corners && corners->kind != VALUE_NONE)
        REFUSE(l, WICK_INVALID, "'align_corners' goes only with a 'mode' that interpolates");
    const bool passes_factors =
        !flag_operand(l, "recompute_scale_factor") && !is_string(operand(l, "mode"), "area");
    value *factors[WINDOW_MAX_RANK];
    for (int d = 0; d < rank; d++) factors[d] = for_axis(l, "scale_factor", rank, d);

    become(l, op);
    l->operands[1] = sizes;
    if (takes_corners) l->operands[2] = corners;
    for (int d = 0; d < rank && passes_factors; d++)
        l->operands[2 + takes_corners + d] = factors[d];
}

// ---- pad ----

static op_code op_of_padding(lowering *l, const value *mode, int rank) {
    if (is_string(mode, "constant")) return OP_constant_pad_nd;
    if (is_string(mode, "circular")) return OP__pad_circular;
    if (is_string(mode, "reflect")) return op_of_rank(l, "reflection_pad", rank, "d");
    return is_string(mode, "replicate") ? op_of_rank(l, "replication_pad", rank, "d") : OP_UNKNOWN;
}

static void restate_pad(lowering *l) {
    value *widths = operand(l, "pad");
    const value *given = operand(l, "value");
    if (widths->kind != VALUE_LIST) REFUSE(l, WICK_INVALID, "'pad' must be a list");
    const op_code op = op_of_padding(l, operand(l, "mode"), widths->item_count / 2);
    if (op == OP_UNKNOWN) REFUSE(l, WICK_INVALID, "that 'mode' does not pad so many axes");
    expr *fill = expr_number(l->pool, TYPE_F64, 0);
    if (given->kind != VALUE_NONE) {
        if (given->kind != VALUE_NUMBER || is_complex(given->dtype))
            REFUSE(l, WICK_INVALID, "'value' must be a real number");
        fill = converted(l, given, DTYPE_F64).real;
    }
    if (op != OP_constant_pad_nd && static_value(l, fill).real != 0)
        REFUSE(l, WICK_INVALID, "'value' goes only with the 'mode' 'constant'");
    become(l, op);
    l->operands[1] = widths;
    l->operands[2] = new_number(l, DTYPE_F64, real_parts(fill));
}

void restate_functional(lowering *l) {
    const char *name = ops[l->op].name;
    if (l->op == OP_interpolate)
        restate_interpolate(l);
    else if (l->op == OP_pad)
        restate_pad(l);
    else if (strstr(name, "adaptive_") == name && !strstr(name, "backward"))
        restate_adaptive_pool(l);
    else if (l->op == OP_max_pool1d || l->op == OP_max_pool2d || l->op == OP_max_pool3d)
        restate_max_pool(l);
}

static value *lower_restated(lowering *l) {
    const char *name = ops[l->op].name;
    if (l->op == OP_constant_pad_nd) return lower_pad(l);
    if (strstr(name, "pad")) return lower_border(l);
    if (strstr(name, "upsample")) return lower_resize(l);
    return strstr(name, "avg") ? lower_avg_pool(l) : lower_max_pool(l);
}

value *lower_functional(lowering *l) {
    const op_code op = l->op;
    value **operands = l->operands;
    const bool gives_list = op_has(op, TRAIT_GIVES_LIST) || flag_operand(l, "return_indices");
    restate_functional(l);
    value *result = lower_restated(l);
    validate_numbers(l, result);
    l->op = op;
    l->operands = operands;
    return result->kind == VALUE_LIST && !gives_list ? result->items[0] : result;
}

#include "forward/guest/outlines.h"

#include "forward/sizes.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { MOST_RANK = 8, LEADING_AXES = 2, MOST_STEP = 1 << 15 };
enum { OPERATION_ATTRIBUTES = CONVOLUTION_PARTS + 2 }; // With alpha and beta.

// An operation has copies of its parts' fields.
typedef enum field {
    // Of a tensor
    SIZES,
    STRIDES,
    ALIGNMENT,
    IDENTIFIER,
    DATA_TYPE, // A convolution has one too.
    // Of a convolution
    RANK,
    MODE,
    PADS_BEFORE,
    PADS_AFTER,
    STEPS,
    DILATIONS,
    // Of an operation
    X_SIZES,
    W_SIZES,
    Y_SIZES,

    // A tensor may lack these.
    IS_VIRTUAL,
    IS_BY_VALUE,
    FIELD_COUNT
} field;
_Static_assert(W_SIZES == X_SIZES + PART_W && Y_SIZES == X_SIZES + PART_Y, "they go by part");

struct outline {
    int type;
    enum { OPEN, FINAL, SPOILT } stage;
    unsigned
        attributes; // A bit for each that an operation has. Their names are consecutive numbers.
    struct numbers {
        int count; // 0 until it is set.
        int64_t each[MOST_RANK];
    } fields[FIELD_COUNT];
};

static const struct rule {
    int descriptor, name, type, most_count;
    int64_t least, most;
    field field;
} rules[] = {
    {TENSOR_DESCRIPTOR, TENSOR_SIZES, TYPE_INT64, MOST_RANK, 1, INT32_MAX, SIZES},
    {TENSOR_DESCRIPTOR, TENSOR_STRIDES, TYPE_INT64, MOST_RANK, 1, INT32_MAX, STRIDES},
    {TENSOR_DESCRIPTOR, TENSOR_ALIGNMENT, TYPE_INT64, 1, 1, 256, ALIGNMENT},
    {TENSOR_DESCRIPTOR, TENSOR_ID, TYPE_INT64, 1, 0, INT64_MAX, IDENTIFIER},
    {TENSOR_DESCRIPTOR, TENSOR_TYPE, TYPE_DATA_TYPE, 1, 0, DNN_INT64, DATA_TYPE},
    {TENSOR_DESCRIPTOR, TENSOR_IS_VIRTUAL, TYPE_BOOLEAN, 1, 0, 1, IS_VIRTUAL},
    {TENSOR_DESCRIPTOR, TENSOR_IS_BY_VALUE, TYPE_BOOLEAN, 1, 0, 1, IS_BY_VALUE},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_TYPE, TYPE_DATA_TYPE, 1, 0, DNN_HALF, DATA_TYPE},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_RANK, TYPE_INT64, 1, 2, 3, RANK},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_MODE, TYPE_CONVOLUTION_MODE, 1, 0, 1, MODE},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_PADS_BEFORE, TYPE_INT64, 3, 0, MOST_STEP, PADS_BEFORE},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_PADS_AFTER, TYPE_INT64, 3, 0, MOST_STEP, PADS_AFTER},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_STRIDES, TYPE_INT64, 3, 1, MOST_STEP, STEPS},
    {CONVOLUTION_DESCRIPTOR, CONVOLUTION_DILATIONS, TYPE_INT64, 3, 1, MOST_STEP, DILATIONS},
};

outline *outline_create(int type) {
    if (type != TENSOR_DESCRIPTOR && type != CONVOLUTION_DESCRIPTOR && convolution_kind(type) < 0)
        return NULL;
    outline *own = calloc(1, sizeof *own);
    if (own) own->type = type;
    return own;
}

void outline_spoil(outline *own) {
    if (own) own->stage = SPOILT;
}

static int64_t first_of(const outline *own, field which) {
    return own->fields[which].each[0];
}

// ---- Setting ----

static bool set_numbers(outline *own, setting given) {
    const struct rule *rule = rules, *end = rules + COUNT_OF(rules);
    while (rule < end && (rule->descriptor != own->type || rule->name != given.name)) rule++;
    if (rule == end || given.type != rule->type || given.count > rule->most_count) return false;
    struct numbers *to = &own->fields[rule->field];
    if (to->count) return false;
    const size_t size = size_of_attribute_type(given.type);
    for (; to->count < given.count; to->count++) {
        int64_t *value = &to->each[to->count];
        memcpy(value, given.values + to->count * size, size);
        if (*value < rule->least || *value > rule->most) return false;
    }
    return true;
}

// Whether its elements fill a run of memory, with the axes in any order.
static bool is_dense(const outline *tensor) {
    const struct numbers *sizes = &tensor->fields[SIZES], *strides = &tensor->fields[STRIDES];
    int64_t elements = 1, covered = 1;
    for (int axis = 0; axis < sizes->count; axis++) elements *= sizes->each[axis];
    while (covered < elements) {
        int axis = 0;
        while (axis < sizes->count && (sizes->each[axis] == 1 || strides->each[axis] != covered))
            axis++;
        if (axis == sizes->count) return false;
        covered *= sizes->each[axis];
    }
    return true;
}

static bool set_part(outline *own, setting given, const outline *part) {
    const int which = convolution_part(own->type, given.name);
    if (which < 0 || given.type != TYPE_DESCRIPTOR || !part || part->stage != FINAL) return false;
    if (which == PART_CONVOLUTION) {
        if (part->type != CONVOLUTION_DESCRIPTOR) return false;
        for (field each = RANK; each <= DILATIONS; each++) own->fields[each] = part->fields[each];
        return true;
    }
    own->fields[X_SIZES + which] = part->fields[SIZES];
    return part->type == TENSOR_DESCRIPTOR && !first_of(part, IS_BY_VALUE) && is_dense(part);
}

static bool set_in_operation(outline *own, setting given, const outline *part) {
    const unsigned bit = 1U << (unsigned)given.name % OPERATION_ATTRIBUTES;
    if (given.count != 1 || own->attributes & bit) return false;
    own->attributes |= bit;
    if (!is_convolution_factor(own->type, given.name)) return set_part(own, given, part);

    return given.type == TYPE_FLOAT || given.type == TYPE_DOUBLE;
}

bool outline_set(outline *own, setting given, const outline *part) {
    if (!own) return false;
    const bool is_sure = own->stage == OPEN && given.values && given.count > 0 &&
                         (convolution_kind(own->type) < 0 ? set_numbers(own, given)
                                                          : set_in_operation(own, given, part));
    if (!is_sure) own->stage = SPOILT;
    return is_sure;
}

// ---- Finalizing ----

static bool has_fields(const outline *own, field first, field last) {
    for (field each = first; each <= last; each++)
        if (!own->fields[each].count) return false;
    return true;
}

// 0 for one of the rarer types, which have rules of their own.
static int64_t size_of_element(int64_t type) {
    if (type == DNN_HALF || type == DNN_BFLOAT16) return 2;
    if (type == DNN_FLOAT || type == DNN_INT32) return 4;
    return type == DNN_DOUBLE || type == DNN_INT64 ? 8 : 0;
}

static bool is_sound_tensor(const outline *own) {
    const struct numbers *sizes = &own->fields[SIZES], *strides = &own->fields[STRIDES];
    const int64_t size = size_of_element(first_of(own, DATA_TYPE));
    const int64_t alignment = first_of(own, ALIGNMENT);
    if (!has_fields(own, SIZES, DATA_TYPE) || sizes->count != strides->count) return false;
    if (!size || alignment < size || alignment != power_of_two_above(alignment)) return false;
    int64_t elements = 1, span = 1;
    for (int axis = 0; axis < sizes->count; axis++) {
        elements *= sizes->each[axis];
        span += (sizes->each[axis] - 1) * strides->each[axis];
        if (elements > INT32_MAX || span > INT32_MAX) return false;
    }
    return elements == 1 || !first_of(own, IS_BY_VALUE);
}

static bool is_sound_convolution(const outline *own) {
    for (field each = PADS_BEFORE; each <= DILATIONS; each++)
        if (own->fields[each].count != first_of(own, RANK)) return false;
    return has_fields(own, DATA_TYPE, DILATIONS);
}

static bool is_sound_operation(const outline *own) {
    if (own->attributes != (1U << OPERATION_ATTRIBUTES) - 1) return false;
    const int64_t rank = first_of(own, RANK);
    for (field each = X_SIZES; each <= Y_SIZES; each++)
        if (own->fields[each].count != LEADING_AXES + rank) return false;
    const int64_t *x = own->fields[X_SIZES].each, *w = own->fields[W_SIZES].each,
                  *y = own->fields[Y_SIZES].each;
    if (x[0] != y[0] || w[0] != y[1] || x[1] % w[1] != 0) return false;
    const int64_t groups = x[1] / w[1];
    if (w[0] % groups != 0) return false;
    for (int i = 0, axis = LEADING_AXES; i < rank; i++, axis++) {
        const int64_t padded =
            own->fields[PADS_BEFORE].each[i] + x[axis] + own->fields[PADS_AFTER].each[i];
        const int64_t window = (w[axis] - 1) * own->fields[DILATIONS].each[i] + 1;
        if (window > padded || padded > INT32_MAX) return false;
        if (y[axis] != (padded - window) / own->fields[STEPS].each[i] + 1) return false;
    }
    return true;
}

bool outline_finalize(outline *own) {
    if (!own) return false;
    const bool is_sure =
        own->stage == OPEN && (own->type == TENSOR_DESCRIPTOR        ? is_sound_tensor(own)
                               : own->type == CONVOLUTION_DESCRIPTOR ? is_sound_convolution(own)
                                                                     : is_sound_operation(own));
    own->stage = is_sure ? FINAL : SPOILT;
    return is_sure;
}

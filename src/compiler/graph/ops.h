// The table of operators (ops.def), and their signatures.
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum op_code {
#define POINTWISE(name, ...) OP_##name,
#define CUSTOM(name, ...) OP_##name,
#include "compiler/graph/ops.def"
    OP_COUNT,
    OP_UNKNOWN = OP_COUNT,
} op_code;

// How an operator finds its dtype.
typedef enum op_rule {
    RULE_CUSTOM,
    RULE_PROMOTE,   // The operands' common dtype.
    RULE_NUMERIC,   // The same, but bool is refused.
    RULE_FLOATING,  // The same, but integers and bools become float32.
    RULE_PREDICATE, // Computed in the common dtype, and gives bool.
    RULE_LOGICAL,   // Each operand becomes bool first.
} op_rule;

enum {
#define TRAIT(name, bit) TRAIT_##name = 1 << (bit),
#include "compiler/graph/traits.def"
};

enum { OP_MAX_PARAMETERS = 12, OP_MAX_NAME = 32 };

typedef struct op_parameter {
    char name[OP_MAX_NAME];
    char default_value[12]; // As Python spells it. Empty if the parameter is required.
    bool is_variadic;       // Takes the remaining positional operands, as a list.
} op_parameter;

typedef struct op_info {
    const char *name, *signature;
    const char *float_recipe, *integer_recipe;
    op_rule rule;
    int traits;
    const char *axes; // The parameter that names the axes it works along, or NULL.
} op_info;

typedef struct op_signature {
    int count;
    op_parameter parameters[OP_MAX_PARAMETERS];
} op_signature;

extern const op_info ops[OP_COUNT];

// Whether it has any of these traits.
static inline bool op_has(op_code op, int traits) {
    return ops[op].traits & traits;
}

// Knows the aliases too. Gives OP_UNKNOWN if there is no such operator.
op_code op_find(const char *name, size_t length);
// The same, and also for a name that ends in "_" to work in place. `out_in_place` may be NULL.
op_code op_spelled(const char *name, bool *out_in_place);
const op_signature *op_signature_of(op_code op);
// The parameter's index, or -1.
int op_find_parameter(op_code op, const char *name, size_t length);

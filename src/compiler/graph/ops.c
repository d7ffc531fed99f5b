#include "compiler/graph/ops.h"

#include "compiler/graph/spellings.h"

#include <pthread.h>
#include <string.h>

// The rows of ops.def name their traits without the prefix.
enum {
#define TRAIT(name, bit) name = TRAIT_##name,
#include "compiler/graph/traits.def"
};

#define GIVES_BOOLS(rule) (RULE_##rule == RULE_PREDICATE || RULE_##rule == RULE_LOGICAL)

// The `+ 0` stands alone in a pointwise row that has no traits of its own.
const op_info ops[OP_COUNT] = {
#define POINTWISE(name, signature, rule, floats, integers, ...)                                    \
    {#name,       signature,                                                                       \
     floats,      integers,                                                                        \
     RULE_##rule, .traits = ELEMENTWISE | GIVES_BOOLS(rule) * INTEGRAL | (__VA_ARGS__ + 0)},
#define CUSTOM(name, signature, lowering, ...) {#name, signature, .traits = __VA_ARGS__},
#include "compiler/graph/ops.def"
};

static bool is_named(const char *known, const char *name, size_t length) {
    return length > 0 && known[0] == name[0] && strlen(known) == length &&
           memcmp(known, name, length) == 0;
}

op_code op_find(const char *name, size_t length) {
    for (op_code op = 0; op < OP_COUNT; op++)
        if (is_named(ops[op].name, name, length)) return op;
    for (const spelling_row *row = spellings; row->ours; row++)
        if (row->kind == SPELLING_ALIAS && is_named(row->theirs, name, length))
            return op_find(row->ours, strlen(row->ours));
    return OP_UNKNOWN;
}

op_code op_spelled(const char *name, bool *out_in_place) {
    const size_t length = strlen(name);
    const op_code op = op_find(name, length);
    const bool in_place = op == OP_UNKNOWN && length > 1 && name[length - 1] == '_';
    if (out_in_place) *out_in_place = in_place;
    return in_place ? op_find(name, length - 1) : op;
}

static op_signature signatures[OP_COUNT];

static void read_signatures(void) {
    for (op_code op = 0; op < OP_COUNT; op++) {
        for (const char *at = ops[op].signature; *at; at += strspn(at, ", ")) {
            op_parameter *parameter = &signatures[op].parameters[signatures[op].count++];
            parameter->is_variadic = *at == '*';
            at += parameter->is_variadic;
            size_t length = strcspn(at, "=,");
            memcpy(parameter->name, at, length);
            at += length;
            if (*at != '=') continue;
            length = strcspn(++at, ",");
            memcpy(parameter->default_value, at, length);
            at += length;
        }
    }
}

const op_signature *op_signature_of(op_code op) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_signatures);
    return &signatures[op];
}

int op_find_parameter(op_code op, const char *name, size_t length) {
    const op_signature *signature = op_signature_of(op);
    for (int i = 0; i < signature->count; i++)
        if (is_named(signature->parameters[i].name, name, length)) return i;
    return -1;
}

#include "compiler/graph/ops.h"

#include "support/base/numbers.h"

#include <pthread.h>

const op_info ops[OP_COUNT] = {
#define POINTWISE(name, signature, rule, ...) {#name, signature, RULE_##rule, __VA_ARGS__},
#define CUSTOM(name, signature, lowering) {#name, signature, RULE_CUSTOM, NULL, NULL},
#define ALIAS(spelling, name)
#include "compiler/graph/ops.def"
#undef POINTWISE
#undef CUSTOM
#undef ALIAS
};

static const struct {
    const char *spelling;
    op_code op;
} spellings[] = {
#define POINTWISE(name, ...) {#name, OP_##name},
#define CUSTOM(name, ...) {#name, OP_##name},
#define ALIAS(spelling, name) {#spelling, OP_##name},
#include "compiler/graph/ops.def"
#undef POINTWISE
#undef CUSTOM
#undef ALIAS
};

static bool spells(const char *known, const char *name, size_t length) {
    return length > 0 && known[0] == name[0] && strlen(known) == length &&
           memcmp(known, name, length) == 0;
}

op_code op_find(const char *name, size_t length) {
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (spells(spellings[i].spelling, name, length)) return spellings[i].op;
    return OP_UNKNOWN;
}

op_code op_spelled(const char *name, bool *out_in_place) {
    const size_t length = strlen(name);
    const op_code op = op_find(name, length);
    const bool in_place = op == OP_UNKNOWN && length > 1 && name[length - 1] == '_';
    if (out_in_place) *out_in_place = in_place;
    return in_place ? op_find(name, length - 1) : op;
}

bool op_is_list_wide(op_code op) {
    return strncmp(ops[op].name, "total", strlen("total")) == 0;
}

bool op_is_random(op_code op) {
    return op == OP_rand || op == OP_randn || op == OP_rand_like || op == OP_randn_like ||
           op == OP_stochastic_round || op == OP_native_dropout;
}

static op_signature signatures[OP_COUNT];

static void read_signatures(void) {
    for (op_code op = 0; op < OP_COUNT; op++) {
        for (const char *at = ops[op].signature; *at; at += strspn(at, ", ")) {
            op_parameter *parameter = &signatures[op].parameters[signatures[op].count++];
            parameter->gathers = *at == '*';
            at += parameter->gathers;
            size_t length = strcspn(at, "=,");
            memcpy(parameter->name, at, length);
            at += length;
            if (*at != '=') continue;
            length = strcspn(++at, ",");
            memcpy(parameter->fallback, at, length);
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
        if (spells(signature->parameters[i].name, name, length)) return i;
    return -1;
}

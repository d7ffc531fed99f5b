#include "runtime/device/naming.h"

#include <stdio.h>

enum { MOST_NAMED = 3, DIGEST_LENGTH = sizeof "_3f2a" - 1 };

// Only their order matters. What shapes the loops or the accesses says most about a kernel.
enum { WEIGHT_OF_A_STEP = 1, WEIGHT_OF_AN_INDEXED_ACCESS = 16, WEIGHT_OF_A_LOOP = 32 };

// A value that is loaded or passed in may be shared by many operators, and so counts for none.
static int weight_of(const instruction *step) {
    if (is_reduction(step) || step->code == DO_FOLD || step->code == DO_SCAN ||
        step->code == DO_PARTIAL_SUM)
        return WEIGHT_OF_A_LOOP;
    if (is_indexed(step)) return WEIGHT_OF_AN_INDEXED_ACCESS;
    return step->code == DO_PRIMITIVE || step->code == DO_STORE ? WEIGHT_OF_A_STEP : 0;
}

static bool is_view_or_cast(op_code op) {
    return op_has(op, TRAIT_VIEW | TRAIT_RESHAPES | TRAIT_MAY_BE_SAME) || op == OP_copy ||
           op == OP_widen;
}

static void weigh(const task *work, int *weights) {
    for (int i = 0; i < work->code->instruction_count; i++) {
        const op_code op = work->made_by[i];
        if (op != OP_UNKNOWN && !is_view_or_cast(op))
            weights[op] += weight_of(&work->code->instructions[i]);
    }
}

// Gives OP_UNKNOWN if no operator is left.
static op_code take_heaviest(int *weights) {
    op_code heaviest = 0;
    for (op_code op = 0; op < OP_COUNT; op++)
        if (weights[op] > weights[heaviest]) heaviest = op;
    if (weights[heaviest] == 0) return OP_UNKNOWN;
    weights[heaviest] = 0;
    return heaviest;
}

static const char *short_name(op_code op) {
    static const char native[] = "native_";
    const char *name = ops[op].name + (ops[op].name[0] == '_');
    return strncmp(name, native, strlen(native)) == 0 ? name + strlen(native) : name;
}

// What a program does if it only moves elements.
static const char *name_of_move(const program *code) {
    if (code->schedule == SCHEDULE_ROUTINE) return routine_name(code->routine);
    const instruction *load = NULL;
    bool casts = false;
    EACH_INSTRUCTION(code, step) {
        if (step->code == DO_LOAD) load = step;
        casts |= step->code == DO_PRIMITIVE ||
                 (step->code == DO_STORE && load && step->storage != load->storage);
    }
    if (!load) return "fill";
    return casts ? "cast" : "copy";
}

// Leaves out a word that would leave no room for the digest.
static void add_word(char *name, const char *word) {
    const size_t length = strlen(name), room = KERNEL_NAME_SIZE - DIGEST_LENGTH - length;
    if (strlen(word) + 1 < room) snprintf(name + length, room, "_%s", word);
}

void name_kernel(kernel *unnamed, const task *const *tasks) {
    int weights[OP_COUNT] = {0};
    for (int i = 0; i < unnamed->section_count; i++) weigh(tasks[i], weights);
    char *name = unnamed->name;
    snprintf(name, KERNEL_NAME_SIZE, "wick");
    int named = 0;
    for (op_code op; named < MOST_NAMED && (op = take_heaviest(weights)) != OP_UNKNOWN; named++)
        add_word(name, short_name(op));
    if (named == 0) add_word(name, name_of_move(tasks[0]->code));
    snprintf(name + strlen(name), DIGEST_LENGTH + 1, "_%04x", (unsigned)(unnamed->hash >> 48));
}

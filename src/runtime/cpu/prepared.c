// Prepares a program for the interpreter: its blocks, its registers and its functions.
#include "runtime/cpu/prepared.h"

#include "runtime/cpu/scratch.h"
#include "support/base/numbers.h"

static void add_step(arena *memory, block *to, int index) {
    *ARENA_PUSH(memory, to->steps, to->count) = index;
}

static void make_blocks(arena *memory, interpreter *made) {
    const program *code = made->code;
    placement *places = ARENA_NEW(memory, placement, code->instruction_count);
    program_place(code, KEEP_NOTHING, places);
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code == DO_STORE || step->code == DO_PARTIAL_SUM)
            made->operations[step->operands[0]].is_stored = true;
        if (step->level == LEVEL_TASK) add_step(memory, &made->task_code, i);
        if (is_reduction(step)) add_step(memory, &made->reductions[step->phase], i);
        if (runs_in_row_code(step, step->phase)) add_step(memory, &made->row_code[step->phase], i);
        for (int loop = 0; loop < code->loop_count; loop++) {
            if (!(places[i].runs_in >> loop & 1)) continue;
            add_step(memory, &made->loops[loop], i);
            if (step->code == DO_SCAN) add_step(memory, &made->scans[loop], i);
        }
    }
}

static bool reads_every_lane(const program *code, const instruction *step, int operand) {
    if (runs_in_one_lane(step) || step->code == DO_END_LOOP) return false;
    if (step->code == DO_FOLD) return operand == 1;
    const bool is_index = is_indexed(step) && operand == (step->code == DO_STORE);
    return !is_index || has_lane_indices(code, step);
}

static void find_spread(interpreter *made) {
    EACH_INSTRUCTION(made->code, step) {
        for (int j = 0; j < step->operand_count; j++)
            made->operations[step->operands[j]].is_spread |=
                made->code->instructions[step->operands[j]].is_uniform &&
                reads_every_lane(made->code, step, j);
    }
}

static void choose_functions(interpreter *made) {
    for (int i = 0; i < made->code->instruction_count; i++) {
        const instruction *step = &made->code->instructions[i];
        operation *own = &made->operations[i];
        own->in_one_lane = runs_in_one_lane(step);
        memcpy(own->operands, step->operands, sizeof own->operands);
        if (step->code == DO_PRIMITIVE)
            own->primitive =
                ops_for_step(made, step)->primitives[step->op][operand_type(made->code, step)];
    }
}

// By instruction: the last that needs its value. Every round of a loop needs what it reads from
// outside.
static int *find_last_readers(arena *memory, const program *code) {
    int *last_readers = ARENA_NEW(memory, int, code->instruction_count);
    int open[PROGRAM_MAX_FOLD_DEPTH] = {0}, depth = 0;
    for (int i = 0; i < code->instruction_count; i++) {
        const instruction *step = &code->instructions[i];
        if (step->code == DO_LOOP) open[depth++] = i;
        for (int j = 0; j < step->operand_count; j++) {
            const int source = step->operands[j];
            last_readers[source] = i;
            for (int loop = depth - 1; loop >= 0 && open[loop] > source; loop--)
                last_readers[source] = code->instructions[open[loop]].slot;
        }
        if (step->code == DO_END_LOOP) depth--;
    }
    return last_readers;
}

// An element's register is free again after its last reader. Returns how many are used.
static size_t number_registers(arena *memory, interpreter *made) {
    const program *code = made->code;
    const int count = code->instruction_count;
    int *last_readers = find_last_readers(memory, code);
    size_t *spare = ARENA_NEW(memory, size_t, count), spare_count = 0, used = 0;
    for (int i = 0; i < count; i++) {
        const instruction *step = &code->instructions[i];
        // A fold's register is in use from the start of its loop.
        const bool can_reuse = step->level == LEVEL_ELEMENT && step->code != DO_FOLD;
        if (step->code != DO_STORE && step->code != DO_END_LOOP)
            made->operations[i].result = can_reuse && spare_count ? spare[--spare_count] : used++;
        // An accumulator may hold doubles for a tile of floats.
        if (is_reduction(step) || step->code == DO_SCAN || step->code == DO_LOOP) {
            made->operations[i].state = used;
            used += 2;
        }
        const bool ends_loop = step->code == DO_END_LOOP;
        for (int j = 0; j < (ends_loop ? i : step->operand_count); j++) {
            const int source = ends_loop ? j : step->operands[j];
            if (last_readers[source] != i || code->instructions[source].level != LEVEL_ELEMENT)
                continue;
            spare[spare_count++] = made->operations[source].result;
            last_readers[source] = -1;
        }
    }
    return used;
}

// The scratch starts with the values' addresses and the patterns' offsets.
static size_t header_bytes(const program *code) {
    return round_up(code->instruction_count * sizeof(void *) +
                        2 * code->pattern_count * sizeof(int64_t),
                    SCRATCH_ALIGNMENT);
}

const interpreter *interpreter_create(arena *memory, const program *code, const isa *set) {
    interpreter *made = ARENA_NEW(memory, interpreter, 1);
    *made = (interpreter){.code = code,
                          .ops = isa_ops_for(set, code),
                          .wide_ops = set->ops_64,
                          .at = program_record(code),
                          .operations = ARENA_NEW(memory, operation, code->instruction_count)};
    make_blocks(memory, made);
    find_spread(made);
    choose_functions(made);
    const size_t width = made->ops == set->ops_64 ? 8 : 4, header = header_bytes(code);
    const size_t used = number_registers(memory, made);
    for (made->tile = LARGEST_TILE; header + used * made->tile * width > SCRATCH_BYTES;
         made->tile /= 2)
        if (made->tile == SMALLEST_TILE)
            arena_raise(memory, WICK_LIMIT, "a kernel holds too many values");
    made->register_bytes = made->tile * width;
    for (int i = 0; i < code->instruction_count; i++) {
        made->operations[i].result = header + made->operations[i].result * made->register_bytes;
        made->operations[i].state = header + made->operations[i].state * made->register_bytes;
    }
    return made;
}

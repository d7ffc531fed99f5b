// What differs where the rows are scaled blocks, as those of int8 state are. Such a kernel moves
// about a dozen bytes for each element and decodes most of them, so it reaches the speed of memory
// only if it waits for memory once, and spends few instructions on each byte.
#include "runtime/cuda/source/codegen.h"
#include "runtime/cuda/source/products.h"

bool cuda_has_blocks(const section *part) {
    return !cuda_has_product(part) && (cuda_variant){.bits = part->variant}.blocks != NO_BLOCKS;
}

void cuda_load_in_first_loop(codegen *g) {
    EACH_STEP(g, i)
    if (is_loaded_first(step_at(g, i)) && g->places[i].runs_in) g->places[i].runs_in = 1;
}

const char *cuda_pack_name(const codegen *g, const instruction *step) {
    const bool has_words = cuda_layout(g, step) != LANES_SAME && g->variant.lanes % 4 == 0;
    return g->variant.blocks && step->storage == DTYPE_I8 && has_words ? "byte_pack" : "pack";
}

static bool shifts_by(const codegen *g, const instruction *step, primitive op, uint64_t bits) {
    if (!is_primitive(step, op) || step->type != TYPE_I32) return false;
    const instruction *count = step_at(g, step->operands[1]);
    return count->code == DO_LITERAL && count->bits == bits;
}

int cuda_stored_value(const codegen *g, const instruction *store) {
    const instruction *down = step_at(g, store->operands[0]);
    if (!g->variant.blocks || store->storage != DTYPE_I8 ||
        !shifts_by(g, down, PRIM_shift_right, 24))
        return store->operands[0];
    const instruction *up = step_at(g, down->operands[0]);
    const bool is_near = shifts_by(g, up, PRIM_shift_left, 24) &&
                         g->places[up->operands[0]].runs_in >> store->phase & 1 && !g->has_waves;
    return is_near ? up->operands[0] : store->operands[0];
}

// A quotient that is a whole number must be exact if it is then rounded down.
static bool rounds_to_whole_numbers(const codegen *g) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        const bool rounds = is_primitive(step, PRIM_floor) || is_primitive(step, PRIM_ceil) ||
                            is_primitive(step, PRIM_trunc) || is_primitive(step, PRIM_rint) ||
                            is_primitive(step, PRIM_fmod) || is_primitive(step, PRIM_to_i32) ||
                            is_primitive(step, PRIM_to_i64);
        if (rounds && type_is_float(operand_type(g->w.code, step))) return true;
    }
    return false;
}

bool cuda_write_quickly(codegen *g, const char *target, int index) {
    const instruction *step = step_at(g, index);
    const bool is_root = is_primitive(step, PRIM_sqrt);
    if (!g->variant.blocks || step->type != TYPE_F32 || step->level != LEVEL_ELEMENT ||
        !(is_root || is_primitive(step, PRIM_div)) || rounds_to_whole_numbers(g))
        return false;
    const phrase first = cuda_value(&g->w, step->operands[0]);
    if (is_root)
        write_line(&g->w, "%s = quick_sqrt(%s);", target, first.text);
    else
        write_line(&g->w, "%s = quick_div(%s, %s);", target, first.text,
                   cuda_value(&g->w, step->operands[1]).text);
    return true;
}

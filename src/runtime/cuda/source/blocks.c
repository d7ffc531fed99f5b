// What differs where the rows are scaled blocks, as those of int8 state are. Such a kernel moves
// about a dozen bytes for each element and decodes most of them, so it reaches the speed of memory
// only if it waits for memory once, and spends few instructions on each byte.
#include "runtime/cuda/source/codegen.h"
#include "runtime/cuda/source/products.h"

bool cuda_has_blocks(const section *part) {
    return !cuda_has_product(part) && (cuda_variant){.bits = part->variant}.blocks != NO_BLOCKS;
}

bool cuda_needs_block_library(const section *part) {
    EACH_INSTRUCTION(part->code, step) if (is_primitive(step, PRIM_rough_sqrt)) return true;
    return cuda_has_blocks(part);
}

void cuda_load_in_first_loop(codegen *g) {
    EACH_STEP(g, i)
    if (is_loaded_first(step_at(g, i)) && g->places[i].runs_in) g->places[i].runs_in = 1;
}

static bool has_words(const codegen *g, const instruction *access) {
    return g->variant.blocks && cuda_layout(g, access) != LANES_SAME && g->variant.lanes % 4 == 0;
}

// The first operand, if the instruction applies `op` to that and this literal. Otherwise -1.
static int operand_beside(const codegen *g, int index, primitive op, uint64_t literal) {
    if (index < 0) return -1;
    const instruction *step = step_at(g, index);
    if (!is_primitive(step, op) || step->type != TYPE_I32) return -1;
    const instruction *second = step_at(g, step->operands[1]);
    return second->code == DO_LITERAL && second->bits == literal ? step->operands[0] : -1;
}

// ---- Stores that pick their bytes ----

// A store takes its value's low bytes, so it needs no sign extension. Packing moves bytes anyway,
// so nor does it need a shift by its own width.
typedef struct stored_part {
    int value;
    bool is_shifted;
} stored_part;

static bool is_at_hand(const codegen *g, int index, const instruction *store) {
    return index >= 0 && g->places[index].runs_in >> store->phase & 1 && !g->has_waves;
}

static stored_part stored_part_of(const codegen *g, const instruction *store) {
    const stored_part whole = {store->operands[0], false};
    if (!g->variant.blocks || (store->storage != DTYPE_I8 && store->storage != DTYPE_I16))
        return whole;
    const int bits = 8 * dtypes[store->storage].size;
    const int raised = operand_beside(g, whole.value, PRIM_shift_right, 32 - bits);
    const int unextended = operand_beside(g, raised, PRIM_shift_left, 32 - bits);
    if (!is_at_hand(g, unextended, store)) return whole;
    const int unshifted = operand_beside(g, unextended, PRIM_shift_right, bits);
    return is_at_hand(g, unshifted, store) && has_words(g, store)
               ? (stored_part){unshifted, true}
               : (stored_part){unextended, false};
}

int cuda_stored_value(const codegen *g, const instruction *store) {
    return stored_part_of(g, store).value;
}

const char *cuda_pack_name(const codegen *g, const instruction *step) {
    if (step->code == DO_STORE && stored_part_of(g, step).is_shifted)
        return step->storage == DTYPE_I8 ? "second_byte_pack" : "upper_half_pack";
    return step->storage == DTYPE_I8 && has_words(g, step) ? "byte_pack" : "pack";
}

// ---- Loads that place their bytes ----

bool cuda_write_placed_byte(codegen *g, const char *target, int index) {
    const instruction *step = step_at(g, index);
    if (!g->variant.blocks || !is_primitive(step, PRIM_bit_or)) return false;
    const instruction *word = step_at(g, step->operands[1]);
    const int byte = operand_beside(g, step->operands[0], PRIM_bit_and, 0xff);
    if (byte < 0 || word->code != DO_LITERAL || (word->bits & 0xff) != 0) return false;
    const instruction *load = step_at(g, byte);
    const bool is_in_byte_pack = is_packed(g, load) && load->storage == DTYPE_I8 &&
                                 has_words(g, load) && load->level == LEVEL_ELEMENT;
    if (!is_in_byte_pack || g->has_waves) return false;
    write_line(&g->w, "%s = r%d[u].get_into(k, %s);", target, byte,
               cuda_value(&g->w, step->operands[1]).text);
    return true;
}

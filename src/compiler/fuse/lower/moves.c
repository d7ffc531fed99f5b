// Halves that are only moved travel as integers. A trip through float32 would change their NaNs.
#include "compiler/fuse/lower/lower.h"

typedef struct mover {
    lowering *l;
    dtype half;
    primitive round, to_bits;
    // The rest is by id, for the expressions that were there at the start.
    bool *is_read, *is_computed_on;
    bool *is_moved; // Some of its elements come straight from memory.
    expr **bits;
} mover;

static bool is_primitive(const expr *candidate, primitive op) {
    return candidate->kind == EXPR_PRIMITIVE && candidate->op == op;
}

// The first of the operands whose elements it passes on. All the later ones are such too.
static int first_passed(const mover *m, const expr *of) {
    if (of->kind == EXPR_VIEW || of->kind == EXPR_CAT || is_primitive(of, m->round)) return 0;
    return is_primitive(of, PRIM_select) || of->kind == EXPR_GATHER ? 1 : of->operand_count;
}

// Whether a `select` should pass on the bits of `a`. If `b` is computed and `a` is also used in
// arithmetic, it would have to be loaded twice, as floats and as bits.
static bool is_moved_choice(const mover *m, const expr *a, const expr *b) {
    if (!m->is_moved[a->id]) return false;
    return b->on_host || m->is_moved[b->id] || !m->is_computed_on[a->id];
}

static bool is_moved(const mover *m, const expr *of) {
    if (of->kind == EXPR_MEMORY) return of->storage == m->half;
    if (is_primitive(of, PRIM_select))
        return is_moved_choice(m, of->operands[1], of->operands[2]) ||
               is_moved_choice(m, of->operands[2], of->operands[1]);
    bool found = false;
    for (int i = first_passed(m, of); i < of->operand_count; i++)
        found |= m->is_moved[of->operands[i]->id];
    return found;
}

static mover *mover_create(lowering *l, dtype half) {
    const bool is_f16 = half == DTYPE_F16;
    const size_t count = l->pool->count;
    mover *m = ARENA_NEW(l->memory, mover, 1);
    *m = (mover){.l = l,
                 .half = half,
                 .round = is_f16 ? PRIM_round_f16 : PRIM_round_bf16,
                 .to_bits = is_f16 ? PRIM_bits_f16 : PRIM_bits_bf16,
                 .is_read = ARENA_NEW(l->memory, bool, count),
                 .is_computed_on = ARENA_NEW(l->memory, bool, count),
                 .is_moved = ARENA_NEW(l->memory, bool, count),
                 .bits = ARENA_NEW(l->memory, expr *, count)};
    for (size_t id = 0; id < count; id++) {
        const expr *reader = l->pool->all[id];
        for (int i = 0; i < reader->operand_count; i++) {
            m->is_read[reader->operands[i]->id] = true;
            m->is_computed_on[reader->operands[i]->id] |=
                i < first_passed(m, reader) || reader->kind == EXPR_GATHER;
        }
    }
    for (size_t id = 0; id < count; id++) m->is_moved[id] = is_moved(m, l->pool->all[id]);
    return m;
}

static expr *bits_of(const mover *m, expr *source) {
    if (m->is_moved[source->id]) return m->bits[source->id];
    if (is_primitive(source, m->round)) source = source->operands[0];
    return apply1(m->l, m->to_bits, source);
}

static expr *as_bits(const mover *m, const expr *moved) {
    if (is_primitive(moved, m->round)) return bits_of(m, moved->operands[0]);
    expr made = *moved;
    made.type = TYPE_I32;
    if (dtype_is_half(made.storage)) made.storage = DTYPE_I16;
    made.operands = arena_copy(m->l->memory, moved->operands, moved->operand_count, sizeof(expr *));
    for (int i = first_passed(m, moved); i < moved->operand_count; i++)
        made.operands[i] = bits_of(m, made.operands[i]);
    return expr_intern(m->l->pool, made);
}

// With a stack of its own, since a chain of views can be thousands long.
static expr *find_bits(const mover *m, const expr *top) {
    const expr **stack = NULL;
    size_t depth = 0, capacity = 0;
    for (const expr *next = top; next;) {
        const expr *missing = NULL;
        for (int i = first_passed(m, next); i < next->operand_count && !missing; i++)
            if (m->is_moved[next->operands[i]->id] && !m->bits[next->operands[i]->id])
                missing = next->operands[i];
        if (missing) {
            if (depth == capacity) (void)ARENA_PUSH(m->l->memory, stack, capacity);
            stack[depth++] = next;
            next = missing;
        } else {
            m->bits[next->id] = as_bits(m, next);
            next = depth ? stack[--depth] : NULL;
        }
    }
    return m->bits[top->id];
}

void prepare_halves(lowering *l, dtype half) {
    const mover *m = NULL;
    for (output *each = l->out->outputs; each < l->out->outputs + l->out->output_count; each++) {
        if (each->storage != half) continue;
        if (!m) m = mover_create(l, half);
        const expr *value = each->value;
        if (m->is_moved[value->id]) {
            each->value = find_bits(m, value);
            each->storage = DTYPE_I16;
        } else if (is_primitive(value, m->round) && !m->is_read[value->id]) {
            each->value = value->operands[0]; // The store rounds.
        }
    }
}

// Halves and float8s that are only moved travel as integers. A trip through float32 would change
// their NaNs.
#include "compiler/fuse/lower/lower.h"

typedef struct usage {
    bool is_read, is_computed_on;
    bool is_moved; // Some of its elements come straight from memory, or from a bit cast.
    expr *bits;
    const expr *reader; // In find_bits: what waits for these bits.
} usage;

typedef struct mover {
    lowering *l;
    const float_format *format;
    usage *by_id; // For the expressions that were there at the start.
} mover;

static bool is_primitive(const expr *candidate, primitive op) {
    return candidate->kind == EXPR_PRIMITIVE && candidate->op == op;
}

// The first of the operands whose elements it passes on. All the later ones are such too.
static int first_passed(const mover *m, const expr *of) {
    if (of->kind == EXPR_VIEW || of->kind == EXPR_CAT || is_primitive(of, m->format->round))
        return 0;
    if (of->kind == EXPR_GATHER) return of->operand_count - 1;
    return is_primitive(of, PRIM_select) ? 1 : of->operand_count;
}

// Whether a `select` should pass on the bits of `a`. If `b` is computed and `a` is also used in
// arithmetic, it would have to be loaded twice, as floats and as bits.
static bool is_moved_choice(const mover *m, const expr *a, const expr *b) {
    if (!m->by_id[a->id].is_moved) return false;
    return b->on_host || m->by_id[b->id].is_moved || !m->by_id[a->id].is_computed_on;
}

static bool is_moved(const mover *m, const expr *of) {
    if (of->on_host) return false;
    if (of->kind == EXPR_MEMORY) return of->storage == m->format->dtype;
    if (is_primitive(of, m->format->decode)) return true;
    if (is_primitive(of, PRIM_select))
        return is_moved_choice(m, of->operands[1], of->operands[2]) ||
               is_moved_choice(m, of->operands[2], of->operands[1]);
    bool found = false;
    for (int i = first_passed(m, of); i < of->operand_count; i++)
        found |= m->by_id[of->operands[i]->id].is_moved;
    return found;
}

static void find_usage(mover *m) {
    const expr_pool *pool = m->l->pool;
    m->by_id = ARENA_NEW(m->l->memory, usage, pool->count);
    for (size_t id = 0; id < pool->count; id++) {
        const expr *reader = pool->all[id];
        for (int i = 0; i < reader->operand_count; i++) {
            usage *operand = &m->by_id[reader->operands[i]->id];
            operand->is_read = true;
            operand->is_computed_on |= i < first_passed(m, reader) || reader->kind == EXPR_GATHER;
        }
    }
    for (size_t id = 0; id < pool->count; id++) m->by_id[id].is_moved = is_moved(m, pool->all[id]);
}

static dtype integer_dtype(const float_format *format) {
    return dtype_is_half(format->dtype) ? DTYPE_I16 : DTYPE_U8;
}

static expr *bits_of(const mover *m, expr *source) {
    if (m->by_id[source->id].is_moved) return m->by_id[source->id].bits;
    if (is_primitive(source, m->format->round)) source = source->operands[0];
    return apply1(m->l, m->format->bits, source);
}

static expr *as_bits(const mover *m, const expr *moved) {
    if (is_primitive(moved, m->format->round)) return bits_of(m, moved->operands[0]);
    if (is_primitive(moved, m->format->decode)) return moved->operands[0];
    expr made = *moved;
    made.type = TYPE_I32;
    if (dtype_is_narrow_float(made.storage)) made.storage = integer_dtype(m->format);
    made.operands = arena_copy(m->l->memory, moved->operands, moved->operand_count, sizeof(expr *));
    for (int i = first_passed(m, moved); i < moved->operand_count; i++)
        made.operands[i] = bits_of(m, made.operands[i]);
    return expr_intern(m->l->pool, made);
}

// The first operand whose bits are needed for those of `moved`, and are not known yet. Or NULL.
static const expr *first_missing(const mover *m, const expr *moved) {
    for (int i = first_passed(m, moved); i < moved->operand_count; i++) {
        const usage *operand = &m->by_id[moved->operands[i]->id];
        if (operand->is_moved && !operand->bits) return moved->operands[i];
    }
    return NULL;
}

// Depth first, but without recursion, since a chain of views can be thousands long.
static expr *find_bits(const mover *m, const expr *top) {
    for (const expr *next = top; !m->by_id[top->id].bits;) {
        const expr *missing = first_missing(m, next);
        if (missing)
            m->by_id[missing->id].reader = next;
        else
            m->by_id[next->id].bits = as_bits(m, next);
        next = missing ? missing : m->by_id[next->id].reader;
    }
    return m->by_id[top->id].bits;
}

expr *bits_of_narrow_float(lowering *l, expr *source, dtype type) {
    mover m = {.l = l, .format = format_of_dtype(type)};
    find_usage(&m);
    return m.by_id[source->id].is_moved ? find_bits(&m, source) : bits_of(&m, source);
}

static void prepare_outputs(lowering *l, dtype type) {
    mover m = {.l = l, .format = format_of_dtype(type)};
    for (output *each = l->out->outputs; each < l->out->outputs + l->out->output_count; each++) {
        if (each->storage != type) continue;
        if (!m.by_id) find_usage(&m);
        const expr *value = each->value;
        if (m.by_id[value->id].is_moved) {
            each->value = find_bits(&m, value);
            each->storage = integer_dtype(m.format);
        } else if (is_primitive(value, m.format->round) && !m.by_id[value->id].is_read) {
            each->value = value->operands[0]; // The store rounds.
        }
    }
}

void prepare_narrow_floats(lowering *l) {
    for (dtype type = 0; type < DTYPE_COUNT; type++)
        if (dtype_is_narrow_float(type)) prepare_outputs(l, type);
}

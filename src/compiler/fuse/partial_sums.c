// A norm's backward sums the same elements along their rows and down their columns. No loop nest
// does both, so each would read them all. Instead, the pass over the rows also sums the columns of
// each block of rows, and a later stage adds up those few partial sums.
//
// Whether a column sum will land beside the rows' reductions is known only after fusion. So all the
// likely ones are rewritten, and if some then land elsewhere, fusion starts again without those.
#include "compiler/fuse/fusion.h"

enum { MOST_TRIES = 2, MOST_REDUCTIONS = 256 };

typedef struct rewriter {
    arena *memory;
    const decomposition *original;
    const target_description *target;
    const expr **reductions;
    size_t reduction_count;
    bool *is_chosen; // By id in the original.
} rewriter;

static bool has_sides(const expr *reduction, int64_t rows, int64_t row_length) {
    return reduction->length == rows && dims_length(reduction->reduced) == row_length;
}

// Whether `rows` keeps as many points as `sum` reduces, and the other way round.
static bool crosses(const expr *sum, const expr *rows) {
    return sum != rows && has_sides(rows, dims_length(sum->reduced), sum->length);
}

static bool runs_along_the_index(const expr *reduction) {
    return reduction->reduced->stride[reduction->reduced->rank - 1] == 1;
}

// A sum may be of a permuted tensor, and so run along its own index, and yet cross the rows in
// memory. Only where it is square could the rows' own sums be mistaken for it.
static bool is_likely(const rewriter *r, const expr *sum) {
    if (sum->reduction != WICK_SUM || !type_is_float(sum->type)) return false;
    if (has_sides(sum, sum->length, sum->length) && runs_along_the_index(sum)) return false;
    for (size_t i = 0; i < r->reduction_count; i++)
        if (crosses(sum, r->reductions[i]) && r->reductions[i]->reduced->rank == 1 &&
            runs_along_the_index(r->reductions[i]))
            return true;
    return false;
}

static int64_t blocks_for(const rewriter *r, const expr *sum) {
    const int64_t rows = dims_length(sum->reduced);
    int words = 0;
    for (size_t i = 0; i < r->reduction_count; i++) {
        const expr *other = r->reductions[i];
        if (r->is_chosen[other->id] && has_sides(other, sum->length, rows))
            words += type_size(other->type) / 4;
    }
    return r->target->partial_sum_blocks(rows, sum->length, words);
}

static void find_reductions(rewriter *r) {
    const expr_pool *pool = &r->original->pool;
    bool *is_live = ARENA_NEW(r->memory, bool, pool->count);
    for (size_t i = 0; i < r->original->output_count; i++)
        is_live[r->original->outputs[i].value->id] = true;
    for (size_t id = pool->count; id-- > 0;) {
        const expr *value = pool->all[id];
        if (!is_live[id] && value->kind != EXPR_TOTAL) continue;
        for (int i = 0; i < value->operand_count; i++) is_live[value->operands[i]->id] = true;
        if (value->kind == EXPR_REDUCE && r->reduction_count < MOST_REDUCTIONS)
            *ARENA_PUSH(r->memory, r->reductions, r->reduction_count) = value;
    }
}

// By id, the blocks of each chosen sum. NULL if the target wants none of them.
static int64_t *find_blocks(const rewriter *r) {
    int64_t *blocks = NULL;
    for (size_t i = 0; i < r->reduction_count; i++) {
        const expr *sum = r->reductions[i];
        const int64_t count = r->is_chosen[sum->id] ? blocks_for(r, sum) : 0;
        if (count == 0) continue;
        if (!blocks) blocks = ARENA_NEW(r->memory, int64_t, r->original->pool.count);
        blocks[sum->id] = count;
    }
    return blocks;
}

// The partial sums keep the id of `sum` as their index.
static expr *summed_by_blocks(expr_pool *pool, expr sum, int64_t blocks) {
    expr *partial = expr_intern(pool, (expr){.kind = EXPR_PARTIAL_SUMS,
                                             .type = sum.type,
                                             .operands = sum.operands,
                                             .operand_count = 1,
                                             .length = blocks * sum.length,
                                             .reduction = WICK_SUM,
                                             .index = sum.id,
                                             .layout = sum.reduced,
                                             .reduced = sum.layout});
    sum.operands = &partial;
    sum.layout = &(dims){.rank = 1, .size = {sum.length}, .stride = {1}};
    sum.reduced = &(dims){.rank = 1, .size = {blocks}, .stride = {sum.length}};
    return expr_intern(pool, sum);
}

// Operands must have smaller ids than their readers, so every expression is made again.
static const decomposition *rewritten(const rewriter *r, const int64_t *blocks) {
    const decomposition *from = r->original;
    decomposition *to = arena_copy(r->memory, from, 1, sizeof *from);
    to->pool = (expr_pool){.memory = r->memory};
    expr **copies = ARENA_NEW(r->memory, expr *, from->pool.count);
    for (size_t id = 0; id < from->pool.count; id++) {
        expr copy = *from->pool.all[id];
        copy.operands = ARENA_NEW(r->memory, expr *, copy.operand_count);
        for (int i = 0; i < copy.operand_count; i++)
            copy.operands[i] = copies[from->pool.all[id]->operands[i]->id];
        to->pool.op = copy.made_by;
        copies[id] = blocks[id] ? summed_by_blocks(&to->pool, copy, blocks[id])
                                : expr_intern(&to->pool, copy);
    }
    to->outputs = arena_copy(r->memory, from->outputs, from->output_count, sizeof(output));
    for (output *each = to->outputs; each < to->outputs + to->output_count; each++) {
        each->value = copies[each->value->id];
        if (!each->index) continue;
        each->index = copies[each->index->id];
        each->mask = copies[each->mask->id];
    }
    to->requirements =
        arena_copy(r->memory, from->requirements, from->requirement_count, sizeof(requirement));
    for (size_t i = 0; i < to->requirement_count; i++)
        to->requirements[i].step = copies[to->requirements[i].step]->id;
    return to;
}

static bool can_have_partial_sums(const task *work, const expr *partial) {
    const program *code = work->code;
    return code->schedule == SCHEDULE_ROWS && code->reduction_count > 0 &&
           code->fold_count + code->scan_count == 0 &&
           work->outer_count == dims_length(partial->layout);
}

// Gives how many there were.
static int drop_misplaced(const rewriter *r, const fusion *f) {
    int count = 0;
    for (const task *work = f->tasks; work < f->tasks + f->task_count; work++) {
        EACH_INSTRUCTION(work->code, step) {
            if (step->code != DO_PARTIAL_SUM) continue;
            const expr *partial = f->source->pool.all[work->pointers[step->slot].index];
            if (can_have_partial_sums(work, partial)) continue;
            r->is_chosen[partial->index] = false;
            count++;
        }
    }
    return count;
}

void fuse_with_partial_sums(fusion *f, arena *lasting) {
    rewriter r = {.memory = lasting, .original = f->source, .target = f->call->target};
    if (!r.target->partial_sum_blocks || f->call->listed) return fuse(f, lasting);
    find_reductions(&r);
    r.is_chosen = ARENA_NEW(lasting, bool, r.original->pool.count);
    for (size_t i = 0; i < r.reduction_count; i++)
        r.is_chosen[r.reductions[i]->id] = is_likely(&r, r.reductions[i]);
    const int64_t *blocks;
    for (int tries = 0; tries < MOST_TRIES && (blocks = find_blocks(&r)); tries++) {
        f->source = rewritten(&r, blocks);
        fuse(f, lasting);
        if (drop_misplaced(&r, f) == 0) return;
    }
    f->source = r.original;
    fuse(f, lasting);
}

// Finds the roots, and gives each its stage and its anchor.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

enum { MOST_STAGES_REPEATED = 4 };

// The stage of an update to a tensor that all positions share. They all read it first, and their
// plans may have more stages than this one.
#define AFTER_EVERY_PLAN (EXPR_LIMIT * STAGES_PER_EPOCH)

static int64_t epoch_start(const fusion *f, const expr *total) {
    return f->source->totals[total->index].epoch * STAGES_PER_EPOCH;
}

// The first stage that can use the value.
static int64_t ready_stage(const fusion *f, const expr *value) {
    if (value->kind == EXPR_TOTAL) return epoch_start(f, value) + STAGES_PER_EPOCH;
    return f->states[value->id].stage + is_stored(f, value);
}

static const expr *anchor_for_reader(const fusion *f, const expr *value) {
    return is_stored(f, value) ? NULL : f->states[value->id].anchor;
}

// What is read other than element by element is in memory from the first attempt on.
static void store_what_must_be(fusion *f, const expr *value) {
    if (value->kind == EXPR_GATHER && gathered_source(value)->kind != EXPR_MEMORY)
        f->expr_marks[gathered_source(value)->id].temporary = STORED_GATHERED;
    if (value->kind == EXPR_PARTIAL_SUMS) f->expr_marks[value->id].temporary = STORED_PARTIAL_SUMS;
    // The loops over blocks have no room for other rows.
    if (f->source->has_blocks && value->kind == EXPR_REDUCE)
        f->expr_marks[value->id].temporary = STORED_OTHER_ROWS;
    if (value->kind != EXPR_ROUTINE) return;
    f->expr_marks[value->id].temporary = STORED_ROUTINE;
    for (int i = 0; i < routine_inputs(value->index); i++)
        if (value->operands[i]->kind != EXPR_MEMORY)
            f->expr_marks[value->operands[i]->id].temporary = STORED_ROUTINE_OPERAND;
}

// Every total is live: a position that does not read it must still add to it.
static void find_live(fusion *f) {
    const decomposition *source = f->source;
    for (size_t i = 0; i < source->output_count; i++)
        EACH_OUTPUT_OPERAND(&source->outputs[i], each) f->states[(*each)->id].is_live = true;
    for (size_t id = source->pool.count; id-- > 0;) {
        const expr *value = source->pool.all[id];
        f->states[id].is_live |= value->kind == EXPR_TOTAL;
        if (!f->states[id].is_live) continue;
        for (int i = 0; i < value->operand_count; i++)
            f->states[value->operands[i]->id].is_live = true;
        store_what_must_be(f, value);
    }
}

// Finds the stage, the depth and the anchor from those of the operands.
static void inherit_state(fusion *f, const expr *value) {
    int64_t stage = value->kind == EXPR_TOTAL ? epoch_start(f, value) : 0;
    const expr *anchor = NULL;
    int deepest = 0;
    bool runs_folds = value->kind == EXPR_FOLD;
    for (int i = 0; i < value->operand_count; i++) {
        stage = max_i64(stage, ready_stage(f, value->operands[i]));
        deepest = (int)max_i64(deepest, f->states[value->operands[i]->id].depth);
        runs_folds |=
            f->states[value->operands[i]->id].runs_folds && !is_stored(f, value->operands[i]);
        const expr *inherited = anchor_for_reader(f, value->operands[i]);
        if (inherited && (!anchor || inherited->id > anchor->id)) anchor = inherited;
    }
    f->states[value->id].stage = stage;
    f->states[value->id].runs_folds = runs_folds;
    f->states[value->id].depth = deepest + (is_pointwise(value) && !value->on_host);
    f->states[value->id].anchor = value->reduced || value->kind == EXPR_TOTAL ? value : anchor;
}

static bool have_same_rows(const expr *a, const expr *b) {
    return dims_equal(a->layout, b->layout) && dims_equal(a->reduced, b->reduced);
}

// The reduction in whose loops a temporary is stored for the sake of other rows, or else NULL.
static const expr *shareable_rows(const fusion *f, const expr *value) {
    const marks *own = &f->expr_marks[value->id];
    const expr *anchor = f->states[value->id].anchor;
    const bool is_shareable =
        (own->temporary == STORED_OTHER_ROWS || own->temporary == STORED_GATHERED) &&
        !own->is_awaited;
    return is_shareable && anchor && anchor->kind == EXPR_REDUCE && anchor->length == value->length
               ? anchor
               : NULL;
}

// A stage in which a value can be had, if the reductions of `rows` are computed there too.
typedef struct earliest {
    int64_t stage;
    const expr *rows;
} earliest;

static earliest earliest_operand(const fusion *f, const expr *reader, int operand) {
    const expr *source = reader->operands[operand];
    const expr_state *state = &f->states[source->id];
    if (!is_stored(f, source)) return (earliest){state->early_stage, state->early_rows};
    const expr *rows = operand < pointwise_operands(reader) ? shareable_rows(f, source) : NULL;
    return (earliest){rows ? state->stage : ready_stage(f, source), rows};
}

// If a norm's mean and variance are both stored, the second need not wait for the first. It takes
// the same stage, where a walk computes the mean and does not load it, so one pass makes both.
static void share_stage(fusion *f, const expr *value) {
    expr_state *own = &f->states[value->id];
    bool is_possible = value->kind != EXPR_TOTAL && value->kind != EXPR_ROUTINE;
    for (int i = 0; i < value->operand_count && is_possible; i++) {
        const earliest source = earliest_operand(f, value, i);
        own->early_stage = max_i64(own->early_stage, source.stage);
        if (!source.rows) continue;
        is_possible = !own->early_rows || have_same_rows(own->early_rows, source.rows);
        own->early_rows = source.rows;
    }
    if (is_possible && own->early_rows && value->reduced)
        is_possible = value->kind == EXPR_REDUCE && have_same_rows(value, own->early_rows);
    if (!is_possible || own->early_stage == own->stage) {
        own->early_stage = own->stage;
        own->early_rows = NULL;
    } else if (shareable_rows(f, value) && have_same_rows(own->anchor, own->early_rows)) {
        own->stage = own->early_stage;
        f->shares_stages = true;
    }
}

// Computing a value again is cheaper than storing it, but a chain of stages that each start from
// the inputs would take quadratic time.
static void limit_repeats(fusion *f, const expr *value) {
    expr_state *own = &f->states[value->id];
    for (int i = 0; i < value->operand_count; i++) {
        const expr *source = value->operands[i];
        if (is_stored(f, source) || source->on_host) continue;
        const bool is_earlier =
            is_pointwise(source) && !source->counter && f->states[source->id].stage < own->stage;
        const int repeats = f->states[source->id].repeats + is_earlier;
        if (repeats > MOST_STAGES_REPEATED)
            make_temporary(f, source, STORED_MANY_STAGES);
        else if (repeats > own->repeats)
            own->repeats = repeats;
    }
}

// A root can share its anchor's loops if it has an element for each row, or for each point.
// Otherwise the anchor must be stored.
static root anchored(fusion *f, root made) {
    const expr *anchor = made.anchor;
    if (!anchor || anchor->kind == EXPR_TOTAL || anchor->kind == EXPR_PARTIAL_SUMS) return made;
    made.per_row = anchor->kind == EXPR_REDUCE && made.length == anchor->length;
    if (made.per_row || made.length == dims_length(anchor->layout) * dims_length(anchor->reduced))
        return made;
    make_temporary(f, anchor, anchor->kind == EXPR_SCAN ? STORED_SCAN_MISFITS : STORED_OTHER_ROWS);
    made.anchor = NULL;
    return made;
}

static void add_root(fusion *f, root made) {
    made = anchored(f, made);
    *ARENA_PUSH(&f->memory, f->roots, f->root_count) = made;
}

static root stored_root(const fusion *f, const expr *value) {
    return (root){.value = value,
                  .marks = &f->expr_marks[value->id],
                  .length = value->length,
                  .stage = f->states[value->id].stage,
                  .anchor = f->states[value->id].anchor};
}

root lookahead_root(fusion *f, const expr *value) {
    root made = stored_root(f, value);
    made.lost_anchor = made.anchor && made.anchor != value && is_stored(f, made.anchor);
    if (made.lost_anchor) made.anchor = NULL;
    return anchored(f, made);
}

static void add_stored_roots(fusion *f) {
    for (size_t id = 0; id < f->source->pool.count; id++) {
        const expr *value = f->source->pool.all[id];
        if (f->states[id].is_live && is_stored(f, value)) add_root(f, stored_root(f, value));
    }
}

// A result that is stored only for the sake of other readers is written by the code that stores it.
static bool is_written_with_its_temporary(const fusion *f, const root *r) {
    const temporary_reason reason = f->expr_marks[r->value->id].temporary;
    return (reason == STORED_GATHERED || reason == STORED_REPEATED_FOLD) &&
           is_pointwise(r->value) && !is_update(f, r->output) && !r->marks->alone;
}

static bool reads_what_is_updated(const fusion *f, const expr *routine) {
    const expr *source = routine->operands[routine_inputs(routine->index) - 1];
    for (size_t i = 0; i < f->source->output_count && source->kind == EXPR_MEMORY; i++)
        if (f->source->outputs[i].argument == source->index) return true;
    return false;
}

// The routine whose array is just what a result's memory should hold, or NULL. An update of its
// source must follow it, which only a later stage ensures.
static const expr *routine_that_fills(const fusion *f, const output *out) {
    const expr *view = out->value->kind == EXPR_VIEW ? out->value : NULL;
    const expr *found = view ? view->operands[0] : out->value;
    if (found->kind != EXPR_ROUTINE || f->states[found->id].home || is_update(f, out) || out->once)
        return NULL;
    const dims dense = {.rank = 1, .size = {found->length}, .stride = {1}};
    const bool lies_alike = out->value->length == found->length && out->offset == 0 &&
                            (!view || view->offset == 0) &&
                            dims_equal(&out->layout, view ? view->layout : &dense);
    const bool fills = lies_alike && out->storage == temporary_storage(found);
    return fills && !reads_what_is_updated(f, found) ? found : NULL;
}

static void add_output_roots(fusion *f) {
    for (size_t i = 0; i < f->source->output_count; i++) {
        const output *out = &f->source->outputs[i];
        const expr *filler = routine_that_fills(f, out);
        if (filler) {
            f->states[filler->id].home = out;
            continue;
        }
        // An indexed store has pointwise loops, so a walk stores any reduction that it needs.
        root made = {.value = out->value,
                     .output = out,
                     .marks = &f->output_marks[i],
                     .length = dims_length(&out->layout),
                     .anchor = out->index ? NULL : anchor_for_reader(f, out->value),
                     .once = out->once};
        EACH_OUTPUT_OPERAND(out, each) made.stage = max_i64(made.stage, ready_stage(f, *each));
        if (is_written_with_its_temporary(f, &made)) {
            made.stage = f->states[out->value->id].stage;
            made.anchor = f->states[out->value->id].anchor;
        }
        add_root(f, made);
    }
}

// A result waits for a later stage that computes its reduction in any case.
static void delay_results(fusion *f) {
    const int64_t *last_stages = NULL;
    for (root *r = f->roots; r < f->roots + f->root_count; r++) {
        if (!r->output || !r->anchor || is_stored(f, r->value)) continue;
        if (!last_stages) last_stages = find_last_stages(f);
        r->stage = last_stages[r->anchor->id];
    }
}

// Inputs change last, so that every earlier stage reads them as they were.
static void delay_updates(fusion *f) {
    int64_t last = 0;
    for (size_t i = 0; i < f->root_count; i++) last = max_i64(last, f->roots[i].stage);
    for (root *r = f->roots; r < f->roots + f->root_count; r++) {
        if (!r->output || !is_update(f, r->output)) continue;
        // An update such as a running mean waits in a temporary, or that stage would reduce again.
        if (r->per_row && r->stage < last) make_temporary(f, r->value, STORED_UPDATE_WAITS);
        r->stage = (r->once ? AFTER_EVERY_PLAN : last) + r->marks->delayed;
        f->hazards[r->output->argument].writers[r->output->offset] = r;
    }
}

void find_roots(fusion *f) {
    const expr_pool *pool = &f->source->pool;
    f->states = ARENA_NEW(&f->memory, expr_state, pool->count);
    f->waiting = ARENA_NEW(&f->memory, int, pool->count);
    f->unchanged_bytes = ARENA_NEW(&f->memory, int64_t, argument_count(f->call->graph));
    f->hazards = ARENA_NEW(&f->memory, hazards, argument_count(f->call->graph));
    find_live(f);
    for (size_t id = 0; id < pool->count; id++) {
        if (!f->states[id].is_live) continue;
        inherit_state(f, pool->all[id]);
        const size_t known = f->fresh_count;
        if (f->limits_repeats) limit_repeats(f, pool->all[id]);
        if (f->collects_marks && f->fresh_count > known) inherit_state(f, pool->all[id]);
        share_stage(f, pool->all[id]);
    }
    add_stored_roots(f);
    add_output_roots(f);
    delay_results(f);
    delay_updates(f);
}

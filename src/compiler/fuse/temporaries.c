// Gives each temporary its place. Once the last stage that reads it is over, others take that.
#include "compiler/fuse/fusion.h"
#include "support/base/numbers.h"

#include <stdlib.h>

// With more holes than this, the search for one would cost more than the memory is worth.
enum { ALIGNMENT = 256, MOST_HOLES = 64 };

static void extend(int64_t *until, int64_t stage) {
    *until = max_i64(*until, stage);
}

int64_t *find_last_stages(fusion *f) {
    const expr_pool *pool = &f->source->pool;
    int64_t *last = ARENA_NEW(&f->memory, int64_t, pool->count);
    for (const root *r = f->roots; r < f->roots + f->root_count; r++) {
        extend(&last[r->value->id], r->stage);
        if (r->output) EACH_OUTPUT_OPERAND(r->output, each) extend(&last[(*each)->id], r->stage);
    }
    for (size_t id = pool->count; id-- > 0;) {
        const expr *value = pool->all[id];
        const int64_t last_computed = is_stored(f, value) ? f->states[id].stage : last[id];
        for (int i = 0; i < value->operand_count; i++)
            extend(&last[value->operands[i]->id], last_computed);
    }
    return last;
}

// The others are stored so that their readers can reach them by the index itself.
static bool may_lie_otherwise(const fusion *f, const expr *value) {
    const marks *own = &f->expr_marks[value->id];
    const bool only_saves_work = own->temporary == STORED_MANY_STAGES ||
                                 own->temporary == STORED_MANY_GROUPS ||
                                 own->temporary == STORED_KERNEL_FULL;
    return (only_saves_work || own->temporary == STORED_UPDATE_HAZARD) && is_pointwise(value) &&
           !own->in_index_order && !f->source->has_blocks;
}

// The layout of all the outputs that have the value's elements in its own order, or NULL if they
// differ, or if that is no permutation.
static const dims *layout_of_family(fusion *f, const expr *value) {
    const dims *found = NULL;
    for (const output *out = f->source->outputs; out < f->source->outputs + f->source->output_count;
         out++) {
        if (out->index || out->value->length != value->length ||
            !are_related(f->families, value, out->value) ||
            relative_order(&f->memory, f->families, value, out->value))
            continue;
        if (out->layout.rank == 1 || (found && !dims_equal(found, &out->layout))) return NULL;
        found = &out->layout;
    }
    return found && fills_its_span(found) ? found : NULL;
}

// Among images with their channels last, a temporary in the order of its index would be transposed
// on its way out and on its way back.
void lay_out_temporaries(fusion *f) {
    bool is_any_permuted = false;
    for (size_t i = 0; i < f->source->output_count; i++)
        is_any_permuted |= f->source->outputs[i].layout.rank > 1;
    for (const root *r = f->roots; r < f->roots + f->root_count && is_any_permuted; r++)
        if (!r->output && may_lie_otherwise(f, r->value))
            f->states[r->value->id].layout = layout_of_family(f, r->value);
}

typedef struct range {
    int64_t start, end;
} range;

typedef struct space {
    range holes[MOST_HOLES]; // No two touch.
    int hole_count;
    int64_t end;
} space;

static int64_t bytes_of(range some) {
    return some.end - some.start;
}

static void remove_hole(space *all, int index) {
    all->holes[index] = all->holes[--all->hole_count];
}

// The smallest hole that is large enough, or else the end, with any hole just before that.
static int64_t take(space *all, int64_t bytes) {
    int best = -1, last = -1;
    for (int i = 0; i < all->hole_count; i++) {
        const int64_t room = bytes_of(all->holes[i]);
        if (room >= bytes && (best < 0 || room < bytes_of(all->holes[best]))) best = i;
        if (all->holes[i].end == all->end) last = i;
    }
    if (best < 0) best = last;
    const int64_t start = best < 0 ? all->end : all->holes[best].start;
    extend(&all->end, start + bytes);
    if (best < 0) return start;
    all->holes[best].start += bytes;
    if (bytes_of(all->holes[best]) <= 0) remove_hole(all, best);
    return start;
}

static void give_back(space *all, range freed) {
    for (int i = all->hole_count; i-- > 0;) {
        const range hole = all->holes[i];
        if (hole.end != freed.start && hole.start != freed.end) continue;
        freed = (range){min_i64(hole.start, freed.start), max_i64(hole.end, freed.end)};
        remove_hole(all, i);
    }
    if (all->hole_count < MOST_HOLES) {
        all->holes[all->hole_count++] = freed;
        return;
    }
    range *smallest = all->holes;
    for (range *hole = all->holes; hole < all->holes + MOST_HOLES; hole++)
        if (bytes_of(*hole) < bytes_of(*smallest)) smallest = hole;
    if (bytes_of(*smallest) < bytes_of(freed)) *smallest = freed;
}

static int compare_ends(const void *left, const void *right) {
    const temporary *a = left, *b = right;
    if (a->last_stage != b->last_stage) return a->last_stage < b->last_stage ? -1 : 1;
    return a->expr_id - b->expr_id;
}

static void list_temporaries(fusion *f) {
    const int64_t *last_stages = NULL;
    for (const group *each = f->groups; each < f->groups + f->group_count; each++) {
        for (const root *r = each->first; r; r = r->next) {
            const expr *value = r->value;
            if (r->output || value->kind == EXPR_TOTAL || f->states[value->id].home) continue;
            if (!last_stages) last_stages = find_last_stages(f);
            *ARENA_PUSH(&f->memory, f->temporaries, f->temporary_count) =
                (temporary){.expr_id = value->id,
                            .reason = f->expr_marks[value->id].temporary,
                            .type = value->type,
                            .storage = temporary_storage(value),
                            .length = value->length,
                            .first_stage = r->stage,
                            .last_stage = last_stages[value->id],
                            .bytes = round_up(value->length * dtypes[temporary_storage(value)].size,
                                              ALIGNMENT)};
        }
    }
}

void place_temporaries(fusion *f) {
    list_temporaries(f);
    const size_t count = f->temporary_count;
    if (count == 0) return;
    temporary *ending = arena_copy(&f->memory, f->temporaries, count, sizeof *ending);
    qsort(ending, count, sizeof *ending, compare_ends);
    space all = {0};
    for (temporary *next = f->temporaries; next < f->temporaries + count; next++) {
        for (; ending->last_stage < next->first_stage; ending++) {
            const int64_t start = f->states[ending->expr_id].temporary_offset;
            give_back(&all, (range){start, start + ending->bytes});
        }
        next->offset = take(&all, next->bytes);
        f->states[next->expr_id].temporary_offset = next->offset;
        if (all.end > INT64_MAX / 2)
            arena_raise(&f->memory, WICK_LIMIT, "the temporaries would not fit in any memory");
    }
    f->temporary_bytes = all.end;
}

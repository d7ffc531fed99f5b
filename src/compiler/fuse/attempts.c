// Makes attempts at fusion until one sets no mark.
#include "compiler/fuse/blocks.h"
#include "compiler/fuse/products.h"

// The first attempts stop at their first mark, which is enough for real graphs. A long chain would
// take one for each link, so past either bound an attempt collects all the marks that it can.
enum { ONE_MARK_ATTEMPTS = 16, ONE_MARK_VISITS = 1 << 14 };

// Each value that is stored to limit repeats moves later stages, which may call for another.
enum { ATTEMPTS_THAT_LIMIT_REPEATS = 6 };

void count_visits(fusion *f, size_t count) {
    f->visits += count;
    if (f->visits > FUSION_MAX_VISITS)
        arena_raise(&f->memory, WICK_LIMIT, "planning a graph takes at most %d steps",
                    FUSION_MAX_VISITS);
}

typedef struct job {
    fusion *f;
    const group *roots;
} job;

static void make_tasks(void *context) {
    fusion *f = ((job *)context)->f;
    const group *roots = ((job *)context)->roots;
    if (runs_routine(roots->first)) {
        const task made = schedule_routine(f, roots->first);
        *ARENA_PUSH(&f->memory, f->tasks, f->task_count) = made;
        return;
    }
    size_t count;
    body *pieces = linearise(f, roots, &count);
    for (size_t piece = 0; piece < count && !must_stop(f); piece++) {
        if (pieces[piece].count == 0) continue;
        if (reduces_blocks(&pieces[piece])) {
            schedule_blocks(f, roots, &pieces[piece]);
            continue;
        }
        find_hazards(f, roots, &pieces[piece]);
        const task made = schedule_body(f, roots, &pieces[piece]);
        *ARENA_PUSH(&f->memory, f->tasks, f->task_count) = made;
    }
}

static void fuse_group(fusion *f, const group *roots) {
    arena_check(&f->memory, arena_try(&f->scratch, make_tasks, &(job){f, roots}));
    arena_recycle(&f->scratch, MOST_KEPT_SCRATCH);
}

// Finds what a temporary that has no group yet will need in turn, as if it had one to itself. So
// one attempt follows a chain to its start.
static void look_ahead(fusion *f, const expr *value) {
    root alone = lookahead_root(f, value);
    alone.order = order_in_group(f, &alone, &alone);
    fuse_group(f, &(group){.loops = loops_of_root(&alone),
                           .is_lookahead = true,
                           .first = &alone,
                           .last = &alone,
                           .root_count = 1});
}

static void attempt(void *context) {
    fusion *f = context;
    count_visits(f, f->source->pool.count);
    if (!find_groups(f)) return;
    for (size_t i = 0; i < f->group_count && !must_stop(f); i++) fuse_group(f, &f->groups[i]);
    if (!f->collects_marks) return;
    for (size_t i = 0; i < f->fresh_count; i++) look_ahead(f, f->fresh[i]);
    // Any other mark may have moved the reads that were in danger.
    if (!f->must_retry) resolve_hazards(f);
}

void fuse(fusion *f, arena *lasting) {
    const size_t count = f->source->pool.count;
    fusion next = {.call = f->call,
                   .source = f->source,
                   .families = find_families(lasting, &f->source->pool),
                   .expr_marks = ARENA_NEW(lasting, marks, count),
                   .output_marks = ARENA_NEW(lasting, marks, f->source->output_count),
                   .uses = ARENA_NEW(lasting, struct use *, count)};
    store_between_products(&next, lasting);
    size_t attempts = 0, collecting_attempts = 0;
    do {
        attempts++;
        next.collects_marks = attempts > ONE_MARK_ATTEMPTS || f->visits + count > ONE_MARK_VISITS;
        collecting_attempts += next.collects_marks;
        next.limits_repeats = collecting_attempts <= ATTEMPTS_THAT_LIMIT_REPEATS;
        next.visits = f->visits;
        arena_release(&f->memory);
        *f = next;
        const wick_status status = arena_try(&f->memory, attempt, f);
        arena_release(&f->scratch);
        arena_release(&f->walking);
        arena_check(lasting, status);
    } while (f->must_retry);
}

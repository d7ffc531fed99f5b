#include "compiler/fuse/siblings.h"

#include "support/base/numbers.h"

#include <string.h>

// A joined piece keeps the values of all its parts in registers. And each piece is compared with
// all the others, which must stay cheap.
enum { MOST_STEPS = 160, MOST_STORES = 8, MOST_PIECES = 8 };

static bool is_store(const struct body_step *step) {
    return step->instruction.code == DO_STORE;
}

static int store_count(const body *code) {
    int count = 0;
    for (size_t i = 0; i < code->count; i++) count += is_store(&code->steps[i]);
    return count;
}

static bool is_plainly_pointwise(const body *code) {
    for (const struct body_step *step = code->steps; step < code->steps + code->count; step++)
        if (step->instruction.code == DO_LOOP || (is_store(step) && is_indexed(&step->instruction)))
            return false;
    return code->count > 0 && code->loops.row_length == 0;
}

static bool have_same_loops(const domain *a, const domain *b) {
    return a->rank == b->rank && memcmp(a->size, b->size, a->rank * sizeof *a->size) == 0 &&
           memcmp(a->element.stride, b->element.stride, sizeof a->element.stride) == 0;
}

static bool move_together(const domain *loops, const struct body_step *a,
                          const struct body_step *b) {
    return have_same_strides(loops, a->map, b->map) && a->address.space == b->address.space &&
           a->address.index == b->address.index && a->address.is_number == b->address.is_number;
}

// Their operands must be numbered alike.
static bool are_equal(const domain *loops, const struct body_step *a, const struct body_step *b) {
    if (memcmp(&a->instruction, &b->instruction, sizeof a->instruction) != 0) return false;
    const instruction_code code = a->instruction.code;
    if (code == DO_COMMON || code == DO_PARAMETER) return a->origin == b->origin;
    return !a->map || (move_together(loops, a, b) && a->address.offset == b->address.offset);
}

// Whether it loads a new element at every point. A broadcast operand stays in the cache anyway.
static bool is_streamed(const struct body_step *step, const domain *loops) {
    if (step->instruction.code != DO_LOAD || is_indexed(&step->instruction)) return false;
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->size[axis] > 1 && step->map->stride[axis] == 0) return false;
    return true;
}

static bool share_a_stream(const body *a, const body *b) {
    for (const struct body_step *load = a->steps; load < a->steps + a->count; load++)
        for (size_t i = 0; i < b->count && is_streamed(load, &a->loops); i++)
            if (are_equal(&a->loops, load, &b->steps[i])) return true;
    return false;
}

static int64_t least_stride(const domain *loops, const struct body_step *step) {
    int64_t least = INT64_MAX;
    for (int axis = 0; axis < loops->rank; axis++)
        if (loops->size[axis] > 1) least = min_i64(least, abs_i64(step->map->stride[axis]));
    return least;
}

// Apart, each piece would write a part of every cache line, as those of a stack's last axis do.
static bool interleave_stores(const body *a, const body *b) {
    for (const struct body_step *own = a->steps; own < a->steps + a->count; own++) {
        if (!is_store(own) || least_stride(&a->loops, own) > PROGRAM_MAX_MEMBERS) continue;
        const int64_t gap = least_stride(&a->loops, own) * dtypes[own->instruction.storage].size;
        for (const struct body_step *other = b->steps; other < b->steps + b->count; other++)
            if (is_store(other) && move_together(&a->loops, own, other) &&
                abs_i64(own->address.offset - other->address.offset) < gap)
                return true;
    }
    return false;
}

static bool are_siblings(const body *a, const body *b) {
    return a->count + b->count <= MOST_STEPS && is_plainly_pointwise(a) &&
           is_plainly_pointwise(b) && store_count(a) + store_count(b) <= MOST_STORES &&
           have_same_loops(&a->loops, &b->loops) &&
           (share_a_stream(a, b) || interleave_stores(a, b));
}

// Adds the stores of `from`, or else its other steps, but none that is there already. `places` has
// the index in `to` of each step that has been added.
static void add_steps(body *to, const body *from, bool wants_stores, uint16_t *places) {
    for (size_t i = 0; i < from->count; i++) {
        struct body_step step = from->steps[i];
        if (is_store(&step) != wants_stores) continue;
        for (int j = 0; j < step.instruction.operand_count; j++)
            step.instruction.operands[j] = places[step.instruction.operands[j]];
        size_t found = 0;
        while (found < to->count && !are_equal(&to->loops, &to->steps[found], &step)) found++;
        if (found == to->count) to->steps[to->count++] = step;
        places[i] = (uint16_t)found;
    }
}

// As in any piece, every load comes before every store.
static body joined(fusion *f, const body *a, const body *b) {
    body both = {a->loops, ARENA_NEW(&f->scratch, struct body_step, a->count + b->count), 0};
    uint16_t of_a[MOST_STEPS], of_b[MOST_STEPS];
    add_steps(&both, a, false, of_a);
    add_steps(&both, b, false, of_b);
    add_steps(&both, a, true, of_a);
    add_steps(&both, b, true, of_b);
    return both;
}

void join_siblings(fusion *f, body *pieces, size_t count) {
    for (size_t first = 0; first < count && count <= MOST_PIECES; first++) {
        for (size_t other = first + 1; other < count; other++) {
            if (!are_siblings(&pieces[first], &pieces[other])) continue;
            pieces[first] = joined(f, &pieces[first], &pieces[other]);
            pieces[other].count = 0;
        }
    }
}

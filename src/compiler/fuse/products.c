// Chooses what a product is fused with.
//
// A product reads each element of its small operand many times, and makes each of its results once.
// So the pointwise work that follows it, its epilogue, is free in its own loops and dear in those
// of the next product. Left to itself, a walk would store the bare sums and repeat all that work.
// Here each epilogue is stored where it ends.
//
// What comes between that and the next product, its prologue, is done again by every block of it.
// That is still cheaper than a launch, if it is as short as a norm or a softmax.
#include "compiler/fuse/products.h"

#include "support/base/numbers.h"

// The primitives that each element of a small operand may cost, and the steps taken to count them.
enum { LONGEST_PROLOGUE = 16, MOST_STEPS_FOLLOWED = 256 };

typedef struct place {
    int depth;           // The most products on any path to it.
    const expr *product; // In whose epilogue it is, or NULL.
    const expr *counted; // The last operand in whose prologue it was counted.
    bool is_live;
    bool ends_epilogue; // Something outside reads it.
} place;

static void find_live(const decomposition *source, place *places) {
    for (size_t i = 0; i < source->output_count; i++)
        EACH_OUTPUT_OPERAND(&source->outputs[i], each) places[(*each)->id].is_live = true;
    for (size_t id = source->pool.count; id-- > 0;) {
        const expr *value = source->pool.all[id];
        places[id].is_live |= value->kind == EXPR_TOTAL;
        for (int i = 0; i < value->operand_count && places[id].is_live; i++)
            places[value->operands[i]->id].is_live = true;
    }
}

// Products that share their loops, as a gate's two do, share an epilogue.
static const expr *product_before(const place *places, const expr *value) {
    if (is_product(value)) return value;
    if (value->kind != EXPR_PRIMITIVE || value->counter) return NULL;
    const expr *found = NULL;
    for (int i = 0; i < value->operand_count; i++) {
        const place *source = &places[value->operands[i]->id];
        if (source->depth < places[value->id].depth) continue;
        if (!source->product) return NULL;
        if (found && !(dims_equal(found->layout, source->product->layout) &&
                       dims_equal(found->reduced, source->product->reduced)))
            return NULL;
        found = source->product;
    }
    return found;
}

static bool continues_epilogue(const place *places, const expr *reader, const expr *source) {
    const place *own = &places[reader->id];
    return own->product && places[source->id].depth == own->depth;
}

static void find_epilogues(const expr_pool *pool, place *places) {
    for (size_t id = 0; id < pool->count; id++) {
        const expr *value = pool->all[id];
        place *own = &places[id];
        for (int i = 0; i < value->operand_count; i++)
            own->depth = (int)max_i64(own->depth, places[value->operands[i]->id].depth);
        own->depth += is_product(value);
        own->product = product_before(places, value);
        for (int i = 0; i < value->operand_count && own->is_live; i++)
            if (!continues_epilogue(places, value, value->operands[i]))
                places[value->operands[i]->id].ends_epilogue = true;
    }
}

// What follows from stored values alone is no longer part of an epilogue.
static bool needs_sums(const fusion *f, const place *places, const expr *value) {
    for (int i = 0; i < value->operand_count; i++) {
        const expr *source = value->operands[i];
        if (continues_epilogue(places, value, source) && places[source->id].product &&
            !is_stored(f, source))
            return true;
    }
    return is_product(value);
}

static void store_epilogues(fusion *f, place *places) {
    for (size_t id = 0; id < f->source->pool.count; id++) {
        const expr *value = f->source->pool.all[id];
        if (!needs_sums(f, places, value)) places[id].product = NULL;
        if (places[id].product && places[id].ends_epilogue)
            f->expr_marks[id].temporary = STORED_EPILOGUE;
    }
}

typedef struct prologue {
    const fusion *f;
    place *places;
    const expr *operand;
    int primitives, steps;
} prologue;

static bool is_short(prologue *of, const expr *value) {
    place *own = &of->places[value->id];
    if (value->on_host || is_stored(of->f, value) || own->counted == of->operand) return true;
    own->counted = of->operand;
    const bool is_plain = value->kind == EXPR_PRIMITIVE || value->kind == EXPR_VIEW ||
                          value->kind == EXPR_REDUCE || value->operand_count == 0;
    of->primitives += value->kind == EXPR_PRIMITIVE && value->length >= of->operand->length;
    of->steps++;
    if (!is_plain || of->primitives > LONGEST_PROLOGUE || of->steps > MOST_STEPS_FOLLOWED)
        return false;
    for (int i = 0; i < value->operand_count; i++)
        if (!is_short(of, value->operands[i])) return false;
    return true;
}

static const expr *behind_views(const expr *value) {
    while (value->kind == EXPR_VIEW && value->operands[0]->kind != EXPR_MEMORY)
        value = value->operands[0];
    return value;
}

// The number of distinct elements that a factor has.
static int64_t length_before_broadcast(const expr *factor) {
    if (factor->kind != EXPR_VIEW) return factor->length;
    return min_i64(factor->length, factor->operands[0]->length);
}

static void store_long_prologue(fusion *f, place *places, const expr *product) {
    const expr *terms = product->operands[0];
    if (terms->kind != EXPR_PRIMITIVE || terms->op != PRIM_mul) return;
    const int64_t left = length_before_broadcast(terms->operands[0]);
    const int64_t right = length_before_broadcast(terms->operands[1]);
    if (left == right) return;
    const expr *operand = behind_views(terms->operands[right < left]);
    if (!is_short(&(prologue){f, places, operand, 0, 0}, operand))
        f->expr_marks[operand->id].temporary = STORED_PROLOGUE;
}

void store_between_products(fusion *f, arena *memory) {
    const expr_pool *pool = &f->source->pool;
    size_t first = 0;
    while (first < pool->count && !is_product(pool->all[first])) first++;
    if (first == pool->count) return;
    place *places = ARENA_NEW(memory, place, pool->count);
    find_live(f->source, places);
    find_epilogues(pool, places);
    store_epilogues(f, places);
    for (size_t id = first; id < pool->count; id++)
        if (places[id].is_live && is_product(pool->all[id]))
            store_long_prologue(f, places, pool->all[id]);
}

bool repeats_reduction(const fusion *f, const group *roots, const expr *reduction) {
    const expr *anchor = roots->first->anchor;
    return f->call->target->shares_work_between_products && anchor && is_product(anchor) &&
           reduction->kind == EXPR_REDUCE && !is_product(reduction) &&
           reduction->length < anchor->length;
}

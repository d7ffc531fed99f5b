#include "forward/host/lookahead.h"

#include "support/base/table.h"

#include <stdlib.h>

enum {
    DEEPEST_PART = 8,     // Of a graph.
    DEEPEST_TARGET = 4,   // Of the descriptors that queries fill.
    MOST_CALLS = 1 << 17, // That one reply may cost.
    MOST_AHEAD_BYTES = 8 << 20,
    MOST_PLANS_OF_A_GRAPH = 64,
    MOST_FAILED_PLANS = 16,
    MOST_GUESSED_GRAPHS = 16,
};

// A descriptor of the worker's own. `real` is NULL if it could not be made.
typedef struct scratch {
    void *real;
    int type;
    digest digest;
} scratch;

// A graph and all that it is made of. A plan may point into them, so they last as long as any does.
typedef struct foundation {
    int references;
    scratch *parts;
    size_t count;
} foundation;

struct early_plan {
    digest key;
    void *real, *config, *handle;
    foundation *base;
};

// The work on one reply.
typedef struct walk {
    lookahead *self;
    const style *style;
    int device, calls_left, plans_built;
    text *out;
    // Of the graph that is being walked:
    foundation *base;
    const convolution *parts; // That replace those of its operation, or NULL.
    int plans_wanted, failures_left;
    bool is_catching_up; // The program has already tried the configurations up to its choice.
} walk;

// ---- Plans that were built ahead ----

static void foundation_release(const backend *dnn, foundation *base) {
    if (--base->references > 0) return;
    while (base->count > 0) dnn->destroy(base->parts[--base->count].real);
    free(base->parts);
    free(base);
}

void early_plan_release(const backend *dnn, early_plan *own) {
    if (!own) return;
    if (own->real) dnn->destroy(own->real);
    dnn->destroy(own->config);
    foundation_release(dnn, own->base);
    free(own);
}

static early_plan **find_plan(lookahead *self, digest key, const void *handle) {
    for (early_plan **each = self->plans; each < self->plans + MOST_EARLY_PLANS; each++)
        if (*each && same_digest((*each)->key, key) && (*each)->handle == handle) return each;
    return NULL;
}

bool adopt_plan(lookahead *self, descriptor *own, digest key, void **real) {
    early_plan **found = own->adopted ? NULL : find_plan(self, key, own->handle);
    if (!found) return false;
    self->dnn->destroy(*real);
    own->adopted = *found;
    *real = own->adopted->real;
    own->adopted->real = NULL;
    *found = NULL;
    return true;
}

void forget_handles(lookahead *self) {
    for (size_t i = 0; i < MOST_EARLY_PLANS; i++) {
        early_plan_release(self->dnn, self->plans[i]);
        self->plans[i] = NULL;
    }
    self->habits.handle.real = NULL;
}

// If it succeeds, it has taken the two descriptors.
static bool keep_plan(walk *job, scratch plan, scratch config, void *handle) {
    lookahead *self = job->self;
    early_plan *fresh = malloc(sizeof *fresh), **place = &self->plans[self->next_plan];
    if (!fresh) return false;
    *fresh = (early_plan){plan.digest, plan.real, config.real, handle, job->base};
    job->base->references++;
    early_plan_release(self->dnn, *place);
    *place = fresh;
    self->next_plan = (self->next_plan + 1) % MOST_EARLY_PLANS;
    return true;
}

// ---- Building ----

static bool may_call(walk *job) {
    return job->out->length < MOST_AHEAD_BYTES && --job->calls_left > 0;
}

static scratch create(walk *job, int type) {
    scratch made = {NULL, type, key_of_new(type, job->device)};
    if (!may_call(job) || job->self->dnn->create(type, &made.real) != 0) made.real = NULL;
    return made;
}

static void destroy(const walk *job, scratch *gone) {
    if (gone->real) job->self->dnn->destroy(gone->real);
    gone->real = NULL;
}

// It releases the answer.
static void file_answer(walk *job, digest key, int status, text *answer) {
    if (is_repeatable(status) && !answer->failed)
        put_record(job->out, key, answer->data, answer->length);
    text_release(answer);
}

// Gives the status, and files it.
static int finalize(walk *job, scratch *own) {
    const int status = job->self->dnn->finalize(own->real);
    text answer = {0};
    own->digest = key_of_final(own->digest);
    put_status_of(job->self->dnn, status, &answer);
    file_answer(job, own->digest, status, &answer);
    return status;
}

// Finalizes it, and puts it in the foundation.
static scratch complete(walk *job, scratch own) {
    if (own.real &&
        (finalize(job, &own) || !TABLE_APPEND(job->base->parts, job->base->count, &own)))
        destroy(job, &own);
    return own;
}

static scratch rebuild(walk *job, digest wanted, int depth);

// What takes the place of an item of a setting. `only` is as for `fill`.
static scratch part_for(walk *job, const scratch *whole, setting own, int64_t index,
                        const scratch *only, int depth) {
    const habits *all = &job->self->habits;
    if (own.type == TYPE_HANDLE) return (scratch){all->handle.real, 0, all->handle.digest};
    if (only) return *only;
    const int which = job->parts ? convolution_part(whole->type, own.name) : -1;
    return rebuild(job, which < 0 ? part_of(own, index) : job->parts->parts[which], depth + 1);
}

static bool apply(walk *job, scratch *whole, setting own, const scratch *only, int depth) {
    text values = {0}, digests = {0};
    bool is_good = own.values && own.count > 0 && may_call(job);
    for (int64_t i = 0; is_good && is_object_type(own.type) && i < own.count; i++) {
        const scratch part = part_for(job, whole, own, i, only, depth);
        put_bytes(&values, &part.real, sizeof part.real);
        put_digest(&digests, part.digest);
        is_good = part.real;
    }
    if (is_good && !is_object_type(own.type)) put_bytes(&values, own.values, size_of_setting(own));
    is_good = is_good && !values.failed && !digests.failed &&
              job->self->dnn->set(whole->real, own.name, own.type, own.count, values.data) == 0;
    if (is_good && digests.length) own.values = digests.data;
    if (is_good) whole->digest = key_of_set(whole->digest, own);
    text_release(&values);
    text_release(&digests);
    return is_good;
}

static int64_t count_items(decoder recipe, int type) {
    int64_t count = 0;
    for (setting each; get_setting(&recipe, &each);)
        if (each.type == type && each.values) count += each.count;
    return count;
}

// A descriptor that has the recipe's settings, and is not finalized. With `only`, the recipe must
// name one descriptor, which that replaces. Otherwise each one that it names is built anew.
static scratch fill(walk *job, int type, decoder recipe, const scratch *only, int depth) {
    if (only && count_items(recipe, TYPE_DESCRIPTOR) != 1) return (scratch){0};
    scratch own = create(job, type);
    for (setting each; own.real && get_setting(&recipe, &each);)
        if (!apply(job, &own, each, only, depth)) destroy(job, &own);
    return own;
}

// Operations that share a tensor share its descriptor, as they do in a front end.
static scratch rebuild(walk *job, digest wanted, int depth) {
    for (size_t i = 0; i < job->base->count; i++)
        if (same_digest(job->base->parts[i].digest, wanted)) return job->base->parts[i];
    int type;
    decoder recipe;
    if (depth > DEEPEST_PART || !find_recipe(&job->self->habits, wanted, &type, &recipe))
        return (scratch){0};
    return complete(job, fill(job, type, recipe, NULL, depth));
}

// ---- Asking ----

static digest follow_habits(walk *job, scratch source, bool is_chosen, int depth);
static void consider(walk *job, scratch *config);

// Files the answer, and gives its digest and the count, which is 0 after a failure.
static digest ask_query(walk *job, scratch source, query asked, digest key, void **targets,
                        int64_t *out_count) {
    text answer = {0};
    const int status =
        backend_query(job->self->dnn, source.real, asked, targets, &answer, out_count);
    if (status) *out_count = 0;
    const digest seen = digest_of_answer(decoder_of(&answer));
    file_answer(job, key, status, &answer);
    return seen;
}

static digest ask_for_descriptors(walk *job, scratch source, const habit *own, query asked,
                                  int depth) {
    if (asked.most > MOST_TARGETS || depth > DEEPEST_TARGET) return (digest){0};
    void **targets = calloc(asked.most + 1, sizeof *targets);
    digest key = key_of_query(source.digest, asked), seen = {0};
    int64_t made = 0, count = 0;
    for (; targets && made < asked.most; made++) {
        const scratch target = create(job, own->target_type);
        if (!target.real) break;
        targets[made] = target.real;
        key = key_of_target(key, target.digest);
    }
    if (targets && made == asked.most) seen = ask_query(job, source, asked, key, targets, &count);
    for (int64_t i = 0; i < made; i++) {
        scratch target = {targets[i], own->target_type, digest_of_filled(key, i)};
        if (i < count && depth == 0 && source.type == HEURISTICS && target.type == ENGINE_CONFIG)
            consider(job, &target);
        else if (i < count)
            seen = key_of_target(seen, follow_habits(job, target, own->is_chosen, depth + 1));
        destroy(job, &target);
    }
    free(targets);
    return seen;
}

// Gives a digest of all the answers.
static digest follow_habits(walk *job, scratch source, bool is_chosen, int depth) {
    const habit *first = job->style->habits;
    int64_t counts[MOST_HABITS] = {0};
    digest all = {0};
    for (int i = 0; i < job->style->habit_count; i++) {
        const habit *own = &first[i];
        if (own->source_type != source.type || own->is_chosen != is_chosen) continue;
        query asked = own->asked;
        for (int j = 0; own->is_counted && j < job->style->habit_count; j++)
            if (first[j].asked.name == asked.name && !first[j].asked.has_room && counts[j])
                asked.most = counts[j];
        if ((asked.has_room && asked.most <= 0) || size_of_room(asked) == SIZE_MAX ||
            !may_call(job))
            continue;
        const digest key = key_of_query(source.digest, asked);
        const digest seen = asked.has_room && asked.type == TYPE_DESCRIPTOR
                                ? ask_for_descriptors(job, source, own, asked, depth)
                                : ask_query(job, source, asked, key, NULL, &counts[i]);
        all = key_of_target(all, seen);
    }
    return all;
}

// ---- Plans ----

// Gives whether cuDNN accepts it. If the plan is kept, so is the configuration, which is then NULL.
static bool build_plan(walk *job, scratch *config) {
    const decoder recipe = decoder_of(&job->style->plan);
    void *handle = count_items(recipe, TYPE_HANDLE) ? job->self->habits.handle.real : NULL;
    scratch plan = fill(job, EXECUTION_PLAN, recipe, config, 0);
    if (!plan.real) return false;
    const digest key = key_of_final(plan.digest);
    const bool exists =
        same_digest(key, job->style->chosen.plan) || find_plan(job->self, key, handle);
    const bool is_new = !exists && finalize(job, &plan) == 0;
    if (exists || is_new) follow_habits(job, *config, true, 1);
    if (is_new) follow_habits(job, plan, true, 1);
    if (is_new && keep_plan(job, plan, *config, handle))
        config->real = NULL;
    else
        destroy(job, &plan);
    job->plans_built += is_new;
    return exists || is_new;
}

static void consider(walk *job, scratch *config) {
    habits *all = &job->self->habits;
    const digest mark = follow_habits(job, *config, false, 1);
    note_mark(all, config->digest, mark);
    const bool is_choice = same_digest(config->digest, job->style->chosen.config);
    job->is_catching_up &= !is_choice;
    if (job->is_catching_up || !job->plans_wanted || !job->failures_left) return;
    if (!is_choice && is_passed_over(all, mark)) return;
    if (build_plan(job, config))
        job->plans_wanted--;
    else
        job->failures_left--;
}

// ---- Graphs ----

static void walk_graph(walk *job, digest wanted, const convolution *parts) {
    const style *own = job->style;
    if (!(job->base = calloc(1, sizeof *job->base))) return;
    job->base->references = 1;
    job->parts = parts;
    job->plans_wanted = tries_every_engine(own) ? MOST_PLANS_OF_A_GRAPH : 1;
    job->failures_left = tries_every_engine(own) ? MOST_PLANS_OF_A_GRAPH : MOST_FAILED_PLANS;
    const scratch graph = rebuild(job, wanted, 0);
    job->is_catching_up = same_digest(graph.digest, own->chosen.graph);
    if (graph.real) follow_habits(job, graph, false, 0);
    for (int i = 0; graph.real && i < own->heuristics_count; i++) {
        const decoder recipe = decoder_of(&own->heuristics[i]);
        const scratch heuristics = complete(job, fill(job, HEURISTICS, recipe, &graph, 0));
        if (heuristics.real) follow_habits(job, heuristics, false, 0);
    }
    foundation_release(job->self->dnn, job->base);
    job->base = NULL;
}

// A program that makes a second kind of operation from a convolution's parts is in its backward
// pass. That will do the same for the other convolutions, from the latest to the first.
static void guess_gradients(walk *job, digest graph) {
    const habits *all = &job->self->habits;
    int kind;
    const convolution *shown = convolution_in(all, graph, &kind);
    const unsigned bit = shown ? 1U << kind : 0, others = shown ? shown->made & ~bit : 0;
    int left = MOST_GUESSED_GRAPHS;
    for (size_t i = all->convolution_count; i > 0 && left > 0; i--) {
        convolution *each = &all->convolutions[i - 1];
        if (!(each->made & others) || (each->made | each->guessed) & bit) continue;
        // More would push one another out before the program took them.
        if (job->plans_built > MOST_EARLY_PLANS / 4) return;
        each->guessed |= bit;
        left--;
        walk_graph(job, graph, each);
    }
}

void look_ahead(lookahead *self, int device, const descriptor *own, void *real, text *out) {
    if (!own->from.has_graph) return;
    walk job = {.self = self,
                .style = &self->habits.styles[own->from.is_fused],
                .device = device,
                .calls_left = MOST_CALLS,
                .out = out};
    if (!job.style->heuristics_count || !job.style->habit_count) return;
    if (!is_like_latest_graph(&self->habits, job.style, own->from.graph)) return;
    walk_graph(&job, own->from.graph, NULL);
    if (own->type == OPERATION_GRAPH) guess_gradients(&job, own->from.graph);
    job.plans_wanted = 0;
    if (real && own->type == EXECUTION_PLAN)
        follow_habits(&job, (scratch){real, own->type, own->digest}, true, 1);
}

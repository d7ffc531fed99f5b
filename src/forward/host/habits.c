#include "forward/host/habits.h"

#include "support/base/table.h"

#include <stdlib.h>

enum { MOST_CONVOLUTIONS = 4096, MOST_PLANS_OF_A_CHOOSER = 2 };

static style *style_of(habits *all, const descriptor *own) {
    return &all->styles[own->from.is_fused];
}

static void copy_recipe(text *to, const text *from) {
    to->length = 0;
    put_bytes(to, from->data, from->length);
}

bool find_recipe(const habits *all, digest finalized, int *out_type, decoder *out_recipe) {
    const map_entry *found = map_find(&all->recipes, finalized);
    if (!found) return false;
    *out_recipe = bytes_of(found);
    *out_type = (int)get_u32(out_recipe);
    return true;
}

static void keep_recipe(habits *all, const descriptor *own, digest key) {
    text entry = {0};
    put_u32(&entry, own->type);
    put_bytes(&entry, own->recipe.data, own->recipe.length);
    if (!entry.failed) map_put(&all->recipes, key, entry.data, entry.length);
    text_release(&entry);
}

static digest digest_of_names(const habits *all, digest finalized) {
    int type;
    decoder recipe;
    digest names = {0};
    if (!find_recipe(all, finalized, &type, &recipe)) return names;
    for (setting each; get_setting(&recipe, &each);)
        names = digest_after(names, &each.name, sizeof each.name);
    return names;
}

bool is_like_latest_graph(const habits *all, const style *own, digest graph) {
    return same_digest(digest_of_names(all, graph), digest_of_names(all, own->graph));
}

// ---- Choosing among engines ----

void note_mark(habits *all, digest config, digest mark) {
    map_put(&all->marks, config, &mark, sizeof mark);
}

bool is_passed_over(const habits *all, digest mark) {
    const map_entry *found = map_find(&all->passed_over, mark);
    return found && found->bytes[0];
}

static void note_verdict(habits *all, digest config, char was_passed_over) {
    const map_entry *found = map_find(&all->marks, config);
    if (!found) return;
    decoder in = bytes_of(found);
    map_put(&all->passed_over, get_digest(&in), &was_passed_over, 1);
}

// A program tries its list in order, so it has passed over those since the last that it chose.
static void note_choice(habits *all, descriptor *config) {
    style *own = style_of(all, config);
    const bool is_same_list = same_digest(own->chosen.origin, config->origin);
    for (int64_t i = is_same_list ? own->chosen.index + 1 : 0; i < config->index; i++)
        note_verdict(all, digest_of_filled(config->origin, i), true);
    note_verdict(all, config->digest, false);
    own->chosen.graph = config->from.graph;
    own->chosen.config = config->digest;
    own->chosen.origin = config->origin;
    own->chosen.index = config->index;
    config->from.is_chosen = true;
    config->from.has_peers = false;
}

bool tries_every_engine(const style *own) {
    return own->plan_count > MOST_PLANS_OF_A_CHOOSER ||
           own->earlier_plan_count > MOST_PLANS_OF_A_CHOOSER;
}

void habits_note_part(habits *all, descriptor *whole, descriptor *part) {
    // An operation may hold a graph too, as attention does for its masks.
    const bool leads_to_a_plan = whole->type == HEURISTICS || whole->type == ENGINE_DESCRIPTOR ||
                                 whole->type == ENGINE_CONFIG || whole->type == EXECUTION_PLAN;
    if (!part->from.has_graph || !leads_to_a_plan) return;
    if (whole->type == EXECUTION_PLAN && part->type == ENGINE_CONFIG) note_choice(all, part);
    whole->from = part->from;
}

// ---- Convolutions ----

// The digest of a graph's operation, if it has just one.
static bool find_operation(decoder recipe, digest *out) {
    int64_t count = 0;
    for (setting each; get_setting(&recipe, &each);) {
        if (each.type != TYPE_DESCRIPTOR || !each.values || !each.count) continue;
        count += each.count;
        *out = part_of(each, 0);
    }
    return count == 1;
}

// Gives the kind of operation, or -1.
static int read_convolution(const habits *all, digest graph, convolution *out) {
    int type;
    decoder recipe;
    digest operation;
    if (!find_recipe(all, graph, &type, &recipe) || !find_operation(recipe, &operation) ||
        !find_recipe(all, operation, &type, &recipe))
        return -1;
    *out = (convolution){0};
    for (setting each; get_setting(&recipe, &each);) {
        const int part = convolution_part(type, each.name);
        if (part >= 0 && each.type == TYPE_DESCRIPTOR && each.values && each.count == 1)
            out->parts[part] = part_of(each, 0);
    }
    return convolution_kind(type);
}

static convolution *find_convolution(const habits *all, const convolution *wanted) {
    for (size_t i = 0; i < all->convolution_count; i++)
        if (memcmp(all->convolutions[i].parts, wanted->parts, sizeof wanted->parts) == 0)
            return &all->convolutions[i];
    return NULL;
}

convolution *convolution_in(const habits *all, digest graph, int *out_kind) {
    convolution wanted;
    *out_kind = read_convolution(all, graph, &wanted);
    return *out_kind < 0 ? NULL : find_convolution(all, &wanted);
}

static void forget_convolutions(habits *all) {
    free(all->convolutions);
    all->convolutions = NULL;
    all->convolution_count = 0;
}

static void note_graph(habits *all, descriptor *graph, digest key) {
    convolution fresh;
    const int kind = read_convolution(all, key, &fresh);
    graph->from = (lineage){.graph = key, .has_graph = true, .is_fused = kind < 0};
    if (kind < 0) return;
    convolution *known = find_convolution(all, &fresh);
    if (known) {
        known->made |= 1U << kind;
        return;
    }
    if (all->convolution_count == MOST_CONVOLUTIONS) forget_convolutions(all);
    fresh.made = 1U << kind;
    TABLE_APPEND(all->convolutions, all->convolution_count, &fresh);
}

// ---- Heuristics, plans and queries ----

static void note_heuristics(style *own, const descriptor *made) {
    if (!same_digest(own->graph, made->from.graph)) {
        own->graph = made->from.graph;
        own->heuristics_count = 0;
        own->earlier_plan_count = own->plan_count;
        own->plan_count = 0;
    }
    if (own->heuristics_count < MOST_HEURISTICS)
        copy_recipe(&own->heuristics[own->heuristics_count++], &made->recipe);
}

void habits_note_final(habits *all, descriptor *own, digest key, int status) {
    style *current = style_of(all, own);
    if (own->type == EXECUTION_PLAN && own->from.is_chosen) {
        copy_recipe(&current->plan, &own->recipe);
        current->plan_count += !status;
        if (!status) current->chosen.plan = key;
    }
    if (status) return;
    if (own->type == HEURISTICS && own->from.has_graph) note_heuristics(current, own);
    if (own->from.has_graph) return;
    keep_recipe(all, own, key);
    if (own->type == OPERATION_GRAPH) note_graph(all, own, key);
}

bool habits_note_query(habits *all, descriptor *source, query asked, int target_type,
                       int64_t count) {
    habit fresh = {source->type, target_type, source->from.is_chosen, false, asked};
    if (!asked.has_room) {
        source->counted.name = asked.name;
        source->counted.count = count;
    } else if (source->counted.name == asked.name && source->counted.count == asked.most) {
        fresh.is_counted = true;
        fresh.asked.most = 0;
    }
    style *own = style_of(all, source);
    if (!source->from.has_graph || own->habit_count == MOST_HABITS) return false;
    for (int i = 0; i < own->habit_count; i++)
        if (memcmp(&own->habits[i], &fresh, sizeof fresh) == 0) return false;
    own->habits[own->habit_count++] = fresh;
    return true;
}

void habits_release(habits *all) {
    for (style *own = all->styles; own < all->styles + 2; own++) {
        for (int i = 0; i < MOST_HEURISTICS; i++) text_release(&own->heuristics[i]);
        text_release(&own->plan);
    }
    map_clear(&all->recipes);
    map_clear(&all->marks);
    map_clear(&all->passed_over);
    forget_convolutions(all);
}

#include "tools/cli/scores.h"

#include "tools/cli/cli.h"

#include <math.h>

// Smaller graphs take the time of a launch, not of their bytes.
#define LARGE_BYTES 32e6

enum { OPERATORS_SHOWN = 4 };

// Each once, in the order of first use.
static int name_operators(const wick_graph *graph, const char *names[OP_COUNT]) {
    bool is_named[OP_COUNT] = {false};
    int count = 0;
    for (size_t i = 0; graph && i < graph->node_count; i++) {
        const graph_node *node = &graph->nodes[i];
        if (!node_is_named_operator(node) || is_named[node->op]) continue;
        is_named[node->op] = true;
        names[count++] = ops[node->op].name;
    }
    return count;
}

static json_t *operators_as_json(const wick_graph *graph) {
    const char *names[OP_COUNT];
    const int count = name_operators(graph, names);
    json_t *list = json_array();
    for (int i = 0; i < count; i++) json_array_append_new(list, json_string(names[i]));
    return list;
}

static void print_operators(const wick_graph *graph) {
    const char *names[OP_COUNT];
    const int count = name_operators(graph, names);
    for (int i = 0; i < count && i < OPERATORS_SHOWN; i++) printf(" %s", names[i]);
    if (count > OPERATORS_SHOWN) printf(" +%d", count - OPERATORS_SHOWN);
}

static void print_json(const scores *all, const graph_outcome *found) {
    const trial_report *r = found->trial ? found->trial : &(trial_report){0};
    json_t *times = json_object(), *firsts = json_object(), *notes = json_object();
    if (found->trial) {
        json_object_set_new(times, "fused", json_real(r->fused));
        if (all->has_baseline) json_object_set_new(times, "baseline", json_real(r->baseline));
        json_object_set_new(times, "floor", json_real(r->floor));
        json_object_set_new(firsts, "fused", json_real(r->first_milliseconds));
    }
    for (peer which = 0; which < PEER_COUNT; which++) {
        const peer_report *theirs = &found->peers[which];
        if (*theirs->note) json_object_set_new(notes, peer_names[which], json_string(theirs->note));
        if (!peer_has_times(theirs)) continue;
        json_object_set_new(times, peer_names[which], json_real(theirs->microseconds));
        json_object_set_new(firsts, peer_names[which], json_real(theirs->first_milliseconds));
    }
    json_t *line = json_pack("{sIsbss}", "graph", (json_int_t)found->index, "ok", !found->error,
                             "device", wick_device_name(all->device));
    // A path or a message that is not UTF-8 is left out.
    json_object_set_new(line, "file", json_string(found->path));
    if (found->error) json_object_set_new(line, "error", json_string(found->error));
    json_object_set_new(line, "operators", operators_as_json(found->graph));
    json_object_update_new(line, json_pack("{sIsIsIsososo}", "launches", (json_int_t)r->launches,
                                           "baseline_launches", (json_int_t)r->baseline_launches,
                                           "bytes", (json_int_t)r->bytes, "us", times, "first_ms",
                                           firsts, "notes", notes));
    json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    json_decref(line);
    putchar('\n');
}

static void print_row(const scores *all, const graph_outcome *found) {
    const trial_report *r = found->trial;
    if (all->run == 1)
        printf("%s: %s\n%s\n"
               "graph  launches        MB    fused us  baseline us    floor us  speed-up  x floor  "
               "first ms  check  operators\n",
               wick_device_name(all->device), wick_device_description(all->device),
               all->has_baseline ? "The baseline runs each operator as a wick kernel of its own.\n"
                                 : "");
    printf("%5zu", found->index);
    if (r) {
        printf("  %3d/%-4d %9.2f %11.1f", (int)r->launches, (int)r->baseline_launches,
               r->bytes / 1e6, r->fused);
        printf(all->has_baseline ? " %12.1f" : "            -", r->baseline);
        printf(" %11.1f", r->floor);
        if (r->launches) {
            printf(all->has_baseline ? " %8.2fx" : "         -", r->baseline / r->fused);
            printf(" %8.2f", r->floor > 0 ? r->fused / r->floor : 0);
        } else {
            printf(" %18s", "only views");
        }
        printf(" %9.1f", r->first_milliseconds);
    }
    printf("  %-6s", found->error ? "FAILED" : "ok");
    print_operators(found->graph);
    putchar('\n');
}

// Its time is under the baseline's, and so is wick's speed-up over it.
static void print_peer(scores *all, const graph_outcome *found, peer which) {
    const peer_report *theirs = &found->peers[which];
    if (theirs->outcome == PEER_NOT_ASKED || all->against[which].is_known_missing) return;
    all->against[which].is_known_missing = theirs->outcome == PEER_MISSING;
    printf("       %-11s", peer_names[which]);
    if (peer_has_times(theirs))
        printf(" %31.1f %20.2fx %18.1f  %s\n", theirs->microseconds,
               theirs->microseconds / found->trial->fused, theirs->first_milliseconds,
               *theirs->note ? theirs->note : "agrees");
    else
        printf(" %s: %s\n", theirs->outcome == PEER_MISSING ? "is missing" : "failed",
               theirs->note);
}

static void add_result(struct standing *against, size_t index, double speedup, double sooner) {
    against->timed++;
    against->log_speedup += log(speedup);
    against->log_sooner += log(sooner);
    struct loss moving = {index, speedup < 1 ? speedup : 0};
    for (struct loss *kept = against->worst;
         kept < against->worst + WORST_SHOWN && moving.speedup > 0; kept++) {
        if (kept->speedup > 0 && kept->speedup <= moving.speedup) continue;
        const struct loss pushed = *kept;
        *kept = moving;
        moving = pushed;
    }
}

void scores_add(scores *all, const graph_outcome *found) {
    all->run++;
    all->failed += found->error != NULL;
    (all->as_json ? print_json : print_row)(all, found);
    for (peer which = 0; which < PEER_COUNT && !all->as_json; which++)
        print_peer(all, found, which);
    fflush(stdout);

    const trial_report *r = found->trial;
    if (found->error || !r->launches) return;
    if (r->bytes > LARGE_BYTES) all->log_over_floor += log(r->fused / r->floor), all->large++;
    if (all->has_baseline)
        add_result(&all->against[RIVAL_BASELINE], found->index, r->baseline / r->fused, 1);
    for (peer which = 0; which < PEER_COUNT; which++)
        if (peer_has_times(&found->peers[which]))
            add_result(&all->against[which], found->index,
                       found->peers[which].microseconds / r->fused,
                       found->peers[which].first_milliseconds / r->first_milliseconds);
}

static void print_standing(const struct standing *against, const char *name, bool compiles) {
    if (!against->timed) return;
    const double count = (double)against->timed;
    printf("Geometric mean speed-up over %s: %.2fx", name, exp(against->log_speedup / count));
    if (compiles)
        printf(", and %.1fx sooner to the first result", exp(against->log_sooner / count));
    for (int i = 0; i < WORST_SHOWN && against->worst[i].speedup > 0; i++)
        printf("%s %zu (%.2fx)", i ? "," : ". It lost most on graph", against->worst[i].index,
               against->worst[i].speedup);
    printf(".\n");
}

void scores_print_summary(const scores *all) {
    if (all->as_json || !all->run) return;
    printf("\n%zu of %zu graph%s passed.", all->run - all->failed, all->run, plural(all->run));
    if (all->large)
        printf(" Of the %zu that move%s over 32 MB: %.2f x floor.", all->large,
               all->large == 1 ? "s" : "", exp(all->log_over_floor / (double)all->large));
    putchar('\n');
    print_standing(&all->against[RIVAL_BASELINE], "the baseline", false);
    for (peer which = 0; which < PEER_COUNT; which++)
        print_standing(&all->against[which], peer_names[which], which != PEER_EAGER);
}

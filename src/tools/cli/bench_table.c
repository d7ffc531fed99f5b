#include "tools/cli/bench_table.h"

#include "tools/cli/cli.h"

#include <math.h>

// Smaller graphs take the time of a launch, not of their bytes.
#define LARGE_BYTES 32e6

enum { OPERATORS_SHOWN = 4 };

// Their names, each once, in the order of first use.
static json_t *operators_of(const wick_graph *graph) {
    bool is_named[OP_COUNT] = {false};
    json_t *names = json_array();
    for (size_t i = 0; graph && i < graph->node_count; i++) {
        const graph_node *node = &graph->nodes[i];
        if (!node_is_named_operator(node) || is_named[node->op]) continue;
        is_named[node->op] = true;
        json_array_append_new(names, json_string(ops[node->op].name));
    }
    return names;
}

static void print_operators(const wick_graph *graph) {
    json_t *names = operators_of(graph);
    const size_t count = json_array_size(names);
    for (size_t i = 0; i < count && i < OPERATORS_SHOWN; i++)
        printf(" %s", json_string_value(json_array_get(names, i)));
    if (count > OPERATORS_SHOWN) printf(" +%zu", count - OPERATORS_SHOWN);
    json_decref(names);
}

static void print_json(const bench_table *table, const bench_row *row) {
    const measurement *found = &row->measured;
    json_t *times = json_object(), *firsts = json_object(), *notes = json_object();
    if (found->has_times) {
        json_object_set_new(times, "fused", json_real(found->fused));
        if (table->bench->times_baseline)
            json_object_set_new(times, "baseline", json_real(found->baseline));
        json_object_set_new(times, "floor", json_real(found->floor));
        json_object_set_new(firsts, "fused", json_real(found->first_milliseconds));
    }
    for (runner which = 0; which < RUNNER_COUNT; which++) {
        const runner_report *theirs = &found->runners[which];
        if (*theirs->note)
            json_object_set_new(notes, runner_names[which], json_string(theirs->note));
        if (!runner_has_times(theirs)) continue;
        json_object_set_new(times, runner_names[which], json_real(theirs->microseconds));
        json_object_set_new(firsts, runner_names[which], json_real(theirs->first_milliseconds));
    }
    json_t *line = json_pack("{sIsbss}", "graph", (json_int_t)row->index, "ok", !row->error,
                             "device", wick_device_name(table->bench->device));
    // A path or a message that is not UTF-8 is left out.
    json_object_set_new(line, "file", json_string(row->path));
    if (row->error) json_object_set_new(line, "error", json_string(row->error));
    json_object_set_new(line, "operators", operators_of(row->graph));
    json_object_update_new(
        line, json_pack("{sIsIsIsososo}", "launches", (json_int_t)found->launches,
                        "baseline_launches", (json_int_t)found->baseline_launches, "bytes",
                        (json_int_t)found->bytes, "us", times, "first_ms", firsts, "notes", notes));
    json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    json_decref(line);
    putchar('\n');
}

static void print_row(const bench_table *table, const bench_row *row) {
    const measurement *found = &row->measured;
    if (table->run == 1)
        printf("%s: %s\n%s\n"
               "graph  launches        MB    fused us  baseline us    floor us  speed-up  x floor  "
               "first ms  check  operators\n",
               wick_device_name(table->bench->device),
               wick_device_description(table->bench->device),
               table->bench->times_baseline
                   ? "The baseline runs each operator as a wick kernel of its own.\n"
                   : "");
    printf("%5zu", row->index);
    if (found->has_times) {
        printf("  %3d/%-4d %9.2f %11.1f", (int)found->launches, (int)found->baseline_launches,
               found->bytes / 1e6, found->fused);
        printf(table->bench->times_baseline ? " %12.1f" : "            -", found->baseline);
        printf(" %11.1f", found->floor);
        if (found->launches) {
            printf(table->bench->times_baseline ? " %8.2fx" : "         -",
                   found->baseline / found->fused);
            printf(" %8.2f", found->floor > 0 ? found->fused / found->floor : 0);
        } else {
            printf(" %18s", "only views");
        }
        printf(" %9.1f", found->first_milliseconds);
    }
    printf("  %-6s", row->error ? "FAILED" : "ok");
    print_operators(row->graph);
    putchar('\n');
}

// A runner gets a line under the graph's, with its time in the column of the baseline's.
static void print_runner(bench_table *table, const bench_row *row, runner which) {
    const runner_report *theirs = &row->measured.runners[which];
    if (theirs->outcome == RUNNER_NOT_ASKED || table->against[which].is_known_missing) return;
    table->against[which].is_known_missing = theirs->outcome == RUNNER_MISSING;
    printf("       %-11s", runner_names[which]);
    if (runner_has_times(theirs))
        printf(" %31.1f %20.2fx %18.1f  %s\n", theirs->microseconds,
               theirs->microseconds / row->measured.fused, theirs->first_milliseconds,
               *theirs->note ? theirs->note : "agrees");
    else
        printf(" %s: %s\n", theirs->outcome == RUNNER_MISSING ? "is missing" : "failed",
               theirs->note);
}

static void add_speedup(struct speedups *against, size_t index, double speedup,
                        double first_speedup) {
    against->timed++;
    against->log_speedup += log(speedup);
    against->log_first_speedup += log(first_speedup);
    // An insertion into the sorted list of the worst, if wick was the slower.
    struct loss moving = {index, speedup < 1 ? speedup : 0};
    for (struct loss *kept = against->worst;
         kept < against->worst + WORST_SHOWN && moving.speedup > 0; kept++) {
        if (kept->speedup > 0 && kept->speedup <= moving.speedup) continue;
        const struct loss pushed = *kept;
        *kept = moving;
        moving = pushed;
    }
}

void bench_table_add(bench_table *table, const bench_row *row) {
    table->run++;
    table->failed += row->error != NULL;
    (table->as_json ? print_json : print_row)(table, row);
    for (runner which = 0; which < RUNNER_COUNT && !table->as_json; which++)
        print_runner(table, row, which);
    fflush(stdout);

    const measurement *found = &row->measured;
    if (row->error || !found->launches) return;
    if (found->bytes > LARGE_BYTES) {
        table->log_over_floor += log(found->fused / found->floor);
        table->large++;
    }
    if (table->bench->times_baseline)
        add_speedup(&table->against[AGAINST_BASELINE], row->index, found->baseline / found->fused,
                    1);
    for (runner which = 0; which < RUNNER_COUNT; which++)
        if (runner_has_times(&found->runners[which]))
            add_speedup(&table->against[which], row->index,
                        found->runners[which].microseconds / found->fused,
                        found->runners[which].first_milliseconds / found->first_milliseconds);
}

static void print_speedups(const struct speedups *against, const char *name, bool compiles) {
    if (!against->timed) return;
    const double count = (double)against->timed;
    printf("Geometric mean speed-up over %s: %.2fx", name, exp(against->log_speedup / count));
    if (compiles)
        printf(", and %.1fx sooner to the first result", exp(against->log_first_speedup / count));
    for (int i = 0; i < WORST_SHOWN && against->worst[i].speedup > 0; i++)
        printf("%s %zu (%.2fx)", i ? "," : ". It lost most on graph", against->worst[i].index,
               against->worst[i].speedup);
    printf(".\n");
}

void bench_table_print_summary(const bench_table *table) {
    if (table->as_json || !table->run) return;
    printf("\n%zu of %zu graph%s passed.", table->run - table->failed, table->run,
           plural(table->run));
    if (table->large)
        printf(" Of the %zu that move%s over 32 MB: %.2f x floor.", table->large,
               table->large == 1 ? "s" : "", exp(table->log_over_floor / (double)table->large));
    putchar('\n');
    print_speedups(&table->against[AGAINST_BASELINE], "the baseline", false);
    for (runner which = 0; which < RUNNER_COUNT; which++)
        print_speedups(&table->against[which], runner_names[which], which != RUNNER_EAGER);
}

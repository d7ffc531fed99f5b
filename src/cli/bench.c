#include "base/numbers.h"
#include "cli/options.h"
#include "cpu/cpu.h"
#include "formats/graph_source.h"
#include "measure/trial.h"

#include <jansson.h>
#include <math.h>

static const char usage[] =
    "Usage: wick bench FILE... [--graphs N...] [--device NAME] [--json]\n"
    "\n"
    "Runs each graph of JIT logs, IR files or formulas on seeded inputs: fused, and with each of "
    "its\n"
    "operators as a wick kernel of its own (the baseline). It compares the two results, and times\n"
    "both beside the floor, which is what a tuned streaming kernel takes to move the same bytes.\n";

// Smaller graphs take the time of a launch, not of their bytes.
#define LARGE_BYTES 32e6

typedef struct benchmark {
    index_list selection;
    bool as_json;
    input_defaults defaults;
    wick_device *device;
    floor_meter *meter;
    const char *path;
    size_t found, run, failed, timed, large;
    double log_speedup, log_over_floor;
} benchmark;

static void print_json(const benchmark *s, size_t index, const trial_report *r, const char *error) {
    json_t *line = json_pack("{sIsbss}", "graph", (json_int_t)index, "ok", !error, "device",
                             wick_device_name(s->device));
    // A path or a message that is not UTF-8 is left out.
    json_object_set_new(line, "file", json_string(s->path));
    if (error) json_object_set_new(line, "error", json_string(error));
    json_object_update_new(line, json_pack("{sIsIsIso}", "launches",
                                           (json_int_t)(r ? r->launches : 0), "baseline_launches",
                                           (json_int_t)(r ? r->baseline_launches : 0), "bytes",
                                           (json_int_t)(r ? r->bytes : 0), "us",
                                           r ? json_pack("{sfsfsf}", "fused", r->fused, "baseline",
                                                         r->baseline, "floor", r->floor)
                                             : json_object()));
    json_dumpf(line, stdout, JSON_REAL_PRECISION(6));
    json_decref(line);
    putchar('\n');
}

static void print_row(const benchmark *s, size_t index, const trial_report *r, const char *error) {
    if (s->run == 1)
        printf("%s: %s\nThe baseline runs each operator as a wick kernel of its own.\n\n"
               "graph  launches        MB    fused us  baseline us    floor us  speed-up  x floor  "
               "check\n",
               wick_device_name(s->device), wick_device_description(s->device));
    printf("%5zu", index);
    if (r) {
        printf("  %3d/%-4d %9.2f %11.1f %12.1f %11.1f", (int)r->launches, (int)r->baseline_launches,
               r->bytes / 1e6, r->fused, r->baseline, r->floor);
        if (r->launches)
            printf(" %8.2fx %8.2f", r->baseline / r->fused, r->floor > 0 ? r->fused / r->floor : 0);
        else
            printf(" %18s", "only views");
    }
    printf("  %s\n", error ? "FAILED" : "ok");
}

static void explain(const comparison *check) {
    if (check->wrong == 0)
        status_set_message("no inputs were found that keep its results finite");
    else
        status_set_message("%lld of %lld values differ; the first is %.9g fused and %.9g unfused",
                           (long long)check->wrong, (long long)check->elements, check->got,
                           check->expected);
}

static wick_status take_graph(void *context, const source_graph *graph) {
    benchmark *s = context;
    const size_t index = s->found++;
    if (!selection_has(&s->selection, index)) return WICK_OK;
    if (!s->meter) TRY(floor_meter_create(s->device, &s->meter));
    s->run++;
    trial_report measured;
    const bool has_times = graph->graph && trial_run(graph->graph, s->device, s->meter,
                                                     &s->defaults, &measured) == WICK_OK;
    const bool passed = has_times && trial_passed(&measured);
    if (has_times && !passed) explain(&measured.check);
    const char *error = passed ? NULL : graph->graph ? wick_error_message() : graph->error;
    (s->as_json ? print_json : print_row)(s, index, has_times ? &measured : NULL, error);
    fflush(stdout);
    if (error) report("graph %zu: %s", index, error);
    s->failed += !passed;
    if (passed && measured.launches)
        s->log_speedup += log(measured.baseline / measured.fused), s->timed++;
    if (passed && measured.bytes > LARGE_BYTES)
        s->log_over_floor += log(measured.fused / measured.floor), s->large++;
    return WICK_OK;
}

static void print_summary(const benchmark *s) {
    printf("\n%zu of %zu graph%s passed.", s->run - s->failed, s->run, plural(s->run));
    if (s->timed)
        printf(" Geometric mean speed-up: %.2fx.", exp(s->log_speedup / (double)s->timed));
    if (s->large)
        printf(" Of the %zu that move%s over 32 MB: %.2f x floor.", s->large,
               s->large == 1 ? "s" : "", exp(s->log_over_floor / (double)s->large));
    putchar('\n');
}

static wick_status bench(benchmark *s, const char *device, char *const *paths, size_t count) {
    TRY(wick_device_open(device, &s->device));
    if (wick_device_dlpack(s->device).device_type == kDLCPU) cpu_treat_all_as_hot(s->device);
    const source_visitor visitor = {take_graph, report_warning, s};
    size_t unread = 0;
    for (size_t i = 0; i < count; i++) {
        s->path = paths[i];
        unread += report_status(graph_source_read(paths[i], &visitor)) != EXIT_SUCCESS;
    }
    if (!s->as_json && s->run) print_summary(s);
    if (unread) return FAIL(WICK_IO, "%zu file%s could not be read", unread, plural(unread));
    TRY(selection_check(&s->selection, s->found));
    return s->failed ? FAIL(WICK_INVALID, "%zu graph%s failed", s->failed, plural(s->failed))
                     : WICK_OK;
}

static bool read_shape(const char *words, shape *out) {
    for (out->rank = 0; out->rank < WICK_MAX_RANK && *words >= '0' && *words <= '9';) {
        char *end;
        out->size[out->rank++] = strtoll(words, &end, 10);
        if (!*end) return shape_is_valid(out);
        words = end + (*end == 'x' || *end == ',');
    }
    return false;
}

int command_bench(int argc, char **argv) {
    benchmark s = {
        .defaults = {.dtype = DTYPE_F32, .shape = {2, {4096, 1024}}, .symbolic_size = 32}};
    const char *device = NULL, *size = NULL, *type = NULL;
    const option options[] = {
        {"graphs", 0, "N...", "Only the graphs with these numbers", .indices = &s.selection},
        {"device", 0, "NAME", "cpu, cuda or cuda:N (default: the best present)", .word = &device},
        {"json", 0, NULL, "Print one JSON object a line", .flag = &s.as_json},
        {"shape", 0, "AxB", "For inputs with no declared shape (default: 4096x1024)",
         .word = &size},
        {"dtype", 0, "TYPE", "For inputs with no declared dtype (default: float32)", .word = &type},
    };
    command_line line = {.usage = usage, .options = options, .option_count = COUNT_OF(options)};
    if (!options_parse(&line, argc, argv)) return line.exit_status;
    if (line.operand_count == 0) return report_usage("bench", "give at least one file");
    if (size && !read_shape(size, &s.defaults.shape))
        return report_usage("bench", "'%s' is not a shape, such as 4096x1024", size);
    if (type) s.defaults.dtype = dtype_from_name(type);
    if (s.defaults.dtype == DTYPE_UNKNOWN)
        return report_usage("bench", "'%s' is not a dtype", type);

    const int exit_status = report_status(bench(&s, device, line.operands, line.operand_count));
    floor_meter_destroy(s.meter);
    wick_device_close(s.device);
    return exit_status;
}

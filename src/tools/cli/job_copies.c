// The tensors that the formula does not run on: whether that is sound, and telling the user.
#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/cli/job.h"

#include <stdio.h>

enum { NAMES_SHOWN = 5 };

static bool is_copied(const job *work, const position *at) {
    for (size_t i = 0; i < work->result_count; i++)
        if (at->outcomes[i].copied_from) return true;
    return false;
}

static bool is_opaque(const job *work, const position *at) {
    return at->chosen && job_opaque_input(work, at);
}

static bool is_set_aside(const job *work, const position *at) {
    return at->chosen && !is_opaque(work, at) && (is_copied(work, at) || !at->computed);
}

static bool is_unchosen(const job *work, const position *at) {
    (void)work;
    return !at->chosen;
}

// ---- Quantized weights ----

// By the names of fp8, GPTQ, AWQ, MLX, MXFP4 and bitsandbytes checkpoints. NULL if there is none.
static const stored_tensor *scale_of(job *work, const char *name) {
    static const char *const scales[] = {
        "weight_scale", "weight_scale_inv", "scale_weight", "scales",
        "scale",        "weight.absmax",    "SCB",
    };
    const checkpoint *list = work->first_list->list;
    const char *dot = strrchr(name, '.'), *leaf = dot ? dot + 1 : name;
    if (path_ends_with(name, "_blocks")) {
        const int stem = (int)(strlen(name) - strlen("blocks"));
        return checkpoint_find(list, arena_print(&work->memory, "%.*sscales", stem, name));
    }
    const stored_tensor *found = NULL;
    if (!is_one_of(leaf, "weight qweight weight_packed")) return NULL;
    for (size_t i = 0; i < COUNT_OF(scales) && !found; i++)
        found = checkpoint_find(
            list, arena_print(&work->memory, "%.*s%s", (int)(leaf - name), name, scales[i]));
    return found;
}

static bool only_casts(const wick_graph *graph) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].kind == GRAPH_OP && graph->nodes[i].op != OP_to) return false;
    return true;
}

// One checkpoint's codes with a blend of scales would load, and be nonsense.
static void check_quantized(job *work, const position *at) {
    const stored_tensor *scale = scale_of(work, at->name);
    if (scale)
        JOB_FAIL(work, WICK_UNSUPPORTED,
                 "tensor '%.200s' is quantized, and means nothing without '%.200s': dequantize "
                 "first, or leave both out with --except",
                 at->name, scale->name);
}

// ---- Notes ----

typedef bool position_test(const job *work, const position *at);

typedef struct census {
    size_t count;
    bool copies;
} census;

static census count_positions(const job *work, position_test *test) {
    census found = {0};
    for (size_t n = 0; n < work->position_count; n++) {
        if (!test(work, &work->positions[n])) continue;
        found.count++;
        found.copies |= is_copied(work, &work->positions[n]);
    }
    return found;
}

static void list_names(const job *work, position_test *test, size_t count) {
    for (size_t n = 0, shown = 0; n < work->position_count && shown < NAMES_SHOWN; n++) {
        if (!test(work, &work->positions[n])) continue;
        fprintf(stderr, "  %s\n", work->positions[n].name);
        shown++;
    }
    if (count > NAMES_SHOWN) fprintf(stderr, "  and %zu more\n", count - NAMES_SHOWN);
}

static void report_uncomputed(const job *work, position_test *test, const char *kind,
                              const char *reason) {
    const census found = count_positions(work, test);
    if (found.count == 0) return;
    report("%zu %s tensor%s %s%s%s%s:", found.count, kind, plural(found.count),
           found.copies ? "copied through unchanged, as " : "", found.copies ? reason : "",
           found.copies && work->has_totals ? ", and " : "",
           work->has_totals ? "left out of the totals"
           : found.copies   ? ""
                            : "left out");
    list_names(work, test, found.count);
}

static void report_unchosen(const job *work) {
    const census found = count_positions(work, is_unchosen);
    bool could_keep = false;
    for (size_t i = 0; i < work->result_count; i++) {
        const job_result *result = &work->results[i];
        could_keep |= result->per_position && result->to && result->to->path;
    }
    if (found.count == 0 || !could_keep || work->options->rest) return;
    report("%zu tensor%s not chosen, and %s", found.count, plural(found.count),
           found.copies ? "copied through unchanged; '--rest drop' would leave out such tensors"
                        : "left out; '--rest keep' would copy such tensors through");
}

void job_check_copies(job *work) {
    const bool changes_scales = !only_casts(work->graph);
    const position *opaque = NULL;
    for (size_t n = 0; n < work->position_count && !work->only_copies; n++) {
        const position *at = &work->positions[n];
        if (changes_scales && at->chosen && (is_opaque(work, at) || is_copied(work, at)))
            check_quantized(work, at);
        if (!opaque && is_opaque(work, at)) opaque = at;
    }
    if (opaque && !work->carrier) job_refuse_opaque(work, opaque);
    for (size_t i = 0; i < work->result_count && !work->carrier; i++)
        if (work->results[i].to && !work->results[i].per_position)
            JOB_FAIL(work, WICK_UNSUPPORTED,
                     "the formula needs floats, and the checkpoint has none");
    report_uncomputed(work, is_set_aside, "integer or bool", "the formula needs floats");
    if (!work->only_copies || work->float_dtype != DTYPE_UNKNOWN)
        report_uncomputed(work, is_opaque, "fp8, fp4 or unsigned", "wick cannot compute with them");
    report_unchosen(work);
}

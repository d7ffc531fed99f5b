// The tensors that the formula does not run on: whether that is sound, and telling the user.
#include "support/base/numbers.h"
#include "support/base/words.h"
#include "tools/stream/job.h"

enum { NAMES_SHOWN = 5 };

// Why the formula does not run at a position, or not for every result.
typedef enum skip_reason { NOT_SKIPPED, NOT_CHOSEN, IS_OPAQUE, IS_INTEGER } skip_reason;

static skip_reason reason_at(const position *at) {
    if (!at->chosen) return NOT_CHOSEN;
    if (at->opaque) return IS_OPAQUE;
    return at->copied || !at->computed ? IS_INTEGER : NOT_SKIPPED;
}

// ---- Quantized weights ----

// These are a scale's names in fp8, GPTQ, AWQ, MLX, MXFP4 and bitsandbytes checkpoints.
const stored_tensor *job_scale_of(job *work, const char *name) {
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

// A quantized weight would be copied from one checkpoint, while its scale, a float, went through
// the formula. Such a model would load, and be nonsense.
static void check_quantized(job *work, const position *at) {
    const stored_tensor *scale = job_scale_of(work, at->name);
    if (scale)
        JOB_FAIL(work, WICK_UNSUPPORTED,
                 "tensor '%.200s' is quantized, and means nothing without '%.200s': dequantize "
                 "first, or leave both out with --except",
                 at->name, scale->name);
}

// ---- Notes ----

typedef struct position_group {
    size_t count;
    bool copies; // Some result is copied at one of them.
    const char *first_names[NAMES_SHOWN];
} position_group;

static position_group find_positions(const job *work, skip_reason why) {
    position_group found = {0};
    for (const position *at = work->positions; at < work->positions + work->position_count; at++) {
        if (reason_at(at) != why) continue;
        if (found.count < NAMES_SHOWN) found.first_names[found.count] = at->name;
        found.count++;
        found.copies |= at->copied;
    }
    return found;
}

static void note_uncomputed(job *work, skip_reason why, const char *kind, const char *reason) {
    const position_group found = find_positions(work, why);
    if (found.count == 0) return;
    const char *fate = work->has_totals ? "left out of the totals" : "left out";
    if (found.copies)
        fate = arena_print(&work->memory, "copied through unchanged, as %s%s", reason,
                           work->has_totals ? ", and left out of the totals" : "");
    work->request->note("%zu %s tensor%s %s:", found.count, kind, found.count == 1 ? "" : "s",
                        fate);
    for (size_t i = 0; i < found.count && i < NAMES_SHOWN; i++)
        work->request->note_item(found.first_names[i]);
    if (found.count > NAMES_SHOWN)
        work->request->note_item(
            arena_print(&work->memory, "and %zu more", found.count - NAMES_SHOWN));
}

static void note_unchosen(const job *work) {
    const position_group found = find_positions(work, NOT_CHOSEN);
    bool could_keep = false;
    for (size_t i = 0; i < work->result_count; i++) {
        const job_result *result = &work->results[i];
        could_keep |= result->per_position && result->to && result->to->path;
    }
    if (found.count == 0 || !could_keep || work->request->rest != REST_BY_DESTINATION) return;
    work->request->note("%zu tensor%s not chosen, and %s", found.count, found.count == 1 ? "" : "s",
                        found.copies
                            ? "copied through unchanged; '--rest drop' would leave out such tensors"
                            : "left out; '--rest keep' would copy such tensors through");
}

void job_check_copies(job *work) {
    const bool changes_scales = !only_casts(work->graph);
    const position *opaque = NULL;
    for (size_t n = 0; n < work->position_count && !work->only_copies; n++) {
        const position *at = &work->positions[n];
        if (changes_scales && at->chosen && (at->opaque || at->copied)) check_quantized(work, at);
        if (!opaque && at->opaque) opaque = at;
    }
    if (opaque && !work->representative) job_refuse_opaque(work, opaque);
    for (size_t i = 0; i < work->result_count && !work->representative; i++)
        if (work->results[i].to && !work->results[i].per_position)
            JOB_FAIL(work, WICK_UNSUPPORTED,
                     "the formula needs floats, and the checkpoint has none");
    note_uncomputed(work, IS_INTEGER, "integer or bool", "the formula needs floats");
    if (!work->only_copies || work->request->float_dtype != DTYPE_UNKNOWN)
        note_uncomputed(work, IS_OPAQUE, "fp8, fp4 or unsigned",
                        "the formula cannot use them as they are");
    note_unchosen(work);
}

// Opens the inputs, chooses tensors by name, and lines up the checkpoints.
#include "tools/files/npy.h"
#include "tools/stream/job.h"

#include <fnmatch.h>

static wick_status open_file(job_input *input) {
    if (path_is_folder(input->path)) return checkpoint_open(input->path, &input->list);
    TRY(file_open(&input->npy, input->path));
    if (path_ends_with(input->path, ".npy") || npy_has_magic(&input->npy))
        return npy_read_header(&input->npy, &input->npy_tensor);
    file_close(&input->npy);
    return checkpoint_open(input->path, &input->list);
}

static void open_input(job *work, job_input *input, const char *name) {
    const wick_status status = open_file(input);
    if (status != WICK_OK) JOB_FAIL(work, status, "%s: %s", name, wick_error_message());
    const checkpoint *list = input->list;
    if (!list) return;
    if (list->count == 0)
        JOB_FAIL(work, WICK_INVALID, "%s: %s holds no tensors", name, input->path);
    if (list->unread_count > 0)
        work->request->note("%s is read as from_pretrained reads it, without %s%s", list->path,
                            list->unread[0], list->unread_count > 1 ? " and other files" : "");
    if (!work->first_list) work->first_list = input;
}

void job_open_inputs(job *work) {
    work->inputs = ARENA_NEW(&work->memory, job_input, work->input_count);
    for (size_t i = 0; i < work->input_count; i++) {
        const stream_input *given = &work->request->inputs[i];
        job_input *input = &work->inputs[given->index];
        *input = (job_input){.path = given->path, .constant = given->constant};
        if (input->path) open_input(work, input, work->graph->inputs[given->index].name);
    }
}

static bool matches_any(const char *const *globs, const char *name) {
    for (; *globs; globs++)
        if (fnmatch(*globs, name, 0) == 0) return true;
    return false;
}

static bool is_chosen(const job *work, const char *name) {
    const stream_request *asked = work->request;
    return (!*asked->only || matches_any(asked->only, name)) && !matches_any(asked->except, name);
}

static bool matches_a_tensor(const job *work, const char *glob) {
    for (size_t i = 0; i < work->input_count; i++) {
        const checkpoint *list = work->inputs[i].list;
        for (size_t n = 0; list && n < list->count; n++)
            if (fnmatch(glob, list->tensors[n]->name, 0) == 0) return true;
    }
    return false;
}

#define NO_MATCH "--%s '%s' matches no tensor; a glob is of the whole name, such as '%.200s'"

// An --except that matches nothing is only a warning, since a script that is run on many models
// may well leave out a buffer that only some of them have.
static void check_globs(job *work) {
    const char *const *only = work->request->only, *const *except = work->request->except;
    if (!*only && !*except) return;
    if (!work->first_list)
        JOB_MISUSED(work, "--only and --except choose tensors of checkpoints, and no input is one");
    const char *example = work->first_list->list->tensors[0]->name;
    for (; *only; only++)
        if (!matches_a_tensor(work, *only))
            JOB_FAIL(work, WICK_INVALID, NO_MATCH, "only", *only, example);
    for (; *except; except++)
        if (!matches_a_tensor(work, *except))
            work->request->note(NO_MATCH, "except", *except, example);
}

static size_t note_lacking(const job *work, const job_input *holder, const job_input *other) {
    size_t count = 0;
    for (size_t i = 0; i < holder->list->count; i++) {
        const char *name = holder->list->by_name[i]->name;
        if (checkpoint_find(other->list, name) || !is_chosen(work, name)) continue;
        if (count++ == 0) work->request->note("in %s but not in %s:", holder->path, other->path);
        work->request->note_item(name);
    }
    return count;
}

static void check_names(job *work) {
    const job_input *first = work->first_list;
    size_t unmatched = 0;
    for (size_t i = 0; first && i < work->input_count; i++) {
        if (!work->inputs[i].list) continue;
        unmatched += note_lacking(work, first, &work->inputs[i]);
        unmatched += note_lacking(work, &work->inputs[i], first);
    }
    if (unmatched)
        JOB_FAIL(work, WICK_INVALID,
                 "the checkpoints must hold the same tensor names; %zu unmatched. Choose tensors "
                 "with --only GLOB or --except GLOB",
                 unmatched);
}

void job_match_positions(job *work) {
    check_globs(work);
    check_names(work);
    const job_input *first = work->first_list;
    work->position_count = first ? first->list->count : 1;
    work->positions = ARENA_NEW(&work->memory, position, work->position_count);
    bool any_chosen = false;
    for (size_t n = 0; n < work->position_count; n++) {
        position *at = &work->positions[n];
        if (first) at->name = first->list->tensors[n]->name;
        if (first) at->shard = first->list->tensors[n]->shard;
        at->chosen = !first || is_chosen(work, at->name);
        any_chosen |= at->chosen;
        at->inputs = ARENA_NEW(&work->memory, const stored_tensor *, work->input_count);
        at->results = ARENA_NEW(&work->memory, result_plan, work->result_count);
        for (size_t i = 0; i < work->input_count; i++) {
            const job_input *input = &work->inputs[i];
            if (input->list) at->inputs[i] = checkpoint_find(input->list, at->name);
            if (input->npy_tensor.file) at->inputs[i] = &input->npy_tensor;
            if (at->chosen && !at->opaque && at->inputs[i] && at->inputs[i]->opaque)
                at->opaque = at->inputs[i];
        }
    }
    if (!any_chosen) JOB_FAIL(work, WICK_INVALID, "--only and --except leave no tensor");
}

// Describes the first checkpoint whose tensor there has another shape than the first's, if any.
static const char *describe_unequal_shape(job *work, const position *at) {
    const job_input *first = work->first_list;
    for (size_t i = 0; at->chosen && i < work->input_count; i++) {
        if (!work->inputs[i].list) continue;
        const shape *expected = &at->inputs[first - work->inputs]->shape,
                    *own = &at->inputs[i]->shape;
        if (!shape_equal(own, expected))
            return arena_print(&work->memory, "%s: %s in %s, and %s in %s", at->name,
                               shape_print(expected).text, first->path, shape_print(own).text,
                               work->inputs[i].path);
    }
    return NULL;
}

size_t job_note_unequal_shapes(job *work) {
    size_t count = 0;
    for (size_t n = 0; n < work->position_count && !work->request->broadcast; n++) {
        const char *item = describe_unequal_shape(work, &work->positions[n]);
        if (!item) continue;
        if (count++ == 0)
            work->request->note(
                "of different shapes; leave them out with --except GLOB, or give --broadcast:");
        work->request->note_item(item);
    }
    return count;
}

// Chooses tensors by name, and lines up the checkpoints.
#include "tools/cli/job.h"

#include <fnmatch.h>
#include <stdio.h>

static bool matches_any(const word_list *globs, const char *name) {
    for (size_t i = 0; i < globs->count; i++)
        if (fnmatch(globs->words[i], name, 0) == 0) return true;
    return false;
}

static bool is_chosen(const job *work, const char *name) {
    const job_options *asked = work->options;
    return (asked->only.count == 0 || matches_any(&asked->only, name)) &&
           !matches_any(&asked->except, name);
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

// A script may well except a buffer that only some models have.
static void check_globs(job *work) {
    const word_list *only = &work->options->only, *except = &work->options->except;
    if (only->count + except->count == 0) return;
    if (!work->first_list)
        JOB_MISUSED(work, "--only and --except choose tensors of checkpoints, and no input is one");
    const char *example = work->first_list->list->tensors[0]->name;
    for (size_t i = 0; i < only->count; i++)
        if (!matches_a_tensor(work, only->words[i]))
            JOB_FAIL(work, WICK_INVALID, NO_MATCH, "only", only->words[i], example);
    for (size_t i = 0; i < except->count; i++)
        if (!matches_a_tensor(work, except->words[i]))
            report(NO_MATCH, "except", except->words[i], example);
}

static size_t report_lacking(const job *work, const job_input *holder, const job_input *other) {
    size_t count = 0;
    for (size_t i = 0; i < holder->list->count; i++) {
        const char *name = holder->list->by_name[i]->name;
        if (checkpoint_find(other->list, name) || !is_chosen(work, name)) continue;
        if (count++ == 0) report("in %s but not in %s:", holder->text, other->text);
        fprintf(stderr, "  %s\n", name);
    }
    return count;
}

static void check_names(job *work) {
    const job_input *first = work->first_list;
    size_t unmatched = 0;
    for (size_t i = 0; first && i < work->input_count; i++) {
        if (!work->inputs[i].list) continue;
        unmatched += report_lacking(work, first, &work->inputs[i]);
        unmatched += report_lacking(work, &work->inputs[i], first);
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
        at->outcomes = ARENA_NEW(&work->memory, outcome, work->result_count);
        for (size_t i = 0; i < work->input_count; i++) {
            const job_input *input = &work->inputs[i];
            if (input->list) at->inputs[i] = checkpoint_find(input->list, at->name);
            if (input->shared.file) at->inputs[i] = &input->shared;
        }
    }
    if (!any_chosen) JOB_FAIL(work, WICK_INVALID, "--only and --except leave no tensor");
}

// The first checkpoint whose tensor there has another shape than the first's, or NULL.
static const job_input *other_shape(const job *work, const position *at) {
    for (size_t i = 0; at->chosen && i < work->input_count; i++) {
        if (!work->inputs[i].list) continue;
        const stored_tensor *a = at->inputs[work->first_list - work->inputs], *b = at->inputs[i];
        if (a->rank != b->rank || memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) != 0)
            return &work->inputs[i];
    }
    return NULL;
}

size_t job_report_shapes(const job *work) {
    size_t count = 0;
    for (size_t n = 0; n < work->position_count && !work->options->broadcast; n++) {
        const position *at = &work->positions[n];
        const job_input *first = work->first_list, *other = other_shape(work, at);
        if (!other) continue;
        if (count++ == 0)
            report("of different shapes; leave them out with --except GLOB, or give --broadcast:");
        fprintf(stderr, "  %s: %s in %s, and %s in %s\n", at->name,
                stored_shape_text(at->inputs[first - work->inputs]).text, first->text,
                stored_shape_text(at->inputs[other - work->inputs]).text, other->text);
    }
    return count;
}

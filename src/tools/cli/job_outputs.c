// Where the results go: reads the -o options, then creates the files and their headers.
#include "support/base/numbers.h"
#include "tools/cli/job.h"
#include "tools/files/checkpoint_create.h"
#include "tools/files/npy.h"

#include <inttypes.h>
#include <sys/mman.h>

enum { MOST_ELEMENTS_PRINTED = 1000 };

static destination_kind kind_of(job *work, const char *path) {
    const bool is_folder = path_is_folder(path) || path_ends_with(path, "/");
    if (!is_folder && path_ends_with(path, ".npy")) return TO_NPY;
    if (!is_folder && path_ends_with(path, ".safetensors")) return TO_FILE;
    if (!work->first_list)
        JOB_MISUSED(work, "%s: the output must be an .npy or a .safetensors file", path);
    // A folder of shards may well be called Llama-3.1, but hardly merged.pt.
    const char *dot = strrchr(path_last_part(path), '.');
    if (!is_folder && dot && (!strpbrk(dot, "0123456789-_") || strcmp(dot, ".h5") == 0))
        JOB_MISUSED(work, "%s: the output must end in .safetensors or .npy, or in / for a folder",
                    path);
    return TO_FOLDER;
}

static bool is_part_of(const checkpoint *list, const char *path) {
    for (size_t n = 0; n < list->shard_count; n++)
        if (path_is_same_file(path, list->shards[n]->contents.file.path)) return true;
    return list->parts[0].around.path && path_is_same_file(path, list->parts[0].around.path);
}

static const job_input *input_at(const job *work, const char *path) {
    for (size_t i = 0; path && i < work->input_count; i++)
        if (work->inputs[i].list && is_part_of(work->inputs[i].list, path)) return &work->inputs[i];
    return NULL;
}

// A folder is a model, which must be whole to load. So must an input that is replaced.
static bool keeps_rest(const job *work, const destination *to) {
    if (work->options->rest) return strcmp(work->options->rest, "keep") == 0;
    return to->kind == TO_FOLDER || to->replaces;
}

static destination *add_destination(job *work, const char *path) {
    for (size_t i = 0; i < work->destination_count; i++) {
        const char *known = work->destinations[i].path;
        if (known == path || (known && path && strcmp(known, path) == 0))
            return &work->destinations[i];
    }
    destination *added = &work->destinations[work->destination_count++];
    *added = (destination){.kind = path ? kind_of(work, path) : TO_STDOUT, .path = path};
    added->replaces = input_at(work, path);
    added->keeps_rest = keeps_rest(work, added);
    return added;
}

static void send_result(job *work, size_t result, const char *path) {
    if (path && !*path) JOB_MISUSED(work, "expected -o RESULT=PATH");
    if (work->results[result].to)
        JOB_MISUSED(work, "the result %s has two outputs", work->graph->results[result].name);
    work->results[result].to = add_destination(work, path ? job_expand_path(work, path) : NULL);
    work->results[result].to->result_count++;
}

// Gives `result_count` if the word before the '=' is no result's name.
static size_t find_result(const job *work, const char *word) {
    const size_t length = strcspn(word, "=");
    for (size_t i = 0; i < work->result_count; i++) {
        const char *name = work->graph->results[i].name;
        if (strncmp(name, word, length) == 0 && !name[length]) return i;
    }
    return work->result_count;
}

// RESULT=PATH, as opposed to a sweep's path such as lr=0.1/y.npy or t=0.5.safetensors.
static bool names_a_result(job *work, const char *word) {
    if (!is_assignment(word)) return false;
    const char *top = arena_string(&work->memory, word, strcspn(word, "/"));
    const char *value = strchr(top, '=') + 1;
    if (*value && path_exists(top)) return false;
    if (find_result(work, word) < work->result_count) return true;
    // What is left is a path, or else a misspelt result, which must not become a file.
    const bool has_number = value[*value == '-'] >= '0' && value[*value == '-'] <= '9';
    if (has_number || strpbrk(arena_string(&work->memory, top, value - top), " -,+")) return false;
    JOB_MISUSED(work, "there is no result '%.*s'; for a file of that name, write ./%s",
                (int)(value - top - 1), word, word);
}

void job_choose_destinations(job *work) {
    const word_list *paths = &work->options->outputs;
    work->results = ARENA_NEW(&work->memory, job_result, work->result_count);
    work->destinations = ARENA_NEW(&work->memory, destination, work->result_count);
    size_t named = 0;
    for (size_t i = 0; i < paths->count; i++) {
        const char *word = paths->words[i];
        if (!names_a_result(work, word)) continue;
        send_result(work, find_result(work, word), strchr(word, '=') + 1);
        named++;
    }
    if (named > 0 && named == paths->count) return;
    if (named > 0 || (paths->count > 1 && paths->count != work->result_count))
        JOB_MISUSED(
            work, "there %s %zu result%s: give one -o for all, one for each, or -o RESULT=PATH",
            work->result_count == 1 ? "is" : "are", work->result_count, plural(work->result_count));
    for (size_t i = 0; i < work->result_count; i++)
        send_result(work, i, paths->count ? paths->words[paths->count > 1 ? i : 0] : NULL);
}

static bool is_written(const job *work, const position *at, size_t result, const destination *to) {
    const job_result *wanted = &work->results[result];
    if (wanted->to != to) return false;
    return wanted->per_position ? !at->outcomes[result].absent : at == work->carrier;
}

static const char *key_of(job *work, const position *at, size_t result) {
    const char *name = work->graph->results[result].name;
    if (!work->results[result].per_position) return name;
    if (work->results[result].to->result_count == 1) return at->name;
    return arena_print(&work->memory, "%s.%s", name, at->name);
}

static void place_for_printing(job *work, destination *to) {
    work->printed = (file){.path = strdup("memory"), .descriptor = -1};
    if (!work->printed.path) JOB_CHECK(work, FAIL_NO_MEMORY());
    work->printed.descriptor = memfd_create("wick-results", MFD_CLOEXEC);
    if (work->printed.descriptor < 0) JOB_CHECK(work, FAIL_ERRNO("results", "hold in memory"));
    for (stored_tensor *tensor = to->tensors; tensor < to->tensors + to->tensor_count; tensor++) {
        JOB_CHECK(work, stored_check_size(tensor));
        // An empty axis counts as one, because its brackets are printed.
        int64_t elements = 1;
        for (int axis = 0; axis < tensor->rank; axis++) elements *= max_i64(tensor->shape[axis], 1);
        if (elements > MOST_ELEMENTS_PRINTED)
            JOB_MISUSED(work, "%s has %" PRId64 " elements, too many to print; give -o FILE",
                        tensor->name, elements);
        tensor->file = &work->printed;
        tensor->offset = work->printed.size;
        work->printed.size += stored_bytes(tensor);
    }
}

static bool keeps_names(const job *work, const destination *to) {
    for (size_t i = 0; i < work->result_count; i++)
        if (work->results[i].to == to && !work->results[i].per_position) return false;
    return to->result_count == 1;
}

static void create_checkpoint(job *work, destination *to) {
    const new_checkpoint out = {.memory = &work->memory,
                                .files = work->files,
                                .path = to->path,
                                .like = work->first_list ? work->first_list->list : NULL,
                                .tensors = to->tensors,
                                .count = to->tensor_count,
                                .is_model = keeps_names(work, to),
                                .converts = work->float_dtype != DTYPE_UNKNOWN,
                                .force = work->options->force,
                                .note = report_warning};
    if (to->kind == TO_FILE)
        checkpoint_create_file(&out);
    else
        checkpoint_create_folder(&out);
}

static void create(job *work, destination *to) {
    if (to->kind == TO_STDOUT) {
        place_for_printing(work, to);
    } else if (to->kind == TO_NPY) {
        if (to->tensor_count != 1)
            JOB_MISUSED(work,
                        "%s: an npy file holds one tensor, not %zu; write a .safetensors file%s",
                        to->path, to->tensor_count,
                        to->result_count > 1 ? ", or give an -o for each result" : "");
        JOB_CHECK(work, npy_create(work->files, to->path, to->tensors));
    } else {
        create_checkpoint(work, to);
    }
}

static void fill_destination(job *work, destination *to) {
    const size_t most = work->position_count * to->result_count;
    outcome **owners = ARENA_NEW(&work->memory, outcome *, most);
    to->tensors = ARENA_NEW(&work->memory, stored_tensor, most);
    for (position *at = work->positions; at < work->positions + work->position_count; at++) {
        for (size_t i = 0; i < work->result_count; i++) {
            if (!is_written(work, at, i, to)) continue;
            at->outcomes[i].tensor.name = key_of(work, at, i);
            at->outcomes[i].tensor.shard = at->shard;
            owners[to->tensor_count] = &at->outcomes[i];
            to->tensors[to->tensor_count++] = at->outcomes[i].tensor;
        }
    }
    create(work, to);
    for (size_t i = 0; i < to->tensor_count; i++) owners[i]->tensor = to->tensors[i];
}

// Beside the output, since /tmp is often memory.
static const char *scratch_folder(job *work) {
    const char *path = work->destinations[0].path, *temporary = getenv("TMPDIR");
    if (!path) return temporary && *temporary ? temporary : "/var/tmp";
    return path_is_folder(path) ? path : path_around(&work->memory, path);
}

void job_create_outputs(job *work) {
    JOB_CHECK(work, output_create(&work->files));
    for (size_t i = 0; i < work->destination_count; i++)
        fill_destination(work, &work->destinations[i]);
    work->staging.scratch_folder = scratch_folder(work);
}

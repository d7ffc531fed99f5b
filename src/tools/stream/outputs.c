// Where the results go: creates the files with their headers, and commits them at the end.
#include "support/base/numbers.h"
#include "tools/files/checkpoint_create.h"
#include "tools/files/npy.h"
#include "tools/stream/job.h"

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
    return list->parts[0].listing.path && path_is_same_file(path, list->parts[0].listing.path);
}

static const job_input *input_at(const job *work, const char *path) {
    for (size_t i = 0; path && i < work->input_count; i++)
        if (work->inputs[i].list && is_part_of(work->inputs[i].list, path)) return &work->inputs[i];
    return NULL;
}

static destination *add_destination(job *work, const char *path) {
    for (size_t i = 0; i < work->destination_count; i++) {
        const char *known = work->destinations[i].path;
        if (known == path || (known && path && strcmp(known, path) == 0))
            return &work->destinations[i];
    }
    destination *added = &work->destinations[work->destination_count++];
    *added = (destination){.kind = path ? kind_of(work, path) : TO_CALLER, .path = path};
    added->replaces = input_at(work, path);
    // A folder is a model, which must be whole to load. So must an input that is replaced.
    added->keeps_rest = work->request->rest == REST_BY_DESTINATION
                            ? added->kind == TO_FOLDER || added->replaces
                            : work->request->rest == REST_KEEP;
    return added;
}

void job_choose_destinations(job *work) {
    work->results = ARENA_NEW(&work->memory, job_result, work->result_count);
    work->destinations = ARENA_NEW(&work->memory, destination, work->result_count);
    for (size_t i = 0; i < work->request->output_count; i++) {
        const stream_output *wanted = &work->request->outputs[i];
        destination *to = add_destination(work, wanted->path);
        to->result_count++;
        work->results[wanted->index].to = to;
    }
}

static bool is_written(const job *work, const position *at, size_t result, const destination *to) {
    const job_result *wanted = &work->results[result];
    if (wanted->to != to) return false;
    return wanted->per_position ? !at->results[result].absent : at == work->representative;
}

static const char *stored_name(job *work, const position *at, size_t result) {
    const char *name = work->graph->results[result].name;
    if (!work->results[result].per_position) return name;
    if (work->results[result].to->result_count == 1) return at->name;
    return arena_print(&work->memory, "%s.%s", name, at->name);
}

static void place_in_memory(job *work, destination *to) {
    work->in_memory = (file){.path = strdup("memory"), .descriptor = -1};
    if (!work->in_memory.path) JOB_CHECK(work, FAIL_NO_MEMORY());
    work->in_memory.descriptor = memfd_create("wick-results", MFD_CLOEXEC);
    if (work->in_memory.descriptor < 0) JOB_CHECK(work, FAIL_ERRNO("results", "hold in memory"));
    for (stored_tensor *tensor = to->tensors; tensor < to->tensors + to->tensor_count; tensor++) {
        JOB_CHECK(work, stored_check_size(tensor));
        // An empty axis counts as one, because its brackets are printed.
        int64_t elements = 1;
        for (int axis = 0; axis < tensor->shape.rank; axis++)
            elements *= max_i64(tensor->shape.size[axis], 1);
        if (elements > MOST_ELEMENTS_PRINTED)
            JOB_MISUSED(work, "%s has %" PRId64 " elements, too many to print; give -o FILE",
                        tensor->name, elements);
        tensor->file = &work->in_memory;
        tensor->offset = work->in_memory.size;
        work->in_memory.size += stored_bytes(tensor);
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
                                .converts = work->request->float_dtype != DTYPE_UNKNOWN,
                                .force = work->request->force,
                                .note = work->request->note};
    if (to->kind == TO_FILE)
        checkpoint_create_file(&out);
    else
        checkpoint_create_folder(&out);
}

static void create_npy(job *work, destination *to) {
    if (to->tensor_count != 1)
        JOB_MISUSED(work, "%s: an npy file holds one tensor, not %zu; write a .safetensors file%s",
                    to->path, to->tensor_count,
                    to->result_count > 1 ? ", or give an -o for each result" : "");
    JOB_CHECK(work, npy_create(work->files, to->path, to->tensors));
}

static void fill_destination(job *work, destination *to) {
    const size_t most = work->position_count * to->result_count;
    result_plan **owners = ARENA_NEW(&work->memory, result_plan *, most);
    to->tensors = ARENA_NEW(&work->memory, stored_tensor, most);
    for (position *at = work->positions; at < work->positions + work->position_count; at++) {
        for (size_t i = 0; i < work->result_count; i++) {
            if (!is_written(work, at, i, to)) continue;
            at->results[i].tensor.name = stored_name(work, at, i);
            at->results[i].tensor.shard = at->shard;
            owners[to->tensor_count] = &at->results[i];
            to->tensors[to->tensor_count++] = at->results[i].tensor;
        }
    }
    switch (to->kind) {
    case TO_CALLER: place_in_memory(work, to); break;
    case TO_NPY: create_npy(work, to); break;
    default: create_checkpoint(work, to);
    }
    for (size_t i = 0; i < to->tensor_count; i++) owners[i]->tensor = to->tensors[i];
}

// Scratch files go beside the output, since /tmp is often held in memory.
static const char *scratch_folder(job *work) {
    const char *path = work->destinations[0].path, *temporary = getenv("TMPDIR");
    if (!path) return temporary && *temporary ? temporary : "/var/tmp";
    return path_is_folder(path) ? path : path_parent(&work->memory, path);
}

void job_create_outputs(job *work) {
    JOB_CHECK(work, output_create(&work->files));
    for (size_t i = 0; i < work->destination_count; i++)
        fill_destination(work, &work->destinations[i]);
    work->staging.scratch_folder = scratch_folder(work);
}

void job_commit_outputs(job *work) {
    JOB_CHECK(work, output_commit(work->files));
    const destination *to = &work->destinations[0];
    for (size_t i = 0; to->kind == TO_CALLER && i < to->tensor_count; i++) {
        const stored_tensor *tensor = &to->tensors[i];
        char *data = arena_alloc(&work->memory, stored_bytes(tensor), 1);
        JOB_CHECK(work, file_read(tensor->file, tensor->offset, data, stored_bytes(tensor)));
        work->request->on_result(tensor, data);
    }
}

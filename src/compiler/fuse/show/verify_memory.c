// What a plan's tasks do to memory: every access is within its buffer, every load sees the value
// that the graph means, and all that should be stored is. The tasks of a stage may run in any
// order.
#include "compiler/fuse/show/rules.h"
#include "compiler/fuse/show/verify.h"
#include "support/base/numbers.h"

#include <inttypes.h>

// What the tasks store in an argument, a temporary or a total.
typedef struct stores {
    int64_t bytes;
    int64_t first_stage, last_stage;
    bool is_sparse; // An indexed store leaves the other elements as they were.
} stores;

typedef struct verifier {
    arena memory;
    const signature *call;
    const plan *made;
    stores *to_arguments, *to_temporaries, *to_totals;
    const temporary **temporary_of; // By expression, for ids below `id_count`.
    size_t id_count;
} verifier;

static void allocate(void *context) {
    verifier *v = context;
    const plan *made = v->made;
    v->to_arguments = ARENA_NEW(&v->memory, stores, argument_count(v->call->graph));
    v->to_temporaries = ARENA_NEW(&v->memory, stores, made->temporary_count);
    v->to_totals = ARENA_NEW(&v->memory, stores, made->total_count);
    v->temporary_of = ARENA_NEW(&v->memory, const temporary *, v->id_count);
    for (size_t i = 0; i < made->temporary_count; i++)
        v->temporary_of[made->temporaries[i].expr_id] = &made->temporaries[i];
}

static wick_status verify_temporary(const plan *made, size_t index) {
    const temporary *own = &made->temporaries[index];
    EXPECT((unsigned)own->expr_id < EXPR_LIMIT, "there is no e%d", own->expr_id);
    EXPECT(own->reason != NOT_STORED, "it has no reason");
    EXPECT(own->length * dtypes[own->storage].size <= own->bytes && own->offset >= 0 &&
               own->offset + own->bytes <= made->temporary_bytes,
           "it does not fit in the memory for temporaries");
    EXPECT(index == 0 || own[-1].first_stage <= own->first_stage, "it follows a later stage's");
    const temporary *const end = made->temporaries + made->temporary_count;
    for (const temporary *other = own + 1; other < end && other->first_stage <= own->last_stage;
         other++)
        EXPECT(other->offset >= own->offset + own->bytes ||
                   own->offset >= other->offset + other->bytes,
               "it shares memory with t%td, while both are in use", other - made->temporaries);
    return WICK_OK;
}

static wick_status verify_is_temporary(const verifier *v, const address *at) {
    EXPECT(at->space == IN_TEMPORARY && (size_t)at->index < v->id_count &&
               v->temporary_of[at->index],
           "e%d is not a temporary", at->index);
    return WICK_OK;
}

static stores *stores_to(const verifier *v, const address *at) {
    return at->space == IN_ARGUMENT
               ? &v->to_arguments[at->index]
               : &v->to_temporaries[v->temporary_of[at->index] - v->made->temporaries];
}

// Where a computed index can lead is for verify_expressions.
static wick_status verify_bounds(const verifier *v, const task *work, const instruction *step) {
    const address *at = &work->pointers[step->slot];
    int64_t offset = at->offset;
    reach extent = {0, 0};
    if (at->space == IN_ARGUMENT) {
        TRY(check_tensor(v->call, at->index, step->storage, &extent));
    } else if (at->space == IN_TEMPORARY) {
        TRY(verify_is_temporary(v, at));
        const temporary *buffer = v->temporary_of[at->index];
        EXPECT(step->storage == buffer->storage, "the temporary is not of %s",
               dtypes[step->storage].name);
        offset -= buffer->offset;
        extent.most = buffer->length - 1;
    } else {
        EXPECT(at->space == IN_TOTAL && step->code == DO_LOAD &&
                   (size_t)at->index < v->made->total_count &&
                   step->storage == dtype_of_type(v->made->totals[at->index].type),
               "its pointer is to no buffer that it can use");
    }
    const int size = dtypes[step->storage].size, rank = work->code->rank;
    EXPECT(offset % size == 0, "it is not aligned");
    reach start = {offset / size, offset / size};
    if (step->code == DO_PARTIAL_SUM) start.most += (work->block_count - 1) * work->inner_count;
    return check_reach(reach_along(start, rank, work->sizes, work->strides + step->pattern * rank),
                       extent);
}

// Tasks come in order of stage.
static void note_store(stores *so_far, const task *work, int64_t bytes) {
    if (so_far->bytes == 0) so_far->first_stage = work->stage;
    so_far->last_stage = work->stage;
    so_far->bytes += bytes;
}

static wick_status verify_store(verifier *v, const task *work, const instruction *step) {
    const program *code = work->code;
    // Where each point of a loop stored to one place, they would race.
    const int loops = step->level == LEVEL_ELEMENT ? code->rank : code->outer_rank;
    for (int axis = 0; axis < loops && !is_indexed(step); axis++)
        EXPECT(work->sizes[axis] == 1 || work->strides[step->pattern * code->rank + axis] != 0,
               "every point of axis %d stores to one place", axis);
    const address *at = &work->pointers[step->slot];
    const bool is_input =
        at->space == IN_ARGUMENT && (size_t)at->index < v->call->graph->input_count;
    EXPECT(step->updates == is_input, "it must be an update just if it stores to an input");
    EXPECT(is_input || !is_indexed(step), "an indexed store must be an update");
    stores_to(v, at)->is_sparse |= is_indexed(step);
    note_store(stores_to(v, at), work,
               is_indexed(step) ? 1 : access_bytes(code, step, work->sizes));
    return WICK_OK;
}

static wick_status verify_and_note(verifier *v, const task *work, const instruction *step) {
    if (step->code == DO_TOTAL) note_store(&v->to_totals[work->totals[step->slot]], work, 1);
    if (is_access(step) || step->code == DO_PARTIAL_SUM) TRY(verify_bounds(v, work, step));
    if (step->code == DO_PARTIAL_SUM)
        note_store(stores_to(v, &work->pointers[step->slot]), work,
                   work->block_count * access_bytes(work->code, step, work->sizes));
    return step->code == DO_STORE ? verify_store(v, work, step) : WICK_OK;
}

// Whether each point of the task stores to the very element that it loads.
static bool stores_where_it_loads(const task *work, const instruction *load) {
    if (is_indexed(load)) return false;
    const program *code = work->code;
    for (int i = code->instruction_count - 1; i >= 0; i--) {
        const instruction *store = &code->instructions[i];
        bool is_same = store->code == DO_STORE && !is_indexed(store) && store->slot == load->slot;
        for (int axis = 0; axis < code->rank && is_same; axis++)
            is_same =
                work->sizes[axis] == 1 || work->strides[store->pattern * code->rank + axis] ==
                                              work->strides[load->pattern * code->rank + axis];
        if (is_same) return true;
    }
    return false;
}

static wick_status verify_is_in_use(const verifier *v, const task *work, const address *at) {
    const temporary *buffer = v->temporary_of[at->index];
    const ptrdiff_t number = buffer - v->made->temporaries;
    EXPECT(work->stage > buffer->first_stage, "it loads t%td before that is stored", number);
    EXPECT(work->stage <= buffer->last_stage, "it loads t%td after that is given up", number);
    return WICK_OK;
}

static wick_status verify_whole_temporary(const verifier *v, const address *at) {
    TRY(verify_is_temporary(v, at));
    EXPECT(at->offset == v->temporary_of[at->index]->offset, "e%d is not a whole array", at->index);
    return WICK_OK;
}

// It writes all of a temporary, or of a result.
static wick_status verify_and_note_routine(const verifier *v, const task *work) {
    const address *at = &work->pointers[work->code->pointer_count - 1];
    const dtype storage = work->code->routine_writes;
    if (at->space == IN_ARGUMENT) {
        TRY(check_tensor(v->call, at->index, storage, &(reach){0, 0}));
        EXPECT((size_t)at->index >= v->call->graph->input_count, "it updates an input");
        note_store(stores_to(v, at), work, argument_bytes(&v->call->arguments[at->index]));
        return WICK_OK;
    }
    TRY(verify_whole_temporary(v, at));
    note_store(stores_to(v, at), work, v->temporary_of[at->index]->length * dtypes[storage].size);
    return WICK_OK;
}

// It reads whole temporaries, and inputs that only later stages update.
static wick_status verify_routine_inputs(const verifier *v, const task *work) {
    for (int i = 0; i < work->code->pointer_count - 1; i++) {
        const address *at = &work->pointers[i];
        if (at->space == IN_ARGUMENT) {
            TRY(check_tensor(v->call, at->index, work->code->routine_reads, &(reach){0, 0}));
            const stores *updates = stores_to(v, at);
            EXPECT(updates->bytes == 0 || work->stage < updates->first_stage,
                   "it may read '%s' after that is updated",
                   argument_name(v->call->graph, at->index));
        } else {
            TRY(verify_whole_temporary(v, at));
            TRY(verify_is_in_use(v, work, at));
        }
    }
    return WICK_OK;
}

static wick_status for_each_routine(const verifier *v,
                                    wick_status (*visit)(const verifier *, const task *)) {
    for (size_t t = 0; t < v->made->task_count; t++)
        if (v->made->tasks[t].code->schedule == SCHEDULE_ROUTINE)
            TRY_IN(visit(v, &v->made->tasks[t]), "task %zu", t);
    return WICK_OK;
}

static wick_status verify_load(verifier *v, const task *work, const instruction *step) {
    if (step->code != DO_LOAD) return WICK_OK;
    const address *at = &work->pointers[step->slot];
    if (at->space == IN_TEMPORARY) {
        TRY(verify_is_in_use(v, work, at));
    } else if (at->space == IN_TOTAL) {
        // Other positions' tasks add to a total too, in any stage of its epoch.
        EXPECT(work->stage / STAGES_PER_EPOCH >
                   v->to_totals[at->index].last_stage / STAGES_PER_EPOCH,
               "it loads total%d before that is complete", at->index);
    } else if ((size_t)at->index >= v->call->graph->input_count) {
        EXPECT(work->stage > v->to_arguments[at->index].last_stage,
               "it loads '%s' before that is stored", argument_name(v->call->graph, at->index));
    } else {
        const stores *updates = &v->to_arguments[at->index];
        EXPECT(updates->bytes == 0 || work->stage < updates->first_stage ||
                   (work->stage == updates->first_stage && stores_where_it_loads(work, step)),
               "it may load '%s' after that is updated", argument_name(v->call->graph, at->index));
    }
    return WICK_OK;
}

static wick_status for_each_instruction(verifier *v, wick_status (*visit)(verifier *, const task *,
                                                                          const instruction *)) {
    for (size_t t = 0; t < v->made->task_count; t++) {
        const task *work = &v->made->tasks[t];
        for (int i = 0; i < work->code->instruction_count; i++)
            TRY_IN(visit(v, work, &work->code->instructions[i]), "task %zu: v%d", t, i);
    }
    return WICK_OK;
}

static wick_status verify_stored_bytes(const stores *found, int64_t wanted) {
    EXPECT(found->is_sparse ? wanted > 0 : found->bytes == wanted,
           "the tasks store %" PRId64 " bytes of it, not %" PRId64, found->bytes, wanted);
    return WICK_OK;
}

// Under any of its names.
static bool is_written(const verifier *v, size_t index) {
    for (size_t i = index; i < argument_count(v->call->graph); i++)
        if (v->made->written[i] && (size_t)v->call->arguments[i].same_as == index) return true;
    return false;
}

static wick_status verify_all_is_stored(const verifier *v) {
    for (size_t i = 0; i < argument_count(v->call->graph); i++) {
        const int64_t wanted =
            is_written(v, i) ? argument_bytes(&v->call->arguments[i]) - v->made->unchanged_bytes[i]
                             : 0;
        TRY_IN(verify_stored_bytes(&v->to_arguments[i], wanted), "'%s'",
               argument_name(v->call->graph, i));
    }
    for (size_t i = 0; i < v->made->temporary_count; i++) {
        const temporary *each = &v->made->temporaries[i];
        const stores *found = &v->to_temporaries[i];
        TRY_IN(verify_stored_bytes(found, each->length * dtypes[each->storage].size), "t%zu", i);
        EXPECT(found->first_stage == each->first_stage && found->last_stage == each->first_stage,
               "t%zu is stored outside its first stage", i);
    }
    for (size_t i = 0; i < v->made->total_count; i++)
        EXPECT(v->to_totals[i].bytes > 0, "no task adds to total%zu", i);
    return WICK_OK;
}

static wick_status verify_all(verifier *v) {
    for (size_t i = 0; i < v->made->temporary_count; i++) {
        TRY_IN(verify_temporary(v->made, i), "t%zu", i);
        v->id_count = max_i64((int64_t)v->id_count, v->made->temporaries[i].expr_id + 1);
    }
    TRY(arena_try(&v->memory, allocate, v));
    TRY(for_each_instruction(v, verify_and_note));
    TRY(for_each_routine(v, verify_and_note_routine));
    TRY(for_each_routine(v, verify_routine_inputs));
    TRY(verify_all_is_stored(v));
    return for_each_instruction(v, verify_load);
}

wick_status verify_memory_use(const signature *call, const plan *made) {
    verifier v = {.call = call, .made = made};
    const wick_status status = verify_all(&v);
    arena_release(&v.memory);
    return status;
}

// Running a binding: finding its memory, and launching.
#include "runtime/device/binding.h"
#include "runtime/device/faults.h"
#include "support/profile/span.h"

static void move_into_workspace(binding *bound) {
    bound->callee->device->workspace_bytes += bound->workspace_bytes;
    point_at_workspace(bound);
}

static bool is_capturing(const binding *bound, wick_stream stream) {
    wick_device *device = bound->callee->device;
    return device->operations->is_capturing && device->operations->is_capturing(device, stream);
}

// A table is put in place once, so its workspace can serve no other call of the same capture.
static bool can_share_workspace(const binding *bound) {
    for (size_t i = 0; i < bound->bucket_count; i++)
        if (bound->buckets[i].in_workspace) return false;
    return thread_capture && bound->callee->device->operations->share_workspace;
}

// A workspace outlasts the run, so it is the driver's. The lender's allocator may just then be
// filling a pool that is not for keeping things in, such as a CUDA graph's.
static wick_status open_workspace(binding *bound, wick_stream stream) {
    wick_device *device = bound->callee->device;
    workspace_opener *const opener = can_share_workspace(bound)
                                         ? device->operations->share_workspace
                                         : device->operations->open_workspace;
    const wick_status status =
        MAKING_ROOM(bound->callee, opener(device, bound->workspace_bytes, bound->zeroed_bytes,
                                          stream, &bound->workspace));
    if (status == WICK_OK) move_into_workspace(bound);
    // A caching allocator cannot return the free parts of its blocks, but it can lend them.
    bound->borrows_workspace = status == WICK_NO_MEMORY && lender_can_make_room(bound->callee) &&
                               !is_capturing(bound, stream);
    return bound->borrows_workspace ? WICK_OK : status;
}

void binding_close_workspace(binding *bound) {
    if (!bound->workspace) return;
    wick_device *device = bound->callee->device;
    device->operations->close_workspace(device, bound->workspace);
    device->workspace_bytes -= bound->workspace_bytes;
    bound->workspace = NULL;
}

static wick_status combine_totals(const binding *bound, int64_t epoch, wick_stream stream) {
    const callee *called = bound->callee;
    for (const bound_total *of = bound->totals; of < bound->totals + bound->total_count; of++) {
        if (of->total.epoch != epoch || of->total.is_check) continue;
        int64_t length = (int64_t)bound->table.positions, stride = 1;
        const DLTensor values = {.data = (void *)in_workspace(bound, of->results),
                                 .device = called->device->dlpack,
                                 .ndim = of->total.per_position,
                                 .dtype = dtype_to_dlpack(dtype_of_type(of->total.type)),
                                 .shape = &length,
                                 .strides = &stride};
        status_set_message("it failed");
        TRY_IN(called->options.combiner(called->options.combiner_context, of->total.reduction,
                                        &values, stream),
               "the combiner");
    }
    return WICK_OK;
}

static wick_status launch_one(const callee *called, const launch *ready, wick_stream stream) {
    wick_device *device = called->device;
    const foreign_profiler *watching = host_profiler;
    void *range = watching ? watching->begin(ready->kernel->name) : NULL;
    // The driver grows the GPU's stacks when a kernel first needs more.
    const wick_status status =
        MAKING_ROOM(called, device->operations->launch(device, ready, stream));
    if (range) watching->end(range);
    return status;
}

static wick_status launch_all(binding *bound, wick_stream stream) {
    wick_device *device = bound->callee->device;
    for (size_t i = 0; i < bound->bucket_count; i++) {
        bucket *owner = bound->schedule[i];
        if (owner->in_workspace && owner->table_changed)
            TRY(device->operations->write_workspace(
                device, bound->workspace, owner->table_offset, launch_table(&owner->launch),
                owner->launch.table_words * sizeof(uint64_t), stream));
        owner->table_changed = false;
        TRY(launch_one(bound->callee, &owner->launch, stream));
        if (thread_capture)
            thread_capture->launches++;
        else
            atomic_fetch_add_explicit(&process_counts.launches, 1, memory_order_relaxed);

        const int64_t epoch = owner->stage / STAGES_PER_EPOCH;
        const bool ends_epoch = i + 1 == bound->bucket_count ||
                                bound->schedule[i + 1]->stage / STAGES_PER_EPOCH != epoch;
        if (ends_epoch && bound->workspace && bound->callee->options.combiner)
            TRY(combine_totals(bound, epoch, stream));
    }
    return WICK_OK;
}

static wick_status read_checks(const binding *bound) {
    for (const bound_total *of = bound->totals; of < bound->totals + bound->total_count; of++)
        if (of->total.is_check) TRY(element_fault_status(*(int64_t *)total_result(bound, of, 0)));
    return WICK_OK;
}

static wick_status run_checked(binding *bound, wick_stream stream) {
    wick_device *device = bound->callee->device;
    const device_operations *operations = device->operations;
    patch_pointers(bound);
    if (!bound->workspace) return launch_all(bound, stream);

    if (operations->enter_workspace)
        TRY(operations->enter_workspace(device, bound->workspace, stream));
    wick_status status = launch_all(bound, stream);
    if (operations->leave_workspace) {
        const wick_status left = operations->leave_workspace(device, bound->workspace, stream);
        if (status == WICK_OK) status = left;
    }
    // A run that stopped midway may have left a ticket half counted.
    if (status != WICK_OK) binding_close_workspace(bound);
    return status == WICK_OK && !device->fault_word ? read_checks(bound) : status;
}

static wick_status run_in_workspace(binding *bound, wick_stream stream) {
    if (!bound->borrows_workspace) return run_checked(bound, stream);
    const lender *from = bound->callee->lender;
    wick_device *device = bound->callee->device;
    loan lent;
    TRY(from->lend(device->dlpack, bound->workspace_bytes, &lent));
    wick_status status = device->operations->wrap_workspace(
        device, lent.memory, bound->zeroed_bytes, stream, &bound->workspace);
    if (status == WICK_OK) {
        move_into_workspace(bound);
        status = run_checked(bound, stream);
        binding_close_workspace(bound);
    }
    from->take_back(&lent);
    return status;
}

// All the memory is found before the first launch, so a call that lacks some has changed nothing.
static wick_status run_borrowing(binding *bound, wick_stream stream) {
    if (bound->workspace_bytes && !bound->workspace && !bound->borrows_workspace)
        TRY(open_workspace(bound, stream));
    if (!bound->borrowed_bytes) return run_in_workspace(bound, stream);
    const lender *from = bound->callee->lender;
    loan lent;
    TRY(from->lend(bound->callee->device->dlpack, bound->borrowed_bytes, &lent));
    if (lent.memory != bound->borrowed) bound->has_own_pointers = false;
    bound->borrowed = lent.memory;
    const wick_status status = run_in_workspace(bound, stream);
    from->take_back(&lent);
    return status;
}

// A replay must find its tables and scratch as they were, so the capture gets another workspace.
static wick_status run_captured(binding *bound, wick_stream stream) {
    workspace *const usual = bound->workspace;
    const bool usually_borrows = bound->borrows_workspace;
    bound->workspace = NULL;
    bound->borrows_workspace = false;
    const wick_status status = run_borrowing(bound, stream);
    binding_close_workspace(bound);
    bound->workspace = usual;
    bound->borrows_workspace = usually_borrows;
    if (usual) point_at_workspace(bound);
    return status;
}

wick_status binding_check_pointers(binding *bound) {
    bool must_replan = false;
    const wick_status status = overlap_check(&bound->overlap, &bound->table, &must_replan);
    bound->is_stale |= must_replan;
    return status;
}

wick_status binding_run(binding **bound, wick_stream stream) {
    binding *current = *bound;
    TRY(fault_report_before_call(current->callee->device));
    TRY(binding_check_pointers(current));
    if (current->is_stale) {
        TRY(binding_recreate(current, bound));
        binding_destroy(current);
        current = *bound;
    }
    TRY(binding_take_scalars(current));
    wick_device *device = current->callee->device;
    if (device->operations->forward)
        return device->operations->forward(current->callee, &current->table);
    if (current->workspace_bytes && is_capturing(current, stream))
        return run_captured(current, stream);
    return run_borrowing(current, stream);
}

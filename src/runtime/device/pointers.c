// The addresses in a binding's launches: of arguments, temporaries and the workspace.
#include "runtime/device/binding.h"

// A word that holds an address within an argument.
typedef struct pointer_patch {
    uint64_t *word;
    int64_t offset;
    uint32_t tuple, bucket;
} pointer_patch;

// One for each argument. In training the gradients move and nothing else does, so a step visits
// their words alone.
struct pointer_patches {
    pointer_patch *all;
    size_t count;
};

void list_pointer_patches(binding *bound) {
    const argument_table *table = &bound->table;
    bound->pointer_patches = ARENA_NEW(&bound->memory, struct pointer_patches, table->width);
    for (const placed_task *placed = bound->tasks; placed < bound->tasks + bound->task_count;
         placed++) {
        for (int i = 0; i < placed->task->code->pointer_count; i++) {
            const address *at = &placed->task->pointers[i];
            if (at->space != IN_ARGUMENT) continue;
            struct pointer_patches *own = &bound->pointer_patches[at->index];
            const size_t tuple = table->arguments[at->index].per_position ? placed->position : 0;
            *ARENA_PUSH(&bound->memory, own->all, own->count) = (pointer_patch){
                &placed->record[placed->at.pointers + i], at->offset, tuple, placed->bucket};
        }
    }
}

static void patch_argument(binding *bound, size_t index) {
    const struct pointer_patches *own = &bound->pointer_patches[index];
    const watched *column = bound->table.watched[index];
    for (const pointer_patch *each = own->all; each < own->all + own->count; each++)
        bucket_patch(&bound->buckets[each->bucket], each->word,
                     (uintptr_t)column[each->tuple].data + each->offset);
}

// For anything but an argument.
static uint64_t own_address(const binding *bound, size_t position, const address *at) {
    switch (at->space) {
    case IN_TEMPORARY:
        return (uintptr_t)(bound->borrowed_bytes ? bound->borrowed : bound->workspace->base) +
               bound->temporaries[position] + at->offset;
    case IN_TOTAL: return total_result(bound, &bound->totals[at->index], position);
    default: return at->offset;
    }
}

static void patch_own_pointers(binding *bound, const placed_task *placed) {
    bucket *owner = &bound->buckets[placed->bucket];
    for (int i = 0; i < placed->task->code->pointer_count; i++) {
        const address *at = &placed->task->pointers[i];
        if (at->space != IN_ARGUMENT)
            bucket_patch(owner, &placed->record[placed->at.pointers + i],
                         own_address(bound, placed->position, at));
    }
    if (bound->borrows_partials)
        bucket_patch(owner, &placed->record[RECORD_PARTIALS],
                     (uintptr_t)bound->borrowed + placed->partials);
}

void patch_pointers(binding *bound) {
    argument_table *table = &bound->table;
    for (size_t index = 0; bound->pointer_patches && index < table->width; index++) {
        if (table->pointers_changed[index]) patch_argument(bound, index);
        table->pointers_changed[index] = false;
    }
    for (size_t i = 0; !bound->has_own_pointers && i < bound->task_count; i++)
        patch_own_pointers(bound, &bound->tasks[i]);
    bound->has_own_pointers = true;
}

static void point_task_at_workspace(const binding *bound, const placed_task *placed) {
    placed->record[RECORD_TICKETS] = in_workspace(bound, placed->tickets);
    placed->record[RECORD_PARTIALS] = in_workspace(bound, placed->partials);
    for (int i = 0; i < placed->task->code->total_count; i++) {
        const bound_total *of = &bound->totals[placed->task->totals[i]];
        const size_t instance = instance_index(of, placed->position);
        uint64_t *words = placed->record + placed->at.totals + i * TOTAL_WORDS;
        words[TOTAL_RESULT] = total_result(bound, of, placed->position);
        words[TOTAL_TICKET] = in_workspace(bound, of->tickets + instance * sizeof(uint32_t));
        words[TOTAL_PARTIALS] = in_workspace(bound, of->instances[instance].partials);
        words[TOTAL_FIRST_PART] = placed->first_parts[i];
        words[TOTAL_PARTS] = of->instances[instance].parts;
        words[TOTAL_FAULT_WORD] =
            of->total.is_check ? (uintptr_t)bound->callee->device->fault_word : 0;
    }
}

void point_at_workspace(binding *bound) {
    for (size_t i = 0; i < bound->task_count; i++) point_task_at_workspace(bound, &bound->tasks[i]);
    for (bucket *owner = bound->buckets; owner < bound->buckets + bound->bucket_count; owner++) {
        if (owner->in_workspace)
            owner->launch.words[LAUNCH_TABLE] = in_workspace(bound, owner->table_offset);
        owner->table_changed = true;
    }
    bound->has_own_pointers = false;
}

// Gathers the tasks of every position into launches, and lays out their tables and the workspace.
//
// Positions that run the same programs in a stage form a bucket, and a bucket is one launch.
#include "runtime/device/binding.h"
#include "runtime/device/naming.h"
#include "support/base/numbers.h"

#include <stdlib.h>

enum { WORKSPACE_ALIGNMENT = 256, DIRECTORY_ENTRIES_PER_TASK = 8, LEAST_BORROWED = 1 << 20 };

static size_t reserve(binding *bound, size_t bytes) {
    const size_t offset = bound->workspace_bytes;
    if (bytes > SIZE_MAX / 4 - offset) arena_check(&bound->memory, FAIL_NO_MEMORY());
    bound->workspace_bytes +=
        round_up((int64_t)bytes, bytes < WORKSPACE_ALIGNMENT ? 8 : WORKSPACE_ALIGNMENT);
    return offset;
}

static size_t reserve_aligned(binding *bound, size_t bytes) {
    bound->workspace_bytes = round_up((int64_t)bound->workspace_bytes, WORKSPACE_ALIGNMENT);
    return reserve(bound, bytes);
}

static size_t instance_count(const binding *bound, const bound_total *of) {
    return of->total.per_position ? bound->table.tuples : 1;
}

void match_totals(binding *bound) {
    const plan *first = bound->plans[0];
    bound->total_count = first->total_count;
    bound->totals = ARENA_NEW(&bound->memory, bound_total, bound->total_count);
    for (size_t i = 0; i < bound->total_count; i++) {
        bound_total *made = &bound->totals[i];
        made->total = first->totals[i];
        made->instances =
            ARENA_NEW(&bound->memory, struct total_instance, instance_count(bound, made));
    }
    for (size_t position = 0; position < bound->table.tuples; position++) {
        const plan *own = bound->plans[position];
        bool agrees = own->total_count == first->total_count;
        for (size_t i = 0; agrees && i < own->total_count; i++) {
            agrees = own->totals[i].key == first->totals[i].key &&
                     own->totals[i].type == first->totals[i].type;
            bound->totals[i].has_elements |= !own->totals[i].vacuous;
        }
        if (!agrees)
            arena_raise(&bound->memory, WICK_INVALID,
                        "positions 0 and %zu cannot share a total: it must be of integers at every "
                        "position, or of floats, or of complex numbers. With a combiner, a "
                        "reduction must also take in the whole tensor at every position or at none",
                        position);
    }
}

// A task that adds nothing to its totals is needed only if no other would finish them.
static bool runs_at(const binding *bound, const task *work, size_t position) {
    if (work->once) return position == 0;
    for (int i = 0; work->vacuous && i < work->code->total_count; i++) {
        const bound_total *of = &bound->totals[work->totals[i]];
        if (of->total.per_position || !of->has_elements) return true;
    }
    return !work->vacuous;
}

static uint64_t section_hash(const placed_task *placed) {
    return hash_word(hash_word(placed->task->code_hash, placed->tiling.variant),
                     placed->task->common_identity.low);
}

static bool join(bucket *owner, placed_task *placed) {
    kernel *wanted = &owner->wanted;
    const task *work = placed->task;
    int found = 0;
    for (; found < wanted->section_count; found++) {
        const section *known = &wanted->sections[found];
        if (known->variant == placed->tiling.variant &&
            same_digest(owner->first_tasks[found]->common_identity, work->common_identity) &&
            same_program(known->code, work->code))
            break;
    }
    if (found == wanted->section_count) {
        if (found == KERNEL_MAX_SECTIONS ||
            wanted->common_words + work->code->common_count > KERNEL_MAX_COMMON)
            return false;
        wanted->sections[wanted->section_count++] =
            (section){work->code, placed->tiling.variant, wanted->common_words};
        wanted->common_words += work->code->common_count;
        wanted->record_words = (int)max_i64(wanted->record_words, placed->at.words);
        wanted->hash = hash_word(hash_word(wanted->hash, work->code_hash), placed->tiling.variant);
        owner->first_tasks[found] = work;
        placed->sets_common = true;
    }
    placed->section = found;
    owner->task_count++;
    return true;
}

// Buckets by the hash of their stage and key. A link is a bucket's number plus 1, or 0 at the end.
typedef struct bucket_index {
    size_t *chains, mask;
} bucket_index;

static void assign_bucket(binding *bound, bucket_index index, uint64_t key, placed_task *placed) {
    const int64_t stage = placed->task->stage;
    size_t *link = &index.chains[hash_word(key, stage) & index.mask];
    for (; *link; link = &bound->buckets[*link - 1].next) {
        placed->bucket = *link - 1;
        bucket *owner = &bound->buckets[placed->bucket];
        if (owner->stage == stage && owner->key == key && join(owner, placed)) return;
    }
    placed->bucket = bound->bucket_count;
    *link = placed->bucket + 1;
    bucket *owner = ARENA_PUSH(&bound->memory, bound->buckets, bound->bucket_count);
    *owner = (bucket){.stage = stage, .key = key};
    join(owner, placed);
}

// A routine takes many registers and much shared memory, which would slow whatever shared its
// kernel. By itself, its kernel also serves every graph.
static bool runs_apart(const placed_task *placed) {
    const program *code = placed->task->code;
    return code->schedule == SCHEDULE_ROUTINE && code->routine != ROUTINE_SEGMENT_STARTS;
}

// A tensor has whole blocks, a last short one, or both, and shares a launch with the others.
static uint64_t key_with(uint64_t key, const placed_task *placed, const placed_task *before) {
    const task *work = placed->task;
    if (!work->blocks) return hash_word(key, section_hash(placed));
    if (work->blocks == LAST_BLOCK && before && before->task->blocks == WHOLE_BLOCKS) return key;
    return hash_word(hash_word(key, work->code_hash), work->common_identity.low);
}

// `placed` is the tasks of one position in one stage.
static void assign_buckets(binding *bound, bucket_index index, placed_task *placed,
                           const placed_task *end) {
    uint64_t key = 0;
    for (const placed_task *each = placed; each < end; each++)
        if (!each->task->once && !runs_apart(each))
            key = key_with(key, each, each > placed ? each - 1 : NULL);
    for (; placed < end; placed++)
        assign_bucket(bound, index, runs_apart(placed) ? section_hash(placed) : key, placed);
}

static void place_tasks(binding *bound) {
    const wick_device *device = bound->callee->device;
    size_t most = 0;
    for (size_t position = 0; position < bound->table.tuples; position++)
        most += bound->plans[position]->task_count;
    const size_t chains = power_of_two_above((int64_t)most);
    const bucket_index index = {ARENA_NEW(&bound->memory, size_t, chains), chains - 1};
    placed_task *next = bound->tasks = ARENA_NEW(&bound->memory, placed_task, most);
    for (size_t position = 0; position < bound->table.tuples; position++) {
        const plan *own = bound->plans[position];
        placed_task *stage_start = next;
        for (const task *work = own->tasks; work < own->tasks + own->task_count; work++) {
            if (!runs_at(bound, work, position)) continue;
            if (next > stage_start && work->stage != stage_start->task->stage) {
                assign_buckets(bound, index, stage_start, next);
                stage_start = next;
            }
            *next++ = (placed_task){.task = work,
                                    .position = position,
                                    .tiling = device->operations->tile(work),
                                    .at = program_record(work->code)};
        }
        assign_buckets(bound, index, stage_start, next);
    }
    bound->task_count = next - bound->tasks;
}

static bool is_split(const placed_task *placed) {
    return placed->tiling.parts > 1 && placed->task->code->reduction_count > 0;
}

static void lay_out_tickets(binding *bound) {
    for (bound_total *of = bound->totals; of < bound->totals + bound->total_count; of++)
        of->tickets = reserve(bound, instance_count(bound, of) * sizeof(uint32_t));
    for (placed_task *placed = bound->tasks; placed < bound->tasks + bound->task_count; placed++)
        if (is_split(placed))
            placed->tickets = reserve(bound, placed->task->outer_count * sizeof(uint32_t));
    bound->zeroed_bytes = bound->workspace_bytes;
}

static void lay_out_totals(binding *bound) {
    for (placed_task *placed = bound->tasks; placed < bound->tasks + bound->task_count; placed++) {
        const task *work = placed->task;
        placed->first_parts = ARENA_NEW(&bound->memory, int64_t, work->code->total_count);
        for (int i = 0; i < work->code->total_count; i++) {
            const bound_total *of = &bound->totals[work->totals[i]];
            struct total_instance *instance = &of->instances[instance_index(of, placed->position)];
            placed->first_parts[i] = instance->parts;
            instance->parts += placed->tiling.parts;
        }
    }
    for (bound_total *of = bound->totals; of < bound->totals + bound->total_count; of++) {
        of->results = reserve(bound, instance_count(bound, of) * sizeof(uint64_t));
        for (size_t i = 0; i < instance_count(bound, of); i++)
            of->instances[i].partials = reserve(bound, of->instances[i].parts * sizeof(uint64_t));
    }
}

static void lay_out_partials(binding *bound) {
    for (placed_task *placed = bound->tasks; placed < bound->tasks + bound->task_count; placed++) {
        const task *work = placed->task;
        if (is_split(placed))
            placed->partials =
                reserve_aligned(bound, work->code->reduction_count * placed->tiling.parts *
                                           work->outer_count * sizeof(uint64_t));
    }
}

static void lay_out_temporaries(binding *bound) {
    bound->temporaries = ARENA_NEW(&bound->memory, size_t, bound->table.tuples);
    for (size_t position = 0; position < bound->table.tuples; position++) {
        const plan *own = bound->plans[position];
        if (own->temporary_bytes)
            bound->temporaries[position] = reserve_aligned(bound, own->temporary_bytes);
    }
}

// Partial results and temporaries, which no run leaves for the next. If they are large, each
// run borrows them.
static void lay_out_scratch(binding *bound) {
    const bool lends_partials = lender_can_make_room(bound->callee);
    if (!lends_partials) lay_out_partials(bound);
    const size_t before = bound->workspace_bytes;
    if (lends_partials) lay_out_partials(bound);
    lay_out_temporaries(bound);
    if (!bound->callee->lender || bound->workspace_bytes - before < LEAST_BORROWED) return;

    const size_t first = round_up((int64_t)before, WORKSPACE_ALIGNMENT);
    for (size_t position = 0; position < bound->table.tuples; position++)
        bound->temporaries[position] -= first;
    for (size_t i = 0; i < bound->task_count && lends_partials; i++) {
        if (!is_split(&bound->tasks[i])) continue;
        bound->tasks[i].partials -= first;
        bound->borrows_partials = true;
    }
    bound->borrowed_bytes = bound->workspace_bytes - first;
    bound->workspace_bytes = before;
}

static int64_t chunk_count(const placed_task *placed) {
    return divide_up(placed->task->outer_count, placed->tiling.outer_step) * placed->tiling.parts;
}

static void count_work(binding *bound) {
    for (const placed_task *placed = bound->tasks; placed < bound->tasks + bound->task_count;
         placed++) {
        const task *work = placed->task;
        launch *sum = &bound->buckets[placed->bucket].launch;
        sum->chunks += chunk_count(placed);
        sum->bytes += (double)work->bytes;
        sum->work +=
            (double)(work->outer_count * work->inner_count) * (double)work->steps_per_point;
        if (sum->chunks > INT32_MAX)
            arena_raise(&bound->memory, WICK_LIMIT,
                        "the call has too many elements for one launch");
    }
}

static void choose_kernels(binding *bound) {
    wick_device *device = bound->callee->device;
    const kernel **all = ARENA_NEW(&bound->memory, const kernel *, bound->bucket_count);
    for (size_t i = 0; i < bound->bucket_count; i++) {
        bucket *owner = &bound->buckets[i];
        kernel *wanted = &owner->wanted;
        const size_t words =
            LAUNCH_HEADER_WORDS + wanted->common_words + owner->task_count * wanted->record_words;
        wanted->direct = !bound->table.listed &&
                         owner->task_count == (size_t)wanted->section_count &&
                         words <= device->direct_words;
        name_kernel(wanted, owner->first_tasks);
        all[i] = wanted;
    }
    device_preload(device, all, bound->bucket_count);
}

static void make_launch(binding *bound, bucket *owner) {
    wick_device *device = bound->callee->device;
    kernel *wanted = &owner->wanted;
    launch *made = &owner->launch;
    const size_t prefix = LAUNCH_HEADER_WORDS + wanted->common_words;
    const size_t records = owner->task_count * wanted->record_words;
    arena_check(&bound->memory,
                MAKING_ROOM(bound->callee, device_kernel(device, wanted, &made->kernel)));

    int shift = 0;
    while ((size_t)made->chunks >> shift > DIRECTORY_ENTRIES_PER_TASK * owner->task_count) shift++;
    made->table_words = records + divide_up(((made->chunks - 1) >> shift) + 1, 2);
    const bool is_inline = wanted->direct || made->table_words <= device->inline_words;
    owner->in_workspace = !is_inline;
    if (!is_inline)
        owner->table_offset = reserve_aligned(bound, made->table_words * sizeof(uint64_t));
    // A GPU copies the whole of a kernel's argument, however little of it the table fills.
    const size_t padding = device->direct_words ? device->inline_words : 0;
    made->words = ARENA_NEW(&bound->memory, uint64_t, prefix + made->table_words + padding);
    made->words[LAUNCH_DIRECTORY] = records;
    made->words[LAUNCH_SHIFT] = shift;
    owner->task_count = 0; // write_record counts them again.
}

// For n below 2^31, n / size is (n + the high word of n * multiplier) >> shift.
static uint64_t divider_for(int64_t size) {
    if (size > INT32_MAX) return 0;
    const uint64_t above = power_of_two_above(size);
    const uint64_t multiplier = ((above - size) << 32) / size + 1;
    return multiplier | (uint64_t)__builtin_ctzll(above) << 32;
}

// Everything that no run changes.
static void write_record(binding *bound, placed_task *placed) {
    bucket *owner = &bound->buckets[placed->bucket];
    const task *work = placed->task;
    const int rank = work->code->rank, words = owner->wanted.record_words;
    const size_t number = owner->task_count++;
    uint64_t *table = launch_table(&owner->launch),
             *record = placed->record = table + number * words;
    record[RECORD_FIRST_CHUNK] = number ? (record - words)[RECORD_END_CHUNK] : 0;
    record[RECORD_END_CHUNK] = record[RECORD_FIRST_CHUNK] + chunk_count(placed);
    record[RECORD_SECTION] = placed->section;
    record[RECORD_FLAGS] = placed->tiling.flags;
    record[RECORD_OUTER_COUNT] = work->outer_count;
    record[RECORD_INNER_COUNT] = work->inner_count;
    record[RECORD_OUTER_STEP] = placed->tiling.outer_step;
    record[RECORD_PART_LENGTH] = placed->tiling.part_length;
    record[RECORD_PARTS] = placed->tiling.parts;
    memcpy(record + placed->at.sizes, work->sizes, rank * sizeof *record);
    for (int axis = 0; axis < rank; axis++)
        record[placed->at.dividers + axis] = divider_for(work->sizes[axis]);
    memcpy(record + placed->at.strides, work->strides,
           work->code->pattern_count * rank * sizeof *record);

    char *directory = (char *)(table + owner->launch.words[LAUNCH_DIRECTORY]);
    const int64_t span = (int64_t)1 << owner->launch.words[LAUNCH_SHIFT];
    for (int64_t entry = divide_up((int64_t)record[RECORD_FIRST_CHUNK], span);
         entry * span < (int64_t)record[RECORD_END_CHUNK]; entry++)
        memcpy(directory + entry * sizeof(uint32_t), &(uint32_t){number}, sizeof(uint32_t));
}

static int compare_stages(const void *left, const void *right) {
    const bucket *a = *(bucket *const *)left, *b = *(bucket *const *)right;
    if (a->stage != b->stage) return a->stage < b->stage ? -1 : 1;
    return a < b ? -1 : 1;
}

static const char *launch_name(binding *bound, size_t index) {
    if (bound->bucket_count == 1) return bound->callee->label;
    return arena_print(&bound->memory, "%s [%zu/%zu]", bound->callee->label, index + 1,
                       bound->bucket_count);
}

void build_buckets(binding *bound) {
    place_tasks(bound);
    lay_out_tickets(bound);
    lay_out_totals(bound);
    lay_out_scratch(bound);
    count_work(bound);
    choose_kernels(bound);
    bound->schedule = ARENA_NEW(&bound->memory, bucket *, bound->bucket_count);
    for (size_t i = 0; i < bound->bucket_count; i++) {
        bound->schedule[i] = &bound->buckets[i];
        make_launch(bound, &bound->buckets[i]);
    }
    for (size_t i = 0; i < bound->task_count; i++) write_record(bound, &bound->tasks[i]);
    qsort(bound->schedule, bound->bucket_count, sizeof *bound->schedule, compare_stages);
    for (size_t i = 0; i < bound->bucket_count; i++)
        bound->schedule[i]->launch.name = launch_name(bound, i);
}

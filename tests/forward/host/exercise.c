#include "forward/host/exercise.h"

#include "forward/host/internal.h"
#include "fuzzing.h"
#include "support/base/numbers.h"

#include <stdio.h>

enum { SLOT_COUNT = 16, HANDLE_NUMBER = SLOT_COUNT + 1, CONFIGS = 3, REFUSED = 3000 };
enum { MOST_WORK = 50000 };

// ---- A cuDNN whose answers depend on all that a descriptor holds ----

typedef struct fake {
    int type;
    bool is_final;
    uint64_t hash;
} fake;

static int live_fakes, plans_finalized;
static int64_t work_done; // A short program can ask for a great deal.

static int fake_create(int type, void **out) {
    fake *own = malloc(sizeof *own);
    REQUIRE(own);
    *own = (fake){type, false, type};
    *out = own;
    live_fakes++;
    work_done++;
    return 0;
}

static int fake_destroy(void *gone) {
    live_fakes -= gone != NULL;
    free(gone);
    return 0;
}

static int fake_set(void *target, int name, int type, int64_t count, const void *values) {
    fake *own = target;
    if (!own || own->is_final || !values) return DNN_BAD_PARAMETER;
    uint64_t hash = hash_word(own->hash, name);
    for (int64_t i = 0; type == TYPE_DESCRIPTOR && i < count; i++) {
        const fake *part = ((fake *const *)values)[i];
        if (!part || !part->is_final) return DNN_BAD_PARAMETER;
        hash = hash_word(hash, part->hash);
    }
    const size_t size = size_of_setting((setting){name, type, count, values});
    own->hash = is_object_type(type) ? hash : hash_bytes(hash, values, size);
    return 0;
}

static int fake_finalize(void *target) {
    fake *own = target;
    plans_finalized += own && own->type == EXECUTION_PLAN;
    if (!own || (own->type == EXECUTION_PLAN && own->hash % 16 == 0)) return REFUSED;
    own->is_final = true;
    return 0;
}

static int fake_get(void *source, int name, int type, int64_t most, int64_t *out_count, void *out) {
    const fake *own = source;
    if (!own || !own->is_final) return DNN_BAD_PARAMETER;
    const uint64_t hash = hash_word(own->hash, name);
    work_done += 1 + (out ? most / 100 : 0);
    if (out_count) *out_count = CONFIGS;
    if (out && type != TYPE_DESCRIPTOR)
        memset(out, (int)(hash % 2), size_of_room((query){name, type, most, true, true}));
    for (int64_t i = 0; out && type == TYPE_DESCRIPTOR && i < min_i64(most, CONFIGS); i++) {
        fake *target = ((fake **)out)[i];
        if (!target) return DNN_BAD_PARAMETER;
        *target = (fake){target->type, true, hash_word(hash, i)};
    }
    return 0;
}

static void fake_last_error(char *out, size_t size) {
    snprintf(out, size, "refused");
}

static const backend fake_backend = {fake_create,   fake_destroy, fake_set,
                                     fake_finalize, fake_get,     fake_last_error};

// ---- The guest ----

enum {
    CREATE,
    SET_VALUE,
    SET_PART,
    SET_HANDLE,
    FINALIZE,
    GET_VALUES,
    GET_PARTS,
    DESTROY_HANDLE,
    RAW,
    ACTS
};

static const int types[] = {TENSOR_DESCRIPTOR, CONVOLUTION_DESCRIPTOR, FPROP_OPERATION,
                            DGRAD_OPERATION,   OPERATION_GRAPH,        HEURISTICS,
                            ENGINE_CONFIG,     EXECUTION_PLAN};
static const int names[] = {
    FPROP_X, FPROP_W, FPROP_Y, FPROP_CONVOLUTION, DGRAD_X, DGRAD_W, DGRAD_Y, DGRAD_CONVOLUTION, 0};

typedef struct player {
    host worker;
    digest_map known;
    struct slot {
        digest digest;
        bool exists, is_lasting;
    } slots[SLOT_COUNT];
    bool has_lied; // It has sent raw bytes, whose keys may be false.
    tally counts;
} player;

static void destroy_object(player *self, uint32_t number) {
    host *worker = &self->worker;
    if (number >= worker->handle_count) return;
    if (worker->handles[number].kind == DNN_BACKEND) fake_destroy(worker->handles[number].real);
    renew_handle(worker, &(request){0}, number, NO_HANDLE);
}

// Gives the call's status. It releases the fields.
static int call(player *self, int verb, int slot, digest key, bool is_lasting, text *fields) {
    text body = {0};
    put_u8(&body, verb);
    put_u32(&body, slot + 1);
    put_digest(&body, key);
    const map_entry *found = is_lasting ? map_find(&self->known, key) : NULL;
    const digest expected = found ? digest_of_answer(bytes_of(found)) : (digest){0};
    put_u8(&body, is_lasting ? KEY_IS_LASTING : 0);
    put_bytes(&body, fields->data, fields->length);
    request asked = {.in = decoder_of(&body)};
    REQUIRE(host_descriptor(&self->worker, &asked) == 0 || self->has_lied);
    decoder in = decoder_of(&asked.answer);
    const uint32_t size = get_count(&in);
    decoder answer = {take_bytes(&in, size), size, false};
    REQUIRE(!found || self->has_lied || same_digest(expected, digest_of_answer(answer)));
    // A guest that knows the answer does not get a reply.
    if (!found) map_read(&self->known, in, false);
    if (verb >= VERB_FINALIZE) ++*(found ? &self->counts.foreseen : &self->counts.asked);
    const int status = (int)get_u32(&answer);
    if (verb != VERB_GET) self->slots[slot] = (struct slot){key, true, is_lasting && !status};
    text_release(&asked.answer);
    text_release(&body);
    text_release(fields);
    return status;
}

static void set_setting(player *self, int slot, setting given, uint32_t number, bool is_lasting) {
    const struct slot own = self->slots[slot];
    text fields = {0};
    put_setting(&fields, given);
    if (number) put_u32(&fields, number);
    call(self, VERB_SET, slot, key_of_set(own.digest, given), own.is_lasting && is_lasting,
         &fields);
}

static void get_attribute(player *self, int slot, query asked, int first_target) {
    const int count = asked.type == TYPE_DESCRIPTOR && asked.has_room ? (int)asked.most : 0;
    if (first_target + count > SLOT_COUNT) return;
    struct slot *targets = &self->slots[first_target];
    for (int i = 0; i < count; i++)
        if (!targets[i].exists || first_target + i == slot) return;
    digest key = key_of_query(self->slots[slot].digest, asked);
    bool is_lasting = self->slots[slot].is_lasting;
    text fields = {0};
    put_bytes(&fields, &asked, sizeof asked);
    for (int i = 0; i < count; i++) {
        put_u32(&fields, first_target + i + 1);
        key = key_of_target(key, targets[i].digest);
        is_lasting &= targets[i].is_lasting;
    }
    const int status = call(self, VERB_GET, slot, key, is_lasting, &fields);
    for (int i = 0; i < count; i++)
        targets[i] = (struct slot){digest_of_filled(key, i), true, is_lasting && !status};
}

static void send_raw(player *self, int which, decoder body) {
    handler *const handlers[] = {host_descriptor, host_load, host_function, host_fingerprint};
    // Whatever number it renews must not hold one of cuDNN's descriptors, which would be lost.
    decoder peek = body;
    const bool is_descriptor = which % COUNT_OF(handlers) == 0;
    const bool renews = !is_descriptor || get_u8(&peek) == VERB_CREATE;
    const uint32_t number = get_u32(&peek);
    if (renews && number > UINT8_MAX) return;
    if (renews) destroy_object(self, number);
    request asked = {.in = body};
    self->has_lied = true;
    handlers[which % COUNT_OF(handlers)](&self->worker, &asked);
    text_release(&asked.answer);
}

static void take_step(player *self, decoder *in) {
    const int act = get_u8(in) % ACTS, slot = get_u8(in) % SLOT_COUNT;
    const uint8_t a = get_u8(in), b = get_u8(in);
    const struct slot own = self->slots[slot], other = self->slots[b % SLOT_COUNT];
    text fields = {0};
    if (act == RAW) send_raw(self, b, (decoder){take_bytes(in, a), in->failed ? 0 : a, false});
    if (act == DESTROY_HANDLE) forget_handles(&self->worker.ahead);
    if (act == CREATE) {
        const int type = types[a % COUNT_OF(types)];
        destroy_object(self, slot + 1);
        put_u32(&fields, type);
        call(self, VERB_CREATE, slot, key_of_new(type, 0), true, &fields);
    }
    if (!own.exists) return;
    if (act == SET_VALUE)
        set_setting(self, slot, (setting){a, TYPE_INT64, 1, (char *)&(int64_t){b}}, 0, true);
    if (act == SET_PART && other.exists) {
        const setting given = {names[a % COUNT_OF(names)], TYPE_DESCRIPTOR, 1,
                               (const char *)&other.digest};
        set_setting(self, slot, given, b % SLOT_COUNT + 1, other.is_lasting);
    }
    if (act == SET_HANDLE)
        set_setting(self, slot, (setting){a, TYPE_HANDLE, 1, (char *)&(digest){1, 1}},
                    HANDLE_NUMBER, true);
    if (act == FINALIZE)
        call(self, VERB_FINALIZE, slot, key_of_final(own.digest), own.is_lasting, &fields);
    if (act == GET_VALUES)
        get_attribute(self, slot, (query){a, TYPE_INT64, b % 4, b % 4 > 0, true}, 0);
    if (act == GET_PARTS)
        get_attribute(self, slot, (query){a / 4, TYPE_DESCRIPTOR, a % 4, a % 4 > 0, true},
                      b % SLOT_COUNT);
}

tally exercise_descriptors(const void *steps, size_t size) {
    player *self = calloc(1, sizeof *self);
    REQUIRE(self);
    host *worker = &self->worker;
    worker->ahead.dnn = &fake_backend;
    renew_handle(worker, &(request){0}, HANDLE_NUMBER, DNN)->real = self;
    plans_finalized = 0;
    work_done = 0;
    for (decoder in = {steps, size, false}; in.left && !in.failed && work_done < MOST_WORK;)
        take_step(self, &in);
    tally counts = self->counts;
    counts.plans = plans_finalized;
    for (uint32_t number = 1; number < worker->handle_count; number++) destroy_object(self, number);
    forget_handles(&worker->ahead);
    REQUIRE(live_fakes == 0);
    habits_release(&worker->ahead.habits);
    map_clear(&self->known);
    free(worker->handles);
    free(self);
    return counts;
}

// ---- A front end ----

enum { OPERATION_SLOT = CONVOLUTION_PARTS, GRAPH_SLOT, HEURISTICS_SLOT, PLAN_SLOT, CONFIG_SLOT };
enum { LAST_NAME = COUNT_OF(names) - 1 };

#define STEP(...) PUT_EACH(uint8_t, out, __VA_ARGS__)

static void write_create(text *out, int slot, int type) {
    int index = 0;
    while (types[index] != type) index++;
    STEP(CREATE, slot, index, 0);
}

static void write_whole(text *out, int slot, int type, int part) {
    write_create(out, slot, type);
    STEP(SET_PART, slot, LAST_NAME, part);
    if (type != HEURISTICS) STEP(SET_HANDLE, slot, 0, 0);
    STEP(FINALIZE, slot, 0, 0);
}

static void write_plan(text *out, int layer, bool is_gradient) {
    write_create(out, OPERATION_SLOT, is_gradient ? DGRAD_OPERATION : FPROP_OPERATION);
    for (int part = 0; part < CONVOLUTION_PARTS; part++) {
        write_create(out, part,
                     part == PART_CONVOLUTION ? CONVOLUTION_DESCRIPTOR : TENSOR_DESCRIPTOR);
        STEP(SET_VALUE, part, part, layer);
        STEP(FINALIZE, part, 0, 0);
        STEP(SET_PART, OPERATION_SLOT, is_gradient * CONVOLUTION_PARTS + part, part);
    }
    STEP(FINALIZE, OPERATION_SLOT, 0, 0);
    write_whole(out, GRAPH_SLOT, OPERATION_GRAPH, OPERATION_SLOT);
    write_whole(out, HEURISTICS_SLOT, HEURISTICS, GRAPH_SLOT);
    STEP(GET_PARTS, HEURISTICS_SLOT, 4, 0);
    for (int i = 0; i < CONFIGS; i++) write_create(out, CONFIG_SLOT + i, ENGINE_CONFIG);
    STEP(GET_PARTS, HEURISTICS_SLOT, 4 + CONFIGS, CONFIG_SLOT);
    for (int i = 0; i < CONFIGS; i++) STEP(GET_VALUES, CONFIG_SLOT + i, 2, 1);
    write_whole(out, PLAN_SLOT, EXECUTION_PLAN, CONFIG_SLOT);
    STEP(GET_VALUES, PLAN_SLOT, 3, 1);
    STEP(GET_VALUES, CONFIG_SLOT, 4, 2);
}

void write_training(text *out, int layers) {
    for (int layer = 0; layer < layers; layer++) write_plan(out, layer, false);
    for (int layer = layers - 1; layer >= 0; layer--) write_plan(out, layer, true);
}

// ---- Saved answers ----

void exercise_records(const void *bytes, size_t size) {
    const decoder file = {bytes, size, false};
    digest_map first = {0}, second = {0};
    text written = {0}, cut = {0};
    map_read(&first, file, true);
    decoder in = file;
    const digest key = get_digest(&in);
    map_entry *used = map_find(&first, key);
    if (used) used->is_used = true;
    map_write(&first, file, SIZE_MAX, &written);
    map_read(&second, decoder_of(&written), true);
    REQUIRE(second.bytes == first.bytes);
    const map_entry *again = map_find(&second, key);
    REQUIRE(!used ||
            (again && again->size == used->size && !memcmp(again->bytes, used->bytes, used->size)));
    map_write(&first, file, size / 2, &cut);
    REQUIRE(cut.length <= size / 2);
    text_release(&written);
    text_release(&cut);
    map_clear(&first);
    map_clear(&second);
}

// The first argument is the folder of the corpus.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    setenv("WICK_CACHE_DIR", "off", true);
    char path[4096];
    text sample = {0};
    write_training(&sample, 3);
    snprintf(path, sizeof path, "%s/training", *argc > 1 ? (*argv)[1] : ".");
    FILE *file = fopen(path, "we");
    if (file) {
        fwrite(sample.data, 1, sample.length, file);
        fclose(file);
    }
    text_release(&sample);
    return 0;
}

static void exercise_by_size(const void *data, size_t size) {
    if (size % 8 == 1)
        exercise_records(data, size);
    else if (size % 2)
        exercise_memory(data, size);
    else
        exercise_descriptors(data, size);
}

FUZZ_TARGET(exercise_by_size(data, size))

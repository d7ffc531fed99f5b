// Sends a worker each request that no guest would, on a connection of its own. It prints what came
// of each.
#include "forward/calls.h"
#include "forward/descriptors.h"
#include "forward/messages.h"
#include "forward/settings.h"
#include "support/base/numbers.h"

#include <stdio.h>

enum { EVENT_NUMBER = 5, PACK_NUMBER = 6, STALE_NUMBER = 7 };

static channel *line;

static text *begin(int kind) {
    text *out = channel_begin(line, kind, FRAME_WANTS_REPLY);
    return put_u8(out, 0), out;
}

static wick_status finish(void) {
    uint32_t sequence;
    frame reply;
    TRY(channel_end(line, NULL, 0, &sequence));
    TRY(channel_await(line, sequence, &reply));
    return channel_finish(line);
}

#define BEGIN_CALL(id, ...)                                                                        \
    begin_call(CALL_##id, (word[]){__VA_ARGS__}, sizeof(word[]){__VA_ARGS__})
static text *begin_call(uint32_t id, const word *arguments, size_t size) {
    text *out = begin(FORWARD_CALL);
    return put_u32(out, id), put_bytes(out, arguments, size), out;
}

static void start(void) {
    text *out = begin(FORWARD_START);
    put_u8(out, false), put_string(out, "");
}

static wick_status set_up(const char *address) {
    TRY(reach_host(address, &line, &(int){0}));
    TRY((start(), finish()));
    TRY((BEGIN_CALL(create_event, EVENT_NUMBER, 0), finish()));
    TRY((BEGIN_CALL(create_pack, VARIANT_PACK, PACK_NUMBER), finish()));
    TRY((BEGIN_CALL(create_event, STALE_NUMBER, 0), finish()));
    return BEGIN_CALL(destroy_event, STALE_NUMBER), finish();
}

#define SET_ADDRESSES                                                                              \
    BEGIN_CALL(pack_addresses, PACK_NUMBER, DATA_POINTERS, TYPE_POINTER, 1, BYTES_FOLLOW)

static text *begin_verb(int verb, uint32_t number) {
    text *out = begin(FORWARD_DESCRIPTOR);
    put_u8(out, verb);
    put_u32(out, number);
    put_digest(out, (digest){0});
    put_u8(out, KEY_IS_LASTING);
    return out;
}

static void set_an_event(void) {
    text *out = begin_verb(VERB_SET, PACK_NUMBER);
    put_setting(out, (setting){0, TYPE_DESCRIPTOR, 1, (const char *)&(digest){0}});
    put_u32(out, EVENT_NUMBER);
}

static void ask_for_everything(void) {
    const query asked = {0, TYPE_INT64, INT64_MAX, true, true};
    put_bytes(begin_verb(VERB_GET, PACK_NUMBER), &asked, sizeof asked);
}

static void map_granule(void) {
    text *out = begin(FORWARD_MAP);
    PUT_EACH(uint64_t, out, 0, LEAST_GRANULE);
    put_u8(out, false);
}

// clang-format off
#define REQUESTS(X)                                                                                \
    X(sound, BEGIN_CALL(query_event, EVENT_NUMBER))                                                \
    X(a_stale_handle, BEGIN_CALL(query_event, STALE_NUMBER))                                       \
    X(a_handle_of_another_kind, BEGIN_CALL(query_stream, EVENT_NUMBER))                            \
    X(a_handle_past_the_table, BEGIN_CALL(query_event, UINT64_MAX))                                \
    X(too_high_a_new_handle, BEGIN_CALL(create_event, MOST_HANDLES, 0))                            \
    X(too_few_arguments, BEGIN_CALL(create_event, STALE_NUMBER))                                   \
    X(too_many_arguments, BEGIN_CALL(query_event, EVENT_NUMBER, 0))                                \
    X(a_function_of_the_guests, BEGIN_CALL(cudaMalloc, 0, 0))                                      \
    X(an_unknown_function, put_u32(begin(FORWARD_CALL), CALL_COUNT))                               \
    X(an_address_for_a_result, BEGIN_CALL(cuMemGetInfo_v2, 4096, 4096))                            \
    X(missing_bytes, BEGIN_CALL(name_bus, BYTES_FOLLOW, 100, 0))                                   \
    X(a_negative_length, BEGIN_CALL(name_bus, BYTES_FOLLOW, UINT32_MAX, 0))                        \
    X(a_cell_past_the_last, put_u64(SET_ADDRESSES, 2))                                             \
    X(freeing_what_is_not_its_own, put_u64(begin(FORWARD_FREE), 4096))                             \
    X(mapping_before_reserving, map_granule())                                                     \
    X(launching_an_event, put_u64(begin(FORWARD_LAUNCH), EVENT_NUMBER))                            \
    X(an_unknown_device, put_u8(channel_begin(line, FORWARD_COUNT, FRAME_WANTS_REPLY), 9))         \
    X(an_unknown_kind, begin(FORWARD_REQUESTS_END))                                                \
    X(an_unknown_variable, put_bytes(begin(FORWARD_ENVIRONMENT), "\xff\1", 3))                      \
    X(an_unknown_verb, begin_verb(VERB_COUNT, PACK_NUMBER))                                        \
    X(finalizing_an_event, begin_verb(VERB_FINALIZE, EVENT_NUMBER))                                \
    X(an_event_in_a_descriptor, set_an_event())                                                    \
    X(too_much_room_for_an_attribute, ask_for_everything())                                        \
    X(an_unknown_library, put_u8(begin(FORWARD_FINGERPRINT), LIBRARY_COUNT))                       \
    X(a_second_start, start())
// clang-format on

static void report(const char *name, wick_status status) {
    printf("%s: %s\n", name, status == WICK_OK ? "answered" : wick_error_message());
    channel_destroy(line);
}

int main(int argc, char **argv) {
#define ATTEMPT(name, request)                                                                     \
    if (set_up(argv[argc - 1]) != WICK_OK) return puts(wick_error_message()), 1;                   \
    report(#name, ((void)(request), finish()));
    REQUESTS(ATTEMPT)
    return 0;
}

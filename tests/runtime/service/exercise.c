#include "runtime/service/exercise.h"

#include "fuzzing.h"
#include "runtime/device/device.h"
#include "runtime/service/script.h"
#include "runtime/service/service.h"
#include "support/base/clock.h"
#include "support/base/io.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

static device_operations real, hurried;

// A client may ask for hours of work. Small kernels do run, so that the sanitizers see their
// accesses.
static wick_status launch_if_short(wick_device *device, const launch *ready, wick_stream stream) {
    return ready->work < 1e5 && ready->chunks < 1000 ? real.launch(device, ready, stream) : WICK_OK;
}

// Whatever device is asked for.
static wick_status open_cpu(request *asked, void **out_state) {
    wick_device *device;
    get_string(&asked->in);
    TRY(end_of_fields(asked));
    setenv("WICK_CPU_TIER", "interpret", true);
    TRY(wick_device_open("cpu", &device));
    hurried = real = *device->operations;
    hurried.launch = launch_if_short;
    device->operations = &hurried;
    return graph_service_lend(asked, device, out_state);
}

static void log_nothing(const char *format, ...) {
    (void)format;
}

void exercise_session(const void *frames, size_t size, text *out_replies) {
    service on_cpu = graph_service;
    on_cpu.open = open_cpu;
    on_cpu.describe = NULL; // It would look for GPUs.
    const worker_options options = {.memory_limit = EXERCISE_MEMORY,
                                    .log = log_nothing,
                                    .services = (const service *[]){&on_cpu, NULL}};
    int ends[2];
    transport *link;
    channel *line;
    client_record record = {0};
    client_table clients = {.record_count = 1, .records = &record};
    if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 ||
        !write_all(ends[0], frames, size < EXERCISE_MOST_BYTES ? size : EXERCISE_MOST_BYTES) ||
        shutdown(ends[0], SHUT_WR) != 0 || transport_create(ends[1], NULL, &link) != WICK_OK ||
        channel_create(link, "", 50 * MILLISECOND, &line) != WICK_OK)
        abort();
    session own = {.line = line, .options = &options, .clients = &clients, .record = &record};
    session_run(&own);
    session_release(&own);
    char piece[4096];
    for (ssize_t got; out_replies && (got = recv(ends[0], piece, sizeof piece, MSG_DONTWAIT)) > 0;)
        text_append(out_replies, piece, got);
    channel_status(line);
    channel_destroy(line);
    close(ends[0]);
}

// The first argument is the folder of the corpus.
// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer names it.
int LLVMFuzzerInitialize(const int *argc, char ***argv) {
    script sample = {0};
    for (size_t i = 0; *argc > 1 && script_sample(&sample, i); i++) {
        char path[4096];
        snprintf(path, sizeof path, "%s/sample-%zu", (*argv)[1], i);
        FILE *file = fopen(path, "we");
        if (file) fwrite(sample.bytes.data, 1, sample.bytes.length, file), fclose(file);
        text_release(&sample.bytes);
        sample = (script){0};
    }
    return 0;
}

// Most inputs have their frames numbered anew, so that one can be dropped or repeated.
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *frames = memcpy(malloc(size + 1), data, size);
    frame_header header;
    for (size_t at = 0, sequence = 1; size % 16 && at + sizeof header <= size; sequence++) {
        memcpy(&header, frames + at, sizeof header);
        header.sequence = sequence;
        memcpy(frames + at, &header, sizeof header);
        at += sizeof header + header.body_size + header.bulk_size;
    }
    exercise_session(frames, size, NULL);
    free(frames);
    return 0;
}

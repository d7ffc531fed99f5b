#include "forward/guest/tally.h"

#include "base/clock.h"
#include "base/io.h"
#include "forward/guest/link.h"
#include "forward/settings.h"
#include "remote/events.h"

#include <stdlib.h>
#include <unistd.h>

enum { CALLS, BYTES, WAITS_MADE, NANOSECONDS, COLUMNS };

bool is_tallying;

static atomic_uint_least64_t counts[CALL_COUNT + 1][COLUMNS]; // The last is for no function.
static _Thread_local call_id current = CALL_COUNT;
static bool wants_stats;
static text trace_path;
static unsigned activities;
static pid_t first_process;
static wick_profile *profile;

static long number_in(const char *variable) {
    const char *digits = getenv(variable);
    return digits ? strtol(digits, NULL, 10) : 0;
}

__attribute__((constructor)) static void read_settings(void) {
    const char *path = getenv(SETTING_PROFILE);
    if (path) text_print(&trace_path, "%s", path);
    wants_stats = number_in(SETTING_STATS);
    activities = number_in(SETTING_ACTIVITIES);
    first_process = (pid_t)number_in(SETTING_PROCESS);
    is_tallying = wants_stats || path;
}

static void count(int column, uint64_t amount) {
    if (wants_stats)
        atomic_fetch_add_explicit(&counts[current][column], amount, memory_order_relaxed);
}

tally tally_open(call_id id) {
    const manner way = call_table[id].manner;
    tally open = {.outer = current};
    current = id;
    count(CALLS, 1);
    if (way != LOCAL)
        open.timed = span_begin(way == SYNCS ? EVENT_WAIT : EVENT_CALL, call_table[id].name, 0);
    return open;
}

void tally_close(tally open, int status) {
    current = open.outer;
    const bool failed = open.timed.generation && status && status != NOT_READY;
    span_end(open.timed, failed ? FAIL(WICK_DEVICE_FAULT, "status %d", status) : WICK_OK);
}

void tally_bytes(size_t bytes) {
    count(BYTES, bytes);
}

void tally_wait(int64_t nanoseconds) {
    count(WAITS_MADE, 1), count(NANOSECONDS, nanoseconds);
}

void tally_forget(void) {
    if (wants_stats) memset(counts, 0, sizeof counts);
}

// ---- The table ----

static int by_cost(const void *left, const void *right) {
    static const int columns[] = {WAITS_MADE, CALLS};
    const int a = *(const int *)left, b = *(const int *)right;
    for (int i = 0; i < 2; i++) {
        const uint64_t first = counts[a][columns[i]], second = counts[b][columns[i]];
        if (first != second) return first > second ? -1 : 1;
    }
    return a - b;
}

static void add_row(text *out, int width, const char *name, atomic_uint_least64_t *row) {
    text_print(out, "%-*s %10llu %14llu %8llu %10.1f\n", width, name,
               (unsigned long long)row[CALLS], (unsigned long long)row[BYTES],
               (unsigned long long)row[WAITS_MADE], (double)row[NANOSECONDS] / MILLISECOND);
}

static void print_table(void) {
    int order[CALL_COUNT], used = 0, width = sizeof "Function";
    atomic_uint_least64_t total[COLUMNS] = {0};
    for (int id = 0; id < CALL_COUNT; id++) {
        if (!counts[id][CALLS]) continue;
        order[used++] = id;
        if ((int)strlen(call_table[id].name) > width) width = (int)strlen(call_table[id].name);
        for (int column = 0; column < COLUMNS; column++) total[column] += counts[id][column];
    }
    qsort(order, used, sizeof *order, by_cost);
    text table = {0};
    text_print(&table, "\nCUDA calls of process %d\n%-*s %10s %14s %8s %10s\n", getpid(), width,
               "Function", "Calls", "Bytes", "Waits", "Waited ms");
    for (int i = 0; i < used; i++)
        add_row(&table, width, call_table[order[i]].name, counts[order[i]]);
    add_row(&table, width, "total", total);
    write_all(STDERR_FILENO, table.data, table.length);
    text_release(&table);
}

// ---- The profile ----

static merge workers_events;

static void collect(void *line, wick_profile *stopping) {
    (void)stopping;
    events_gather(line, channel_name(line), &workers_events);
}

void tally_start_profile(channel *line) {
    if (!trace_path.length) return;
    if (wick_profile_start(activities, &profile) != WICK_OK) return say("%s", wick_error_message());
    if ((workers_events.profile = profile_enlist(collect, line)))
        events_start(line, &workers_events);
}

static wick_status write_profile(void) {
    TRY(wick_profile_stop(profile));
    const char *summary = wick_profile_summary(profile), *warning;
    write_all(STDERR_FILENO, summary, strlen(summary));
    for (size_t i = 0; (warning = wick_profile_warning(profile, i)); i++)
        say("warning: %s", warning);
    if (getpid() != first_process) text_print(&trace_path, ".%d", getpid());
    TRY(text_status(&trace_path));
    TRY(wick_profile_write(profile, trace_path.data));
    say("wrote %s", trace_path.data);
    return WICK_OK;
}

void tally_report(void) {
    if (wants_stats) print_table();
    if (profile && write_profile() != WICK_OK) say("%s", wick_error_message());
}

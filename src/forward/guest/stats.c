#include "forward/guest/stats.h"

#include "forward/guest/activity.h"
#include "forward/guest/connection.h"
#include "forward/settings.h"
#include "support/base/clock.h"
#include "support/base/io.h"

#include <stdlib.h>
#include <unistd.h>

enum { CALLS, BYTES, WAITS_MADE, NANOSECONDS, COLUMNS };

atomic_bool stats_are_on;

static atomic_uint_least64_t counts[CALL_COUNT + 1][COLUMNS]; // The last is for no function.
static _Thread_local call_id current = CALL_COUNT;
static bool wants_stats;

__attribute__((constructor)) static void read_settings(void) {
    wants_stats = setting_number(SETTING_STATS);
    stats_are_on = wants_stats || getenv(SETTING_PROFILE);
}

static void count(int column, uint64_t amount) {
    if (wants_stats)
        atomic_fetch_add_explicit(&counts[current][column], amount, memory_order_relaxed);
}

stats_scope stats_open(call_id id) {
    const call_mode mode = call_table[id].mode;
    stats_scope open = {.outer = current, .is_open = true};
    current = id;
    count(CALLS, 1);
    if (mode != LOCAL)
        open.timed = span_begin(mode == SYNCS ? EVENT_WAIT : EVENT_CALL, call_table[id].name, 0);
    open.is_recorded = activity_is_on && mode != LOCAL && open.outer == CALL_COUNT &&
                       call_table[id].library != LIBRARY_CUPTI;
    if (open.is_recorded) activity_begin_call();
    return open;
}

void stats_close(stats_scope open, int status) {
    if (open.is_recorded) activity_end_call(current, status);
    current = open.outer;
    const bool failed = open.timed.generation && status && status != NOT_READY;
    span_end(open.timed, failed ? FAIL(WICK_DEVICE_FAULT, "status %d", status) : WICK_OK);
}

void stats_add_bytes(size_t bytes) {
    count(BYTES, bytes);
}

void stats_add_wait(int64_t nanoseconds) {
    count(WAITS_MADE, 1);
    count(NANOSECONDS, nanoseconds);
}

void stats_forget(void) {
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

void stats_report(void) {
    if (!wants_stats) return;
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

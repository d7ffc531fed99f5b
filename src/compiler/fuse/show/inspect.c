#include "compiler/fuse/show/inspect.h"

#include "compiler/fuse/show/print.h"
#include "compiler/fuse/show/verify.h"
#include "support/base/log.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static bool wants_verifying;

static void read_environment(void) {
    const char *setting = getenv("WICK_VERIFY");
    wants_verifying = setting && *setting && strcmp(setting, "0") != 0;
}

inspector inspector_start(arena *memory, const signature *call) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_environment);
    return (inspector){
        .memory = memory, .call = call, .verifies = wants_verifying, .prints = log_wants(LOG_PLAN)};
}

void inspector_finish(inspector *in) {
    if (in->printed.data && !in->printed.failed) log_lines(LOG_PLAN, in->printed.data);
    text_release(&in->printed);
}

static void raise_fault(const inspector *in, const char *level, wick_status status) {
    if (status == WICK_DEVICE_FAULT)
        status_add_context("wick's compiler has a fault, in %s", level);
    arena_check(in->memory, status);
}

void inspect_graph(inspector *in) {
    if (in->verifies) raise_fault(in, "the graph", verify_graph(in->call));
    if (in->prints) print_graph(&in->printed, in->call);
}

void inspect_expressions(inspector *in, const decomposition *source) {
    if (in->verifies) raise_fault(in, "the expressions", verify_expressions(in->call, source));
    if (in->prints) print_expressions(&in->printed, in->call, source);
}

void inspect_plan(inspector *in, const plan *made) {
    if (in->verifies) raise_fault(in, "the tasks", verify_tasks(in->call, made));
    if (!in->prints) return;
    // A front end plans with no results first, to learn their layouts. That would double the log.
    if (made->task_count == 0) {
        text_release(&in->printed);
        return;
    }
    print_tasks(&in->printed, in->call, made);
    print_programs(&in->printed, made);
}

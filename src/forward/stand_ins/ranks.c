// A process has one worker, and sees only that worker's GPUs. So each worker stands for a machine
// of its own, and a rank is told what torchrun would have told it there.
#include "forward/stand_ins/ranks.h"

#include "forward/setting_names.h"
#include "forward/workers.h"

#include <unistd.h>

enum { MOST_RANKS = 1 << 16 };

// The auditor has a C library of its own, whose setenv the program would not see. They share the
// first array of variables, though, so one that exists can be replaced there.
static void replace(const char *name, const char *value) {
    const size_t length = strlen(name);
    for (char **each = environ, *fresh; *each; each++)
        if (strncmp(*each, name, length) == 0 && (*each)[length] == '=' &&
            asprintf(&fresh, "%s=%s", name, value) >= 0)
            *each = fresh;
}

static void replace_number(const char *name, long value) {
    char digits[24];
    snprintf(digits, sizeof digits, "%ld", value);
    replace(name, digits);
}

// -1 unless it is a number that a rank could have.
static long number_in(const char *name) {
    const char *digits = getenv(name);
    char *end = NULL;
    const long value = digits ? strtol(digits, &end, 10) : -1;
    return end > digits && !*end && value <= MOST_RANKS ? value : -1;
}

// Ranks are spread evenly over all the GPUs, in order. This is the first at or after that GPU.
static long first_rank_from(long gpu, long ranks, long gpus) {
    return (gpu * ranks + gpus - 1) / gpus;
}

void place_rank(void) {
    static worker_list workers;
    read_workers(getenv(SETTING_WORKERS), &workers);
    const long rank = number_in("LOCAL_RANK"), ranks = number_in("LOCAL_WORLD_SIZE");
    if (!workers.count || rank < 0 || rank >= ranks) return;
    long machines = 0, own_machine = 0;
    for (long i = 0, gpu = 0; i < workers.count; gpu += workers.each[i++].gpus) {
        const long first = first_rank_from(gpu, ranks, workers.gpus);
        const long end = first_rank_from(gpu + workers.each[i].gpus, ranks, workers.gpus);
        if (first <= rank && rank < end) {
            own_machine = machines;
            replace(SETTING_WORKER, workers.each[i].address);
            replace_number("LOCAL_RANK", rank - first);
            replace_number("LOCAL_WORLD_SIZE", end - first);
        }
        machines += end > first;
    }
    replace_number("GROUP_RANK", number_in("GROUP_RANK") * machines + own_machine);
    replace_number("GROUP_WORLD_SIZE", number_in("GROUP_WORLD_SIZE") * machines);
    replace(SETTING_WORKERS, ""); // Its children stay with it.
}

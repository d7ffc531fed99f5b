// How much of each GPU's memory is taken.
//
// Each process has GPUs of its own, unless DOUBLE_BOARDS names a file of SLOTS slots. A test may
// fill the first slot itself, to play a program that is no client of the worker's.
#include "double.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <threads.h>
#include <unistd.h>

enum { SLOTS = 64 };

typedef struct slot {
    _Atomic int64_t process, used[DEVICES];
} slot;

static slot alone[SLOTS], *slots = alone, *own = alone;

static void take_slot(void) {
    const char *path = getenv("DOUBLE_BOARDS");
    if (path) {
        const int file = open(path, O_RDWR | O_CLOEXEC);
        slots = mmap(NULL, sizeof alone, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        if (slots == MAP_FAILED) abort();
        close(file);
    }
    for (own = slots + 1; !atomic_compare_exchange_strong(&own->process, &(int64_t){0}, getpid());)
        if (++own == slots + SLOTS) abort();
}

static int64_t used_on(int board) {
    static once_flag once = ONCE_FLAG_INIT;
    call_once(&once, take_slot);
    int64_t used = 0;
    for (const slot *each = slots; each < slots + SLOTS; each++)
        if (each->process && kill((pid_t)each->process, 0) == 0) used += each->used[board];
    return used;
}

size_t board_free(int board) {
    const size_t used = used_on(board);
    return used < DEVICE_MEMORY ? DEVICE_MEMORY - used : 0;
}

bool board_take(int board, size_t size) {
    if (size > board_free(board)) return false;
    own->used[board] += (int64_t)size;
    return true;
}

void board_give_back(int board, size_t size) {
    own->used[board] -= (int64_t)size;
}

#include "support/base/threads.h"

#include "support/base/clock.h"

#include <linux/futex.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

bool thread_start(pthread_t *out, void *(*work)(void *context), void *context) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const bool has_started = pthread_create(out, NULL, work, context) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (has_started) pthread_setname_np(*out, "wick");
    return has_started;
}

void sleep_while_equal(_Atomic uint32_t *word, uint32_t value) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value, NULL, NULL, 0);
}

void nap_while_equal(_Atomic uint32_t *word, uint32_t value, int64_t nanoseconds) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, value,
            &(struct timespec){nanoseconds / SECOND, nanoseconds % SECOND}, NULL, 0);
}

void wake_sleepers(_Atomic uint32_t *word, uint32_t count) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, count, NULL, NULL, 0);
}

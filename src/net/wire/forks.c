#include "net/wire/forks.h"

#include "net/wire/internal.h"
#include "net/wire/locks.h"
#include "net/wire/monitor.h"

#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, channel) watched;

void forks_hold(void) {
    pthread_mutex_lock(&lock);
}

void forks_release(void) {
    pthread_mutex_unlock(&lock);
}

static void disown_channels(void) {
    for (channel *line = LIST_FIRST(&watched); line; line = LIST_NEXT(line, among_watched)) {
        if (is_inherited(line)) continue;
        line->state = INHERITED;
        monitor_disown(line);
    }
    forks_release();
}

// Its priority puts it after any destructor that still uses a channel. A child that was made
// without fork's handlers comes here too.
__attribute__((destructor(101))) static void close_channels(void) {
    if (!lock_within(&lock, SECOND)) return;
    for (channel *line = LIST_FIRST(&watched); line; line = LIST_NEXT(line, among_watched))
        if (line->owner == getpid()) channel_close(line, "");
    forks_release();
}

static void install_handlers(void) {
    pthread_atfork(forks_hold, forks_release, disown_channels);
}

void forks_watch(channel *line) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handlers);
    forks_hold();
    LIST_INSERT_HEAD(&watched, line, among_watched);
    line->owner = getpid();
    forks_release();
}

void forks_forget(channel *line) {
    if (!line->owner) return;
    forks_hold();
    LIST_REMOVE(line, among_watched);
    forks_release();
}

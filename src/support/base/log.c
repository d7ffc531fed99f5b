#include "support/base/log.h"

#include "support/base/digest.h"
#include "support/base/io.h"
#include "support/base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REMEMBERED = 1 << 14 };

const char *const log_topic_names[LOG_TOPICS] = {"fallbacks", "groups", "breaks", "cache",
                                                 "replays",   "plan",   "source"};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
// The digests of earlier messages. If two share a slot, the first may be written again.
static digest written[REMEMBERED];

// A pipe keeps only 4 KB together, so ranks that share stderr take turns by a lock on it.
static void lock_stderr(short kind) {
    struct flock whole = {.l_type = kind, .l_whence = SEEK_SET};
    while (fcntl(STDERR_FILENO, F_SETLKW, &whole) != 0 && errno == EINTR) continue;
}

static void write_once(const text *message) {
    if (text_status(message) != WICK_OK) return;
    const digest own = digest_of(message->data, message->length);
    pthread_mutex_lock(&lock);
    if (!same_digest(written[own.low % REMEMBERED], own)) {
        written[own.low % REMEMBERED] = own;
        lock_stderr(F_WRLCK);
        write_all(STDERR_FILENO, message->data, message->length);
        lock_stderr(F_UNLCK);
    }
    pthread_mutex_unlock(&lock);
}

static bool is_word(const char *word, size_t length, const char *name) {
    return strlen(name) == length && strncasecmp(word, name, length) == 0;
}

static void report_unknown(const char *word, size_t length) {
    text message = {0};
    text_print(&message, "wick: WICK_LOG has no topic '%.*s'. It takes all", (int)length, word);
    for (log_topic topic = 0; topic < LOG_TOPICS; topic++)
        text_print(&message, ", %s", log_topic_names[topic]);
    text_print(&message, "\n");
    write_once(&message);
    text_release(&message);
}

bool log_wants(log_topic topic) {
    const char *word = getenv("WICK_LOG");
    bool is_wanted = false;
    while (word && *(word += strspn(word, ", "))) {
        const size_t length = strcspn(word, ", ");
        log_topic named = 0;
        while (named < LOG_TOPICS && !is_word(word, length, log_topic_names[named])) named++;
        if (named == topic || is_word(word, length, "all"))
            is_wanted = true;
        else if (named == LOG_TOPICS)
            report_unknown(word, length);
        word += length;
    }
    return is_wanted;
}

void log_lines(log_topic topic, const char *lines) {
    text message = {0};
    // PyTorch's reader takes all that precedes a block on its line, such as a progress bar, for the
    // prefix of every line.
    if (topic == LOG_FALLBACKS) text_print(&message, "\n");
    while (*lines) {
        const size_t length = strcspn(lines, "\n");
        text_print(&message, "[wick %s] %.*s\n", log_topic_names[topic], (int)length, lines);
        lines += length + (lines[length] == '\n');
    }
    write_once(&message);
    text_release(&message);
}

// What WICK_LOG asks to see, on stderr.
#pragma once

#include <stdbool.h>

typedef enum log_topic {
    LOG_FALLBACKS,
    LOG_GROUPS,
    LOG_BREAKS,
    LOG_CACHE,
    LOG_REPLAYS,
    LOG_PLAN,
    LOG_SOURCE,
    LOG_TOPICS
} log_topic;

extern const char *const log_topic_names[LOG_TOPICS];

bool log_wants(log_topic topic);
// Writes the lines, each after "[wick TOPIC] ", unless this process has written them before. No
// other thread's or process's lines from here come between them.
void log_lines(log_topic topic, const char *lines);

// The parts of `wick run`. The work itself is in tools/stream.
#pragma once

#include "tools/cli/options.h"
#include "tools/stream/stream.h"

#include <string.h>

// Whether it could be NAME=VALUE. So could the path lr=0.1/x.npy, but not runs/lr=0.1/x.npy.
static inline bool is_assignment(const char *word) {
    return word[strcspn(word, "/=")] == '=';
}

// These fill in a request that has its graph. They raise WICK_INVALID for wrong usage.
void parse_inputs(arena *memory, stream_request *request, char *const *assignments, size_t count);
void parse_outputs(arena *memory, stream_request *request, const word_list *paths);

// As `name = value`, on stdout.
void print_tensor(const stored_tensor *tensor, const void *data);

// Progress on stderr, for work that is large or turns out to be slow.
void progress_show(int64_t bytes_read, int64_t total_bytes);
void progress_end(void); // Clears the terminal's line, for whatever is printed next.

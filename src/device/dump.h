// For reading what wick generates.
#pragma once

// If WICK_DUMP_DIR names a folder, writes the source to a file there that is named by its hash.
void dump_source(const char *source, const char *extension);

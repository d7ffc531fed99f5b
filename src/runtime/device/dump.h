// Showing generated source: whole in WICK_DUMP_DIR, and in the log without the prelude that all
// kernels share.
#pragma once

void dump_source(const char *source, const char *prelude, const char *extension);

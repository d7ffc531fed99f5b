// The compiled tier's source: a section as C, over the vector layer.
#pragma once

#include "runtime/cpu/isa.h"
#include "runtime/device/device.h"
#include "support/base/text.h"

// What the source defines as `section`. With `streams`, outputs go past the cache where they can.
typedef void section_function(const uint64_t *record, const uint64_t *common, int64_t chunk,
                              char *scratch, int streams);

// It also shows the source to whoever has asked: see dump.h.
wick_status cpu_write_source(text *out, const section *part, const isa *set);

extern const char cpu_prelude[];

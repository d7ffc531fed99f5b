// The probes that this processor can run, and numbers to feed them.
#pragma once

#include "probe/probe.h"
#include "testing.h"

// Holds any value of any lane type exactly.
typedef long double number;

// The fastest comes first, and NULL last.
const probe *const *usable_probes(void);
// NULL if the probe has no such lanes.
const probe_primitive *find_primitive(const probe *owner, const char *name, lane_type type);

static inline int size_of_type(lane_type type) {
    return type == TYPE_i64 || type == TYPE_f64 ? 8 : 4;
}

static inline bool is_float(lane_type type) {
    return type == TYPE_f32 || type == TYPE_f64;
}

number get_lane(const void *lanes, lane_type type, int index);
// Integers wrap, and floats round.
void set_lane(void *lanes, lane_type type, int index, number value);

// The signs of zeros must match, and any NaN matches any other.
bool same_number(number a, number b);
// In units of the last place of `type`. Infinite if a NaN, an infinity or a zero's sign is wrong.
double ulp_error(number got, number exact, lane_type type);

// The nearest float16 or bfloat16, by arithmetic that shares nothing with the layer's.
double nearest_half(bool is_bfloat, float value);

// A page of memory between two that fault.
typedef struct guarded_page {
    unsigned char *start, *end;
} guarded_page;

guarded_page map_guarded_page(void);
void unmap_guarded_page(guarded_page page);

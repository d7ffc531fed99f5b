// One build of the vector layer, behind functions on plain arrays. Like the layer, it needs no
// system header.
#pragma once

enum { MAX_LANES = 16 };

typedef enum probe_isa { ISA_PORTABLE, ISA_AVX2, ISA_AVX512 } probe_isa;
typedef enum lane_type { TYPE_i32, TYPE_f32, TYPE_i64, TYPE_f64 } lane_type;

typedef struct probe_primitive {
    const char *name;
    lane_type type, result_type;
    // `count` is a multiple of MAX_LANES. The first operand of `select` is an array of i32.
    void (*apply)(void *out, const void *a, const void *b, const void *c, int count);
} probe_primitive;

// `lanes` holds a whole vector of `type`.
typedef struct probe_storage {
    const char *name;
    int size;
    lane_type type;
    void (*load)(void *lanes, const void *from, int count);
    void (*store)(void *to, const void *lanes, int count);
    void (*load_all)(void *lanes, const void *from); // With the count as a constant.
    void (*store_all)(void *to, const void *lanes);
    void (*load_strided)(void *lanes, const void *from, long stride, int count);
    void (*store_strided)(void *to, long stride, const void *lanes, int count);
    void (*broadcast)(void *lanes, const void *from);
    void (*stream)(void *to, const void *lanes);
    // The indices are i64s. A probe with 64-bit lanes keeps them so if `wide`, and else narrows
    // them.
    void (*load_indexed)(void *lanes, const void *from, long stride, const long *indices, int wide,
                         int count);
    void (*store_indexed)(void *to, long stride, const long *indices, int wide, const void *lanes,
                          const int *mask, int count);
    void (*load_panel)(void *panel, long pitch, const void *from, long stride, long rows,
                       long columns);
    void (*store_panel)(void *to, long stride, const void *panel, long pitch, long rows,
                        long columns);
} probe_storage;

typedef struct probe_reduction {
    const char *name;
    lane_type type;
    // Accumulates `count` values, which have MAX_LANES more after them that must not matter. Saves
    // and restores `kept` lanes through `words`. Gives each lane's result, and the total splatted.
    void (*run)(const void *values, int count, void *words, int kept, void *out_lanes,
                void *out_total);
} probe_reduction;

// Each table ends with a row that has no name.
typedef struct probe {
    const char *name;
    probe_isa isa;
    int lanes;
    const probe_primitive *primitives, *scalars;
    const probe_storage *storages;
    const probe_reduction *reductions;
} probe;

// The routine sum_by_key. Each thread takes some of the lines, or some of the keys, and adds to
// those alone, in the order of the positions. So the number of threads changes no sum.
#include "runtime/cpu/routines.h"
#include "runtime/cpu/scratch.h"
#include "runtime/cpu/walk.h"
#include "support/base/numbers.h"

enum { BLOCK = 1024, KEYS_AHEAD = 16, LEAST_SHARE = 1 << 15 };

typedef struct sums {
    const int64_t *keys;
    const void *rows;
    void *out;
    int64_t length, key_count, width;
    span own_lines, own_keys;
} sums;

// Lists the positions whose keys are this thread's. It has no branch, since none could be
// predicted.
static int select_positions(const sums *of, span positions, int64_t *out_chosen) {
    const uint64_t first = of->own_keys.begin, count = of->own_keys.end - first;
    int chosen = 0;
    for (int64_t at = positions.begin; at < positions.end; at++) {
        out_chosen[chosen] = at;
        chosen += (uint64_t)of->keys[at] - first < count;
    }
    return chosen;
}

// `table` has a sum for each key and column, and this fills in those of the thread's own keys.
#define DEFINE_SUMS(name, ROW, SUM)                                                                \
    typedef SUM name##_sum;                                                                        \
    typedef ROW name##_row;                                                                        \
    static inline void name##_add(name##_sum *table, const name##_row *rows, const int64_t *keys,  \
                                  const int64_t *chosen, int count, int64_t width) {               \
        for (int i = 0; i < count; i++) {                                                          \
            if (i + KEYS_AHEAD < count)                                                            \
                __builtin_prefetch(table + keys[chosen[i + KEYS_AHEAD]] * width, 1);               \
            name##_sum *sum = table + keys[chosen[i]] * width;                                     \
            const name##_row *row = rows + chosen[i] * width;                                      \
            for (int64_t at = 0; at < width; at++) sum[at] += row[at];                             \
        }                                                                                          \
    }                                                                                              \
    static void name(name##_sum *table, const sums *of, int64_t line) {                            \
        const int64_t width = of->width;                                                           \
        const name##_row *rows = (const name##_row *)of->rows + line * of->length * width;         \
        for (int64_t at = of->own_keys.begin * width; at < of->own_keys.end * width; at++)         \
            table[at] = -0.0F;                                                                     \
        int64_t chosen[BLOCK];                                                                     \
        for (int64_t block = 0; block * BLOCK < of->length; block++) {                             \
            const int count = select_positions(of, span_at(block, BLOCK, of->length), chosen);     \
            if (width == 1)                                                                        \
                name##_add(table, rows, of->keys, chosen, count, 1);                               \
            else                                                                                   \
                name##_add(table, rows, of->keys, chosen, count, width);                           \
        }                                                                                          \
    }

DEFINE_SUMS(sum_floats, float, float)
DEFINE_SUMS(sum_floats_as_doubles, float, double)
DEFINE_SUMS(sum_doubles, double, double)

// Where the keys are few, each sum is long, so it is kept in double precision.
static void sum_line(const sums *of, int64_t line, bool are_floats, double *scratch) {
    const int64_t size = of->key_count * of->width;
    if (!are_floats) return sum_doubles((double *)of->out + line * size, of, line);
    float *out = (float *)of->out + line * size;
    if (size > SCRATCH_BYTES / (int64_t)sizeof *scratch) return sum_floats(out, of, line);
    sum_floats_as_doubles(scratch, of, line);
    for (int64_t at = of->own_keys.begin * of->width; at < of->own_keys.end * of->width; at++)
        out[at] = (float)scratch[at];
}

static span share_of(int64_t count, int64_t share, int64_t shares) {
    const int64_t each = divide_up(count, shares);
    return (span){min_i64(share * each, count), min_i64((share + 1) * each, count)};
}

// A thread that takes some of the keys must still read them all, so there are no more shares than
// threads. The chunks that have one are spread out, so that they fall in different jobs.
void sum_by_key(void *const *arrays, const uint64_t *parameters, int64_t chunk, void *scratch,
                int64_t threads) {
    const int64_t lines = (int64_t)parameters[ROUTINE_LINES];
    sums of = {.keys = arrays[0],
               .rows = arrays[1],
               .out = arrays[2],
               .length = (int64_t)parameters[ROUTINE_LENGTH],
               .key_count = (int64_t)parameters[ROUTINE_KEY_COUNT],
               .width = (int64_t)parameters[ROUTINE_WIDTH]};
    const int64_t worthwhile =
        divide_up(lines * (of.length + of.key_count) * of.width, LEAST_SHARE);
    const int64_t shares = min_i64(min_i64(threads, worthwhile), SUM_CHUNKS);
    const int64_t share = chunk * shares / SUM_CHUNKS;
    if (chunk > 0 && (chunk - 1) * shares / SUM_CHUNKS == share) return;
    const bool by_lines = lines >= shares;
    of.own_lines = by_lines ? share_of(lines, share, shares) : (span){0, lines};
    of.own_keys = by_lines ? (span){0, of.key_count} : share_of(of.key_count, share, shares);
    for (int64_t line = of.own_lines.begin; line < of.own_lines.end; line++)
        sum_line(&of, line, parameters[ROUTINE_BITS] == 32, scratch);
}

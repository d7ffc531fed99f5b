#include "compiler/fuse/shape.h"

#include "compiler/fuse/expr.h"
#include "support/base/numbers.h"

#include <inttypes.h>
#include <stdio.h>

shape_text shape_print(const shape *of) {
    shape_text out = {"["};
    size_t length = 1;
    for (int d = 0; d < of->rank; d++)
        length += snprintf(out.text + length, sizeof out.text - length, "%s%" PRId64, d ? ", " : "",
                           of->size[d]);
    out.text[length] = ']';
    return out;
}

bool shape_equal(const shape *a, const shape *b) {
    return a->rank == b->rank && memcmp(a->size, b->size, a->rank * sizeof *a->size) == 0;
}

int64_t shape_length(const shape *of) {
    int64_t length = 1;
    for (int d = 0; d < of->rank; d++) length *= of->size[d];
    return length;
}

bool shape_is_valid(const shape *of) {
    int64_t length = 1;
    for (int d = 0; d < of->rank; d++)
        if (of->size[d] < 0 || __builtin_mul_overflow(length, max_i64(of->size[d], 1), &length))
            return false;
    return length <= SHAPE_MAX_LENGTH;
}

bool shape_broadcast(shape *into, const shape *other) {
    shape both = {.rank = into->rank > other->rank ? into->rank : other->rank};
    for (int back = 1; back <= both.rank; back++) {
        const int64_t a = back <= into->rank ? into->size[into->rank - back] : 1;
        const int64_t b = back <= other->rank ? other->size[other->rank - back] : 1;
        if (a != b && a != 1 && b != 1) return false;
        both.size[both.rank - back] = a == 1 ? b : a;
    }
    *into = both;
    return true;
}

void strides_broadcast(const shape *from, const int64_t *strides, const shape *to, int64_t *out) {
    for (int d = 0; d < to->rank; d++) {
        const int own = d - (to->rank - from->rank);
        out[d] = own >= 0 && from->size[own] == to->size[d] ? strides[own] : 0;
    }
}

// `order` lists the dimensions from the innermost.
static void strides_in_order(const shape *of, const int *order, int64_t *out) {
    int64_t stride = 1;
    for (int i = 0; i < of->rank; i++) {
        out[order[i]] = stride;
        stride *= max_i64(of->size[order[i]], 1);
    }
}

static void order_of_format(int rank, int format, int *order) {
    for (int i = 0; i < rank; i++) order[i] = rank - 1 - i;
    if (format == FORMAT_CONTIGUOUS || rank < 3) return;
    memmove(order + 1, order, (rank - 2) * sizeof *order);
    order[0] = 1;
}

void strides_of_format(const shape *of, int format, int64_t *out) {
    int order[WICK_MAX_RANK];
    order_of_format(of->rank, format, order);
    strides_in_order(of, order, out);
}

void strides_contiguous(const shape *of, int64_t *out) {
    strides_of_format(of, FORMAT_CONTIGUOUS, out);
}

bool strides_have_format(const shape *of, const int64_t *strides, int format) {
    int64_t expected[WICK_MAX_RANK];
    strides_of_format(of, format, expected);
    for (int d = 0; d < of->rank; d++)
        if (of->size[d] != 1 && strides[d] != expected[d]) return shape_length(of) == 0;
    return true;
}

int strides_suggested_format(const shape *of, const int64_t *strides) {
    if ((of->rank != 4 && of->rank != 5) || strides[1] == 0) return FORMAT_CONTIGUOUS;
    const int format = of->rank == 4 ? FORMAT_CHANNELS_LAST : FORMAT_CHANNELS_LAST_3D;
    int order[WICK_MAX_RANK];
    order_of_format(of->rank, format, order);
    int64_t least = 0;
    for (int i = 0; i < of->rank; i++) {
        const int d = order[i];
        // With one element to a batch, the strides fit either format.
        if (of->size[d] == 0 || strides[d] < least || (d == 0 && least == strides[1]))
            return FORMAT_CONTIGUOUS;
        least = strides[d] * of->size[d];
    }
    return format;
}

// The span in elements, or -1 if some dimension steps inside a smaller one.
static int64_t nested_span(const shape *of, const int64_t *strides) {
    if (shape_length(of) == 0) return 0;
    bool counted[WICK_MAX_RANK] = {0};
    for (int64_t span = 1;;) {
        int next = -1;
        for (int d = 0; d < of->rank; d++)
            if (!counted[d] && of->size[d] > 1 &&
                (next < 0 || abs_i64(strides[d]) < abs_i64(strides[next])))
                next = d;
        if (next < 0) return span;
        if (abs_i64(strides[next]) < span) return -1;
        span += abs_i64(strides[next]) * (of->size[next] - 1);
        counted[next] = true;
    }
}

bool strides_are_distinct(const shape *of, const int64_t *strides) {
    return nested_span(of, strides) >= 0;
}

bool strides_are_dense(const shape *of, const int64_t *strides) {
    for (int d = 0; d < of->rank; d++)
        if (strides[d] < 0) return false;
    return nested_span(of, strides) == shape_length(of);
}

// Positive if dimension `a` belongs outside `b`, negative if inside, and 0 if no operand can tell.
static int compare_dimensions(const shape *of, const int64_t (*operands)[WICK_MAX_RANK], int count,
                              int a, int b) {
    for (int i = 0; i < count; i++) {
        const int64_t stride_a = abs_i64(operands[i][a]), stride_b = abs_i64(operands[i][b]);
        if (stride_a == 0 || stride_b == 0) continue;
        if (stride_a != stride_b) return stride_a > stride_b ? 1 : -1;
        if (of->size[a] > of->size[b]) return 1;
    }
    return 0;
}

// The comparison is not an order, so the result depends on sorting exactly as PyTorch does: by
// insertion, stepping over dimensions that cannot be compared.
void strides_following(const shape *of, const int64_t (*operands)[WICK_MAX_RANK], int count,
                       int64_t *out) {
    int order[WICK_MAX_RANK];
    order_of_format(of->rank, FORMAT_CONTIGUOUS, order);
    for (int i = 1; i < of->rank; i++) {
        for (int moving = i, inner = i - 1; inner >= 0; inner--) {
            const int verdict =
                compare_dimensions(of, operands, count, order[inner], order[moving]);
            if (verdict < 0) break;
            if (verdict == 0) continue;
            const int displaced = order[inner];
            order[inner] = order[moving];
            order[moving] = displaced;
            moving = inner;
        }
    }
    strides_in_order(of, order, out);
}

void strides_preserved(const shape *of, const int64_t *strides, int64_t *out) {
    int64_t only[1][WICK_MAX_RANK];
    memcpy(only[0], strides, of->rank * sizeof *strides);
    if (strides_are_dense(of, strides))
        memcpy(out, only[0], of->rank * sizeof *out);
    else
        strides_following(of, only, 1, out);
}

bool strides_reshaped(const shape *from, const int64_t *strides, const shape *to, int64_t *out) {
    if (shape_length(from) == 0) {
        strides_contiguous(to, out);
        return true;
    }
    // Each run of evenly spaced elements must be cut into whole new dimensions.
    const dims runs = dims_merged(from->rank, from->size, strides);
    int run = runs.rank - 1;
    int64_t used = 1;
    for (int d = to->rank - 1; d >= 0; d--) {
        if (used == runs.size[run] && to->size[d] != 1 && run > 0) {
            run--;
            used = 1;
        }
        out[d] = used * runs.stride[run];
        used *= to->size[d];
        if (runs.size[run] % used != 0) return false;
    }
    return true;
}

// Of two equal strides, one is of a dimension with a single element, which is then the inner.
void strides_ordered_like(const shape *of, const int64_t *model, int64_t *out) {
    for (int d = 0; d < of->rank; d++) {
        out[d] = 1;
        for (int other = 0; other < of->rank; other++)
            if (model[other] < model[d] ||
                (model[other] == model[d] && other > d && of->size[d] > 1))
                out[d] *= max_i64(of->size[other], 1);
    }
}

#include "runtime/service/script.h"

#include "support/base/numbers.h"
#include "support/profile/span.h"

#include <stdlib.h>

void script_end(script *all, const void *bulk, size_t size) {
    if (all->frame_start == all->bytes.length) return;
    frame_header header;
    memcpy(&header, all->bytes.data + all->frame_start, sizeof header);
    header.body_size = all->bytes.length - all->frame_start - sizeof header,
    header.bulk_size = size;
    memcpy(all->bytes.data + all->frame_start, &header, sizeof header);
    put_bytes(&all->bytes, bulk, size);
    all->frame_start = all->bytes.length;
}

text *script_add(script *all, uint16_t kind, uint16_t flags) {
    script_end(all, NULL, 0);
    const frame_header header = {.sequence = ++all->sequence, .kind = kind, .flags = flags};
    put_bytes(&all->bytes, &header, sizeof header);
    return &all->bytes;
}

void script_open(script *all) {
    text *out = script_add(all, MESSAGE_OPEN, FRAME_WANTS_REPLY);
    put_string(out, GRAPH_SERVICE);
    put_string(out, "cpu");
}

void script_allocate(script *all, uint32_t block, uint64_t bytes) {
    text *out = script_add(all, REMOTE_ALLOCATE, 0);
    put_u32(out, block), put_u64(out, bytes);
}

void script_define(script *all, uint32_t function, const char *formula, bool combines) {
    wick_graph *graph;
    if (wick_graph_parse(formula, strlen(formula), &graph) != WICK_OK) abort();
    text *out = script_add(all, REMOTE_DEFINE, 0);
    put_u32(out, function), put_u8(out, combines), put_graph(out, graph);
    wick_graph_destroy(graph);
}

text *script_call(script *all, uint32_t function, uint32_t values_block) {
    text *out = script_add(all, REMOTE_CALL, values_block ? FRAME_WANTS_REPLY : 0);
    put_u32(out, function), put_u32(out, values_block);
    return out;
}

static void put_tensor(text *out, dtype type, uint64_t address, int rank,
                       const int64_t *sizes_then_strides) {
    put_u8(out, rank), put_u8(out, type),
        put_bytes(out, sizes_then_strides, 2 * rank * sizeof(int64_t));
    put_u64(out, address);
}

void put_vector(text *out, uint64_t address, int64_t length, int64_t stride) {
    put_u8(out, WICK_ARG_TENSOR),
        put_tensor(out, DTYPE_F32, address, 1, (int64_t[]){length, stride});
}

static void copy_both_ways(script *all, uint64_t address, uint64_t bytes) {
    static const char zeros[64];
    put_u64(script_add(all, REMOTE_UPLOAD, 0), address), script_end(all, zeros, bytes);
    text *out = script_add(all, REMOTE_DOWNLOAD, FRAME_WANTS_REPLY);
    put_u64(out, address), put_u64(out, bytes);
}

// Each takes a 4 x 4 matrix, indices and a number, and gives a matrix.
static const char *const formulas[] = {
    "y = softmax(x * i, 1) * s",
    "y = gather(x, 0, i) + s",
    "y = cat([x[:2], i[2:] * s]).permute(1, 0)",
    "y = layer_norm(x + i, [4], eps=s) / total(x)",
    "x += i.sum(0) * s; y = gelu(x, approximate='tanh').reshape(2, 8).reshape(4, 4)",
};

static void add_call(script *all, bool of_lists, uint32_t values_block) {
    static const int64_t matrix[] = {4, 4, 4, 1};
    text *out = script_call(all, 1, values_block);
    for (uint32_t block = 1; block <= 3; block++) {
        if (block == 3)
            put_u8(out, WICK_ARG_SCALAR), put_scalar(out, &(wick_scalar){WICK_FLOAT, 0, 0.5, 0});
        put_u8(out, of_lists ? WICK_ARG_TENSORS : WICK_ARG_TENSOR);
        if (of_lists) put_u32(out, 2);
        for (int i = 0; i <= of_lists; i++)
            put_tensor(out, block == 2 ? DTYPE_I64 : DTYPE_F32, address_of_block(block) + 128 * i,
                       2, matrix);
    }
}

bool script_sample(script *all, size_t index) {
    if (index >= 2 * COUNT_OF(formulas)) return false;
    const bool combines = index == 7;
    script_add(all, MESSAGE_DESCRIBE, FRAME_WANTS_REPLY);
    script_open(all);
    put_u8(script_add(all, MESSAGE_START_PROFILE, 0), WICK_PROFILE_ANY);
    for (uint32_t block = 1; block <= 3; block++) script_allocate(all, block, 256);
    for (uint64_t offset = 0; offset < 256; offset += 64)
        copy_both_ways(all, address_of_block(2) + offset, 64);
    script_define(all, 1, formulas[index / 2], combines);
    add_call(all, index % 2, combines ? 4 : 0);
    if (combines)
        copy_both_ways(all, address_of_block(4), 8),
            put_u8(script_add(all, REMOTE_COMBINED, 0), WICK_OK);
    script_add(all, REMOTE_SYNCHRONIZE, FRAME_WANTS_REPLY);
    script_add(all, MESSAGE_READ_CLOCK, FRAME_WANTS_REPLY);
    script_add(all, MESSAGE_STOP_PROFILE, FRAME_WANTS_REPLY);
    put_u32(script_add(all, REMOTE_FORGET, 0), 1);
    put_u32(script_add(all, REMOTE_FREE, 0), 3);
    script_end(all, NULL, 0);
    return true;
}

// A guest's uploads and downloads. The driver checks their addresses.
#include "forward/host/internal.h"
#include "forward/host/watcher.h"

// The GPU does the waiting, so every rule of order that follows from the copy's place in its stream
// holds, and this thread goes on with other streams. The bytes need no help from it to arrive.
static void hold_stream_until_filled(CUstream stream, const chunk *staged) {
    enum { UNTIL_EQUAL = 1 };
    static CUresult (*wait_for_value)(CUstream, CUdeviceptr, uint32_t value, unsigned flags);
    if (!wait_for_value) wait_for_value = symbol_of(LIBRARY_CUDA, "cuStreamWaitValue32_v2");
    if (!wait_for_value || wait_for_value(stream, (uintptr_t)staged->fills, staged->fills_due,
                                          UNTIL_EQUAL) != CUDA_SUCCESS)
        chunk_await_filling(staged);
}

static int fill(channel *line, CUstream stream, chunk *staged) {
    if (!channel_expect_bulk(line, staged->memory, staged->fills)) {
        const bool is_filled =
            channel_read_bulk(line, staged->memory) == WICK_OK && channel_is_sound(line);
        return is_filled ? 0 : DEVICE_UNAVAILABLE;
    }
    staged->fills_due++;
    hold_stream_until_filled(stream, staged);
    return 0;
}

int host_upload(host *self, request *asked) {
    CUstream stream = find_stream(self, asked, get_u32(&asked->in));
    const uint64_t address = get_u64(&asked->in), bytes = asked->header.bulk_size;
    const bool must_finish = get_u8(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    chunk *staged = chunk_take(bytes);
    if (!staged) return OUT_OF_MEMORY;
    int status = fill(self->session->line, stream, staged);
    request_release(asked);
    const bool is_timed = timing_begins(self, stream, "copy to the GPU", (double)bytes);
    if (!status) status = cuda_MemcpyHtoDAsync(address, staged->memory, bytes, stream);
    timing_ends(self, is_timed, stream, status);
    watch(self, stream, (action){.kind = ACTION_RECYCLE, .status = status, .staged = staged});
    return must_finish && !status ? (int)cuda_StreamSynchronize(stream) : status;
}

int host_download(host *self, request *asked) {
    CUstream stream = find_stream(self, asked, get_u32(&asked->in));
    const uint64_t address = get_u64(&asked->in), bytes = get_u64(&asked->in),
                   ticket = get_u64(&asked->in);
    if (!is_well_formed(asked)) return INVALID_VALUE;
    request_release(asked);
    action piece = {.kind = ACTION_DELIVER, .ticket = ticket};
    for (; !piece.is_last; piece.offset += piece.bytes) {
        piece.bytes = bulk_of(bytes - piece.offset);
        piece.staged = chunk_take(piece.bytes);
        const bool is_timed = timing_begins(self, stream, "copy from the GPU", (double)piece.bytes);
        piece.status = piece.staged
                           ? (int)cuda_MemcpyDtoHAsync(piece.staged->memory, address + piece.offset,
                                                       piece.bytes, stream)
                           : OUT_OF_MEMORY;
        timing_ends(self, is_timed, stream, piece.status);
        piece.is_last = piece.status || piece.offset + piece.bytes == bytes;
        watch(self, stream, piece);
    }
    return piece.status;
}

#include "tools/stream/staging.h"

#include "support/base/numbers.h"
#include "tools/files/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum { BLOCK_BYTES = 96 << 20, HUGE_PAGE = 2 << 20, ALIGNMENT = 256 };

static bool on_host(const staging *stage) {
    return wick_device_dlpack(stage->device).device_type == kDLCPU;
}

static int64_t bytes_of(const window *view) {
    return view->stored ? region_bytes(view->stored, &view->part) : 0;
}

// An empty tensor gets room too, so that no two windows have one address.
static int64_t room_for(const window *view) {
    return round_up(bytes_of(view) + 1, ALIGNMENT);
}

void window_describe(window *view, const wick_device *device) {
    region_strides(view->stored, &view->part, view->strides);
    view->tensor = (DLTensor){.device = wick_device_dlpack(device),
                              .ndim = view->stored->shape.rank,
                              .dtype = dtype_to_dlpack(view->stored->dtype),
                              .shape = view->part.shape,
                              .strides = view->strides};
}

static wick_status map_range(window *view, const file *from, int64_t offset, bool writable) {
    // A write to a mapping raises SIGBUS if the disk is full, so the blocks are claimed first.
    if (writable && (errno = posix_fallocate(from->descriptor, offset, bytes_of(view))) != 0)
        return FAIL_ERRNO(from->path, "write");
    const int64_t lead = offset % sysconf(_SC_PAGESIZE);
    void *mapping = mmap(NULL, lead + bytes_of(view), PROT_READ | (writable ? PROT_WRITE : 0),
                         MAP_SHARED, from->descriptor, offset - lead);
    if (mapping == MAP_FAILED) return FAIL_ERRNO(from->path, "map");
    view->mapping = mapping;
    view->mapping_size = lead + bytes_of(view);
    view->host = (char *)mapping + lead;
    return WICK_OK;
}

static wick_status map_window(const staging *stage, window *view) {
    const stored_tensor *stored = view->stored;
    const int64_t offset = region_offset(stored, &view->part);
    view->maps_own_file = view->use != WINDOW_UPDATE && stored->file && !stored->big_endian &&
                          offset % dtypes[stored->dtype].size == 0 &&
                          region_run_count(stored, &view->part) == 1;
    if (view->maps_own_file)
        return map_range(view, stored->file, offset, view->use == WINDOW_WRITE);

    file scratch;
    TRY(output_open_scratch(&scratch, stage->scratch_folder, bytes_of(view)));
    const wick_status status = map_range(view, &scratch, 0, true);
    file_close(&scratch);
    return status;
}

// Pages that are never touched cost nothing, so the block is made once, at its full size. Its start
// keeps small pages, which is all that a small run touches.
static wick_status make_host_block(staging *stage) {
    stage->host_block = aligned_alloc(HUGE_PAGE, BLOCK_BYTES);
    if (!stage->host_block) return FAIL_NO_MEMORY();
    madvise((char *)stage->host_block + HUGE_PAGE, BLOCK_BYTES - HUGE_PAGE, MADV_HUGEPAGE);
    return WICK_OK;
}

static wick_status place_on_host(staging *stage, int64_t total) {
    const int64_t largest = total <= BLOCK_BYTES ? total : BLOCK_BYTES / (int)stage->window_count;
    if (!stage->host_block) TRY(make_host_block(stage));
    char *next = stage->host_block;
    for (window *view = stage->windows; view < stage->windows + stage->window_count; view++) {
        if (!view->stored) continue;
        window_describe(view, stage->device);
        view->maps_own_file = false;
        if (room_for(view) > largest) {
            TRY(map_window(stage, view));
        } else {
            view->host = next;
            next += room_for(view);
        }
        view->tensor.data = view->host;
        if (view->use != WINDOW_WRITE && !view->maps_own_file)
            TRY(region_read(view->stored, &view->part, view->host));
    }
    return WICK_OK;
}

static wick_status place_on_device(staging *stage, size_t total) {
    if (total > stage->device_capacity) {
        wick_free(stage->device, stage->device_block);
        stage->device_block = NULL;
        stage->device_capacity = 0;
        TRY(wick_alloc(stage->device, total, &stage->device_block));
        stage->device_capacity = total;
    }
    char *next = stage->device_block;
    for (window *view = stage->windows; view < stage->windows + stage->window_count; view++) {
        if (!view->stored) continue;
        view->tensor.data = next;
        if (view->use != WINDOW_WRITE)
            TRY(wick_upload(stage->device, next, view->host, bytes_of(view), NULL));
        next += room_for(view);
    }
    return WICK_OK;
}

wick_status staging_load(staging *stage) {
    int64_t total = 0;
    for (size_t i = 0; i < stage->window_count; i++)
        if (__builtin_add_overflow(total, room_for(&stage->windows[i]), &total))
            return FAIL_NO_MEMORY();
    TRY(place_on_host(stage, total));
    return on_host(stage) ? WICK_OK : place_on_device(stage, total);
}

wick_status staging_fetch(staging *stage, const window *view) {
    if (on_host(stage)) return WICK_OK;
    return wick_download(stage->device, view->host, view->tensor.data, bytes_of(view), NULL);
}

wick_status staging_store(const window *view) {
    return view->maps_own_file ? WICK_OK : region_write(view->stored, &view->part, view->host);
}

void staging_unload(staging *stage) {
    for (size_t i = 0; i < stage->window_count; i++) {
        window *view = &stage->windows[i];
        if (view->mapping) munmap(view->mapping, view->mapping_size);
        view->mapping = NULL;
    }
}

void staging_release(staging *stage) {
    staging_unload(stage);
    free(stage->host_block);
    if (stage->device_block) wick_free(stage->device, stage->device_block);
}

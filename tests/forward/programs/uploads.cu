// Large uploads, which go on after their calls have returned.
#include "checks.cuh"
#include "kernels.cuh"

#include <functional>
#include <vector>

constexpr auto UP = cudaMemcpyHostToDevice, DOWN = cudaMemcpyDeviceToHost;

// It is more than a guest moves before it opens its stripes, and ends in a part of a megabyte.
struct upload {
    static constexpr size_t count = (17 << 18) + (1 << 16), bytes = count * sizeof(int);
    int *far = on_device<int>(count), *near = pinned<int>(count), round = 0;
    int *const last = far + count - 1;

    // Each round has other numbers, and a kernel adds 1000 to the last.
    void start(cudaStream_t stream) {
        round++;
        for (size_t i = 0; i < count; i += 1 << 14) near[i] = i + round;
        near[count - 1] = round;
        OK(cudaMemcpyAsync(far, near, bytes, UP, stream));
        add<<<1, 1, 0, stream>>>(last, 1000);
    }

    void verify() {
        std::vector<int> got(count);
        OK(cudaMemcpy(got.data(), far, bytes, DOWN));
        for (size_t i = 0; i < count; i += 1 << 14) GIVES(got[i], i + round);
        GIVES(got.back(), round + 1000);
    }

    // The first upload opens the stripes, and the nap gives them time.
    upload() {
        load(add, nap);
        start(0);
        nap<<<1, 1>>>(50);
        OK(cudaDeviceSynchronize());
    }
};

CHECK(work_that_follows_an_upload_finds_it_done) {
    upload data;
    cudaStream_t side = new_stream(), other = new_stream(), blocking = new_stream(0);
    cudaEvent_t event = new_event();
    int *seen = pinned<int>();
    const auto look = [&](cudaStream_t stream) {
        OK(cudaMemcpyAsync(seen, data.last, sizeof *seen, DOWN, stream));
        OK(cudaStreamSynchronize(stream));
        GIVES(*seen, data.round + 1000);
    };
    data.start(side);
    OK(cudaEventRecord(event, side) || cudaStreamWaitEvent(other, event));
    look(other);
    data.start(blocking);
    look(0);
    data.start(0);
    look(blocking);
    data.start(side);
    OK(cudaStreamDestroy(side) || cudaDeviceSynchronize());
    data.verify();
}

CHECK(an_uploads_source_is_free_once_the_program_has_waited) {
    upload data;
    cudaStream_t stream = new_stream(0);
    cudaEvent_t event = new_event();
    int *spare = on_device<int>(), *word = on_device<int>(), *one = pinned<int>();
    const std::function<void()> waits[] = {
        [&] { OK(cudaStreamSynchronize(stream)); },
        [&] {
            OK(cudaEventRecord(event, stream));
            while (cudaEventQuery(event) == cudaErrorNotReady) continue;
        },
        [&] { OK(cudaMemcpy(word, one, sizeof *one, UP)); },
        [&] { OK(cudaFree(spare)); },
    };
    for (auto &wait : waits) {
        data.start(stream);
        wait();
        data.near[data.count - 1] = -1;
        GIVES(fetch(data.last), data.round + 1000);
    }
    data.start(stream);
    OK(cudaFreeHost(data.near));
    GIVES(fetch(data.last), data.round + 1000);

    std::vector<int> own(data.count, 7);
    OK(cudaMemcpyAsync(data.far, own.data(), data.bytes, UP, stream));
    own.back() = 8;
    GIVES(fetch(data.last), 7);
    OK(cudaHostRegister(own.data(), data.bytes, cudaHostRegisterDefault));
    OK(cudaMemcpyAsync(data.far, own.data(), data.bytes, UP, stream));
    OK(cudaHostUnregister(own.data()));
    own.back() = 9;
    GIVES(fetch(data.last), 8);
}

// For each line of its input: "start" begins an upload and does other work beside it, and any other
// waits for it. It answers each with the status of an event that follows the upload.
ACTION(upload_when_told) {
    upload data;
    cudaStream_t side = new_stream();
    cudaEvent_t event = new_event();
    int *count = on_device<int>(), starts = 0;
    for (char line[16]; fgets(line, sizeof line, stdin);) {
        if (strcmp(line, "start\n") == 0) {
            data.start(side);
            OK(cudaEventRecord(event, side));
            add<<<1, 1>>>(count, 1);
            GIVES(fetch(count), ++starts);
        } else if (cudaEventSynchronize(event) == cudaSuccess) {
            data.verify();
        }
        puts(cudaGetErrorName(cudaEventQuery(event)));
        fflush(stdout);
    }
}

// No kernel touches a byte outside its tensors, or reads its output. On the CPU the tensors lie
// against pages that fault. On every device, the bytes around the output must come back unchanged.
#include "runtime/api/harness.h"

#include <math.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LONGEST = 65537, MOST_OFFSET = 7, ROOM = 1 << 20, MARGIN = 64, SENTINEL = 99 };

static int64_t next_length(int64_t length) {
    return length == 70 ? 65535 : length + 1;
}

static void check_margins(dtype type) {
    wick_function *add = function_of("y = x + s");
    const DLTensor *source = small_integers(type, SHAPE(LONGEST + MOST_OFFSET), 1);
    const double *inputs = values_of(source);
    for (int64_t length = 0; length <= LONGEST; length = next_length(length)) {
        for (int offset = 0; offset <= MOST_OFFSET; offset++) {
            const int64_t start = MARGIN + (MOST_OFFSET - offset), room = start + length + MARGIN;
            const DLTensor *whole = FILLED(type, SHAPE(room), SENTINEL);
            assert_ok(wick_call(add,
                                ARGS(T(view_of(source, offset, SHAPE(length), NULL)), wick_int(1),
                                     T(view_of(whole, start, SHAPE(length), NULL))),
                                NULL));
            double *expected = harness_alloc(room, sizeof *expected);
            for (int64_t i = 0; i < room; i++)
                expected[i] =
                    i >= start && i < start + length ? inputs[offset + i - start] + 1 : SENTINEL;
            assert_array(whole, expected);
        }
    }
}

static void every_length_and_offset_is_right(void **state) {
    (void)state;
    check_margins(DTYPE_F32);
    check_margins(DTYPE_BF16);
    check_margins(DTYPE_I8);
    check_margins(DTYPE_F64);
}

static void an_output_of_nan_is_not_read(void **state) {
    (void)state;
    const DLTensor *x = FILLED(DTYPE_F32, SHAPE(6, 37), 2),
                   *y = FILLED(DTYPE_F32, SHAPE(6, 37), NAN),
                   *z = FILLED(DTYPE_F32, SHAPE(37), NAN);
    assert_ok(CALL("return x + 1, x.sum(0)", T(x), T(y), T(z)));
    assert_values(y, 3);
    assert_values(z, 12);
}

// ROOM bytes between two pages that fault.
static char *fenced_room(void) {
    const size_t page = sysconf(_SC_PAGESIZE);
    char *all = mmap(NULL, ROOM + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(all != MAP_FAILED && mprotect(all + page, ROOM, PROT_READ | PROT_WRITE) == 0);
    return all + page;
}

static DLTensor *against_fence(char *room, dtype type, shape size, int offset, bool at_end) {
    const int64_t bytes = (shape_length(&size) + offset) * dtypes[type].size;
    const DLTensor base = {at_end ? room + ROOM - bytes : room + offset * dtypes[type].size,
                           {kDLCPU, 0},
                           0,
                           dtype_to_dlpack(type),
                           NULL,
                           NULL,
                           0};
    return view_of(&base, 0, size, NULL);
}

static void nothing_is_read_past_a_fence(void **state) {
    (void)state;
    if (wick_device_dlpack(device).device_type != kDLCPU) skip();
    static const dtype types[] = {DTYPE_U8, DTYPE_BF16, DTYPE_F32, DTYPE_F64};
    char *in = fenced_room(), *out = fenced_room();
    wick_function *add = function_of("y = x + 1"),
                  *centre = function_of("y = x - x.amax(1, keepdim=True) + 1"),
                  *columns = function_of("y = x.amax(0) + 1");
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        const dtype type = types[i / 2];
        const bool at_end = i % 2;
        for (int64_t length = 0; length <= LONGEST; length = next_length(length)) {
            for (int offset = 0; offset <= MOST_OFFSET; offset++) {
                const DLTensor *y = against_fence(out, type, SHAPE(length), offset, at_end);
                memset(y->data, 0, length * dtypes[type].size);
                assert_ok(wick_call(
                    add, ARGS(T(against_fence(in, type, SHAPE(length), offset, at_end)), T(y)),
                    NULL));
                assert_values(y, 1);
            }
            if (length < 5 || length > 70) continue;
            const DLTensor *x = against_fence(in, type, SHAPE(5, length), 0, at_end);
            const DLTensor *rows = against_fence(out, type, SHAPE(5, length), 0, at_end);
            assert_ok(wick_call(centre, ARGS(T(x), T(rows)), NULL));
            assert_values(rows, 1);
            assert_ok(wick_call(
                columns, ARGS(T(x), T(against_fence(out, type, SHAPE(length), 0, at_end))), NULL));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(every_length_and_offset_is_right),
                                       TEST(an_output_of_nan_is_not_read),
                                       TEST(nothing_is_read_past_a_fence)};
    return RUN_ON_DEVICE(NULL, tests);
}

#include "samples.h"
#include "support/base/numbers.h"
#include "tools/files/npy.h"

#define HEADER(descr, order, shape)                                                                \
    "{'descr': " descr ", 'fortran_order': " order ", 'shape': " shape ", }\n"

// Reads `part` of x.npy, or else all of it.
static wick_status load(stored_tensor *tensor, const region *part, void *data) {
    file in;
    TRY(file_open(&in, "x.npy"));
    wick_status status = npy_read_header(&in, tensor);
    if (status == WICK_OK && data) {
        const region whole = region_whole(tensor);
        status = region_read(tensor, part ? part : &whole, data);
    }
    file_close(&in);
    return status;
}

static void reads_every_version(void **state) {
    (void)state;
    for (int version = 1; version <= 3; version++) {
        put_npy("x.npy", version, HEADER("'<i2'", "False", "(2, 3)"), 12);
        stored_tensor tensor = {0};
        int16_t data[6] = {0};
        assert_ok(load(&tensor, NULL, data));
        assert_int_equal(tensor.dtype, DTYPE_I16);
        assert_int_equal(tensor.shape.rank, 2);
        assert_int_equal(tensor.shape.size[1], 3);
        assert_int_equal(data[5], 0x0b0a);
    }
}

static void reads_other_spellings_and_odd_shapes(void **state) {
    (void)state;
    static const struct {
        const char *header;
        int rank, bytes;
    } cases[] = {
        {HEADER("'<f8'", "False", "()"), 0, 8},
        {HEADER("'|b1'", "False", "(0, 5)"), 2, 0},
        {HEADER("'=f4'", "False", "(2L, 1L)"), 2, 8},
        {"{\"shape\":(3,),\"fortran_order\":False,\"descr\":\"u1\"}  \r\n", 1, 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_npy("x.npy", 1, cases[i].header, cases[i].bytes);
        stored_tensor tensor = {0};
        assert_ok(load(&tensor, NULL, &(uint64_t){0}));
        assert_int_equal(tensor.shape.rank, cases[i].rank);
        assert_int_equal(stored_bytes(&tensor), cases[i].bytes);
    }
}

static void swaps_each_part_of_a_big_endian_complex(void **state) {
    (void)state;
    put_npy("x.npy", 1, HEADER("'>c8'", "False", "(1,)"), 8);
    uint32_t parts[2] = {0};
    assert_ok(load(&(stored_tensor){0}, NULL, parts));
    assert_int_equal(parts[0], 0x00010203);
    assert_int_equal(parts[1], 0x04050607);
}

static void reads_a_box_in_either_order(void **state) {
    (void)state;
    const region box = {.start = {1, 2, 3}, .shape = {2, 2, 2}};
    for (int fortran = 0; fortran <= 1; fortran++) {
        put_npy("x.npy", 1,
                fortran ? HEADER("'|u1'", "True", "(3, 4, 6)")
                        : HEADER("'|u1'", "False", "(3, 4, 6)"),
                72);
        stored_tensor tensor = {0};
        uint8_t data[8] = {0};
        int64_t strides[WICK_MAX_RANK];
        assert_ok(load(&tensor, &box, data));
        region_strides(&tensor, &box, strides);
        assert_int_equal(region_run_count(&tensor, &box), 4);
        for (int n = 0; n < 8; n++) {
            const int i = n / 4, j = n / 2 % 2, k = n % 2;
            assert_int_equal(data[i * strides[0] + j * strides[1] + k * strides[2]],
                             fortran ? (1 + i) + (2 + j) * 3 + (3 + k) * 12
                                     : (1 + i) * 24 + (2 + j) * 6 + (3 + k));
        }
    }
}

static void refuses_bad_headers(void **state) {
    (void)state;
    static const struct {
        const char *header;
        wick_status status;
        const char *words;
    } cases[] = {
        {HEADER("'|O'", "False", "(1,)"), WICK_UNSUPPORTED, "x.npy: object arrays"},
        {HEADER("[('a', '<f4')]", "False", "(1,)"), WICK_UNSUPPORTED, "structured"},
        {HEADER("'<u4'", "False", "(1,)"), WICK_UNSUPPORTED, "'<u4'"},
        {HEADER("''", "False", "(1,)"), WICK_UNSUPPORTED, "dtype ''"},
        {HEADER("'<f4'", "0", "(1,)"), WICK_MALFORMED, "byte 44: expected True or False"},
        {HEADER("'<f4'", "False", "(-1,)"), WICK_MALFORMED, "a size from 0 up"},
        {HEADER("'<f4'", "False", "(1 1)"), WICK_MALFORMED, "',' or ')'"},
        {HEADER("'<f4'", "False", "(3,)"), WICK_MALFORMED, "needs 12 bytes of data"},
        {HEADER("'<f4'", "False", "(4294967296, 4294967296)"), WICK_LIMIT, "overflows"},
        {HEADER("'<f4'", "False", "(0, 99999999999999999999999)"), WICK_LIMIT, "overflows"},
        {HEADER("'|u1'", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1)"), WICK_LIMIT, "16 axes"},
        {HEADER("'<f4', 'descr': '<f4'", "False", "()"), WICK_MALFORMED, "repeated key 'descr'"},
        {HEADER("'<f4'", "False", "()") "x", WICK_MALFORMED, "nothing more"},
        {"{'descr': '<f4', 'fortran_order': False}", WICK_MALFORMED, "lacks 'shape'"},
        {"{'descr': '<f4", WICK_MALFORMED, "string"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_npy("x.npy", 1, cases[i].header, 8);
        assert_fails(load(&(stored_tensor){0}, NULL, NULL), cases[i].status, cases[i].words);
    }
}

static void refuses_bad_prefixes(void **state) {
    (void)state;
    stored_tensor tensor;
    put_text("x.npy", "1,2,3\n");
    assert_fails(load(&tensor, NULL, NULL), WICK_MALFORMED, "not an npy file");
    put_npy("x.npy", 4, "{}", 0);
    assert_fails(load(&tensor, NULL, NULL), WICK_UNSUPPORTED, "version 4.0");
    put_bytes("x.npy", "\x93NUMPY\2\0\xff\xff\xff\xff", 12);
    assert_fails(load(&tensor, NULL, NULL), WICK_LIMIT, "4294967295 bytes");
    put_bytes("x.npy", "\x93NUMPY\1\0\x40\0{", 11);
    assert_fails(load(&tensor, NULL, NULL), WICK_MALFORMED, "truncated");
}

static void writes_what_it_reads(void **state) {
    (void)state;
    output *files;
    assert_ok(output_create(&files));
    stored_tensor made = {.dtype = DTYPE_BF16, .shape = {2, {2, 2}}}, found = {0};
    assert_fails(npy_create(files, "x.npy", &made), WICK_UNSUPPORTED, "--dtype");
    made.dtype = DTYPE_I32;
    assert_ok(npy_create(files, "x.npy", &made));
    for (int column = 0; column < 2; column++)
        assert_ok(region_write(&made, &(region){.start = {0, column}, .shape = {2, 1}},
                               (int32_t[]){column, 10 + column}));
    assert_ok(output_commit(files));
    output_destroy(files);

    int32_t data[4];
    assert_ok(load(&found, NULL, data));
    assert_memory_equal(data, ((int32_t[]){0, 1, 10, 11}), sizeof data);
    assert_int_equal(found.offset % 64, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(reads_every_version),
        FOLDER_TEST(reads_other_spellings_and_odd_shapes),
        FOLDER_TEST(swaps_each_part_of_a_big_endian_complex),
        FOLDER_TEST(reads_a_box_in_either_order),
        FOLDER_TEST(refuses_bad_headers),
        FOLDER_TEST(refuses_bad_prefixes),
        FOLDER_TEST(writes_what_it_reads),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

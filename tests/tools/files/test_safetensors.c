#include "samples.h"
#include "support/base/numbers.h"
#include "tools/files/safetensors.h"

#include <sys/stat.h>

static wick_status try_open(const char *path) {
    safetensors in;
    const wick_status status = safetensors_open(&in, path);
    safetensors_close(&in);
    return status;
}

#define ODD_TENSORS                                                                                \
    TENSOR("late", "BF16", "[2]", "[1,5]")                                                         \
    "," TENSOR("none", "F32", "[0,3]", "[1,1]") "," TENSOR("early", "BOOL", "[]", "[0,1]")

static void reads_tensors_in_the_order_of_their_data(void **state) {
    (void)state;
    put_safetensors("x", "{\"__metadata__\":{\"format\":\"pt\"}," ODD_TENSORS "}  ", 5);
    safetensors in;
    assert_ok(safetensors_open(&in, "x"));
    assert_int_equal(in.count, 3);
    assert_string_equal(in.tensors[0].name, "early");
    assert_string_equal(in.tensors[1].name, "none");
    assert_int_equal(in.tensors[2].dtype, DTYPE_BF16);
    assert_string_equal(json_string_value(json_object_get(in.metadata, "format")), "pt");
    uint16_t data[2];
    assert_ok(region_read(&in.tensors[2], &(region){.shape = {2}}, data));
    assert_int_equal(data[1], 0x0403);
    safetensors_close(&in);
}

static void refuses_bad_headers(void **state) {
    (void)state;
#define ONE(dtype, shape, offsets) "{" TENSOR("a", dtype, shape, offsets) "}"
#define TWO(name, offsets)                                                                         \
    "{" TENSOR("a", "F32", "[1]", "[0,4]") "," TENSOR(name, "I16", "[1]", offsets) "}"
    static const struct {
        const char *header;
        wick_status status;
        const char *words;
    } cases[] = {
        {ONE("F128", "[8]", "[0,8]"), WICK_UNSUPPORTED, "x: tensor 'a': unknown dtype F128"},
        {ONE("F4", "[8]", "[0,8]"), WICK_MALFORMED, "need 4 bytes"},
        {ONE("F32", "[3]", "[0,8]"), WICK_MALFORMED, "need 12 bytes, and its offsets span 8"},
        {ONE("F32", "[3]", "[0,12]"), WICK_MALFORMED, "truncated"},
        {ONE("F32", "[1]", "[0,4]"), WICK_MALFORMED, "belong to no tensor"},
        {ONE("F32", "[0]", "[9223372036854775807,9223372036854775807]"), WICK_MALFORMED,
         "truncated"},
        {ONE("F32", "[2]", "[8,0]"), WICK_MALFORMED, "'data_offsets'"},
        {ONE("F32", "[2]", "[-4,4]"), WICK_MALFORMED, "'data_offsets'"},
        {ONE("F32", "[2]", "[0,8,8]"), WICK_MALFORMED, "'data_offsets'"},
        {ONE("F32", "[-2]", "[0,8]"), WICK_MALFORMED, "'shape'"},
        {ONE("F32", "[2.0]", "[0,8]"), WICK_MALFORMED, "'shape'"},
        {ONE("F32", "2", "[0,8]"), WICK_MALFORMED, "'shape'"},
        {ONE("F32", "[4611686018427387906]", "[0,8]"), WICK_LIMIT, "overflows"},
        {ONE("F64", "[1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1,1]", "[0,8]"), WICK_LIMIT, "16 axes"},
        {TWO("b", "[2,4]"), WICK_MALFORMED, "'b' overlaps 'a'"},
        {TWO("b", "[6,8]"), WICK_MALFORMED, "belong to no tensor"},
        {TWO("a", "[4,6]"), WICK_MALFORMED, "duplicate"},
        {"{\"a\":[]}", WICK_MALFORMED, "expected a JSON object"},
        {"{\"a\":{}}", WICK_MALFORMED, "'dtype'"},
        {"{\"__metadata__\":{\"step\":3}}", WICK_MALFORMED, "'step' must be a string"},
        {"{\"a\":}", WICK_MALFORMED, "x: byte 14: bad JSON"},
        {"[]", WICK_MALFORMED, "byte 8: expected a JSON object"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_safetensors("x", cases[i].header, 8);
        assert_fails(try_open("x"), cases[i].status, cases[i].words);
    }
}

static void refuses_other_files(void **state) {
    (void)state;
    assert_fails(try_open("x"), WICK_IO, "x: cannot open: No such file");
    put_text("x", "");
    assert_fails(try_open("x"), WICK_MALFORMED, "truncated");
    put_text("x", "\xff\xff\xff\xff\xff\xff\xff\xff{}");
    assert_fails(try_open("x"), WICK_LIMIT, "the limit is 100000000");
    put_bytes("x", "\x40\0\0\0\0\0\0\0{}", 10);
    assert_fails(try_open("x"), WICK_MALFORMED, "truncated");
    put_text("x", "version https://git-lfs.github.com/spec/v1\n");
    assert_fails(try_open("x"), WICK_MALFORMED, "Git LFS");
    put_text("x", "PK\3\4 and so on");
    assert_fails(try_open("x"), WICK_MALFORMED, "zip archive");
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_fails(try_open("pipe"), WICK_IO, "not a regular file");
}

static void writes_aligned_tensors_with_any_names(void **state) {
    (void)state;
    stored_tensor made[] = {{.name = "a \"flag\"\n", .dtype = DTYPE_BOOL, .shape = {1, {3}}},
                            {.name = "h\xc3\xa4lf", .dtype = DTYPE_F16},
                            {.name = "", .dtype = DTYPE_F64}};
    output *files;
    assert_ok(output_create(&files));
    assert_ok(safetensors_create(files, "x", NULL, made, COUNT_OF(made)));
    assert_ok(output_commit(files));
    output_destroy(files);

    safetensors in;
    assert_ok(safetensors_open(&in, "x"));
    assert_int_equal(in.count, 3);
    for (size_t i = 0; i < in.count; i++) {
        assert_string_equal(in.tensors[i].name, made[2 - i].name);
        assert_int_equal(in.tensors[i].offset, made[2 - i].offset);
        assert_int_equal(in.tensors[i].offset % dtypes[in.tensors[i].dtype].size, 0);
    }
    safetensors_close(&in);
}

static void refuses_to_write_what_cannot_be_read(void **state) {
    (void)state;
    output *files;
    assert_ok(output_create(&files));
    stored_tensor twins[] = {{.name = "a"}, {.name = "a"}};
    assert_fails(safetensors_create(files, "x", NULL, twins, 2), WICK_INVALID, "already in use");
    twins[0].dtype = DTYPE_C128;
    assert_fails(safetensors_create(files, "x", NULL, twins, 1), WICK_UNSUPPORTED, "complex128");
    output_destroy(files);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        FOLDER_TEST(reads_tensors_in_the_order_of_their_data),
        FOLDER_TEST(refuses_bad_headers),
        FOLDER_TEST(refuses_other_files),
        FOLDER_TEST(writes_aligned_tensors_with_any_names),
        FOLDER_TEST(refuses_to_write_what_cannot_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

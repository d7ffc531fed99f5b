#include "samples.h"
#include "support/base/numbers.h"
#include "tools/files/checkpoint_create.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define INDEX "m/model.safetensors.index.json"
#define GOOD_MAP "\"b\":\"1.safetensors\",\"a\":\"2.safetensors\""

static void put_shards(void) {
    assert_int_equal(mkdir("m", 0700), 0);
    put_safetensors("m/1.safetensors",
                    "{\"__metadata__\":{\"k\":\"v\"}," TENSOR("b", "U8", "[2]", "[0,2]") "}", 2);
    put_safetensors("m/2.safetensors", "{" TENSOR("a", "U8", "[3]", "[0,3]") "}", 3);
}

static void put_index(const char *path, const char *map) {
    char text[512];
    snprintf(text, sizeof text, "{\"metadata\":{\"note\":7},\r\n\"weight_map\":{%s}}", map);
    put_text(path, text);
}

static void expect_both_tensors(const char *path) {
    checkpoint *in;
    assert_ok(checkpoint_open(path, &in));
    assert_int_equal(in->count, 2);
    assert_string_equal(in->tensors[0]->name, "b");
    assert_int_equal(checkpoint_find(in, "a")->shard, 1);
    assert_null(checkpoint_find(in, "c"));
    checkpoint_close(in);
}

static void opens_a_folder_with_or_without_an_index(void **state) {
    (void)state;
    put_shards();
    put_text("m/._1.safetensors", "what macOS leaves on a USB disk");
    expect_both_tensors("m");

    put_text("m/consolidated.safetensors", "not in the index");
    put_index(INDEX, GOOD_MAP);
    expect_both_tensors("m/");
    expect_both_tensors(INDEX);
}

static void follows_shards_that_are_links(void **state) {
    (void)state;
    put_shards();
    put_index("index-blob", GOOD_MAP);
    assert_int_equal(rename("m/1.safetensors", "blob"), 0);
    assert_int_equal(symlink("../blob", "m/1.safetensors"), 0);
    assert_int_equal(symlink("../index-blob", INDEX), 0);
    expect_both_tensors("m");
    expect_both_tensors(INDEX);
}

static void refuses_bad_indexes(void **state) {
    (void)state;
    static const struct {
        const char *map;
        wick_status status;
        const char *words;
    } cases[] = {
        {"\"b\":\"../m/1.safetensors\"", WICK_MALFORMED, "not inside the folder"},
        {"\"b\":\"x/../../m/1.safetensors\"", WICK_MALFORMED, "not inside the folder"},
        {"\"b\":\"/1.safetensors\"", WICK_MALFORMED, "not inside the folder"},
        {"\"b\":\"1.safetensors\\u0000x\"", WICK_MALFORMED, "expected a file name"},
        {"\"b\":1", WICK_MALFORMED, "expected a file name"},
        {"\"b\":\"3.safetensors\"", WICK_IO, "m/3.safetensors is missing"},
        {"\"a\":\"1.safetensors\",\"b\":\"2.safetensors\"", WICK_MALFORMED, "which lacks it"},
        {GOOD_MAP ",\"c\":\"1.safetensors\"", WICK_MALFORMED, "puts tensor 'c' in 1.safetensors"},
        {"", WICK_MALFORMED, "is empty"},
        {",", WICK_MALFORMED, "bad JSON"},
    };
    put_shards();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        put_index(INDEX, cases[i].map);
        checkpoint *in;
        assert_fails(checkpoint_open("m", &in), cases[i].status, cases[i].words);
    }
}

static void refuses_ambiguous_folders(void **state) {
    (void)state;
    checkpoint *in;
    assert_fails(checkpoint_open(".", &in), WICK_INVALID, "holds no .safetensors files");
    put_shards();
    assert_int_equal(link("m/2.safetensors", "m/3.safetensors"), 0);
    assert_fails(checkpoint_open("m", &in), WICK_MALFORMED, "'a' is in both");
    put_index("m/x.safetensors.index.json", GOOD_MAP);
    put_index("m/y.safetensors.index.json", GOOD_MAP);
    assert_fails(checkpoint_open("m", &in), WICK_INVALID, "holds several checkpoints");
}

static void create_folder(void *context) {
    checkpoint_create_folder(context);
}

static wick_status write_like_m(const char *path) {
    checkpoint *in;
    arena memory = {0};
    assert_ok(checkpoint_open("m", &in));
    stored_tensor tensors[] = {*in->tensors[0], *in->tensors[1]};
    new_checkpoint out = {
        .memory = &memory, .path = path, .like = in, .tensors = tensors, .count = 2};
    assert_ok(output_create(&out.files));
    wick_status status = arena_try(&memory, create_folder, &out);
    if (status == WICK_OK) status = output_commit(out.files);
    output_destroy(out.files);
    checkpoint_close(in);
    arena_release(&memory);
    return status;
}

static void writes_shards_like_its_input(void **state) {
    (void)state;
    put_shards();
    put_index(INDEX, GOOD_MAP);
    assert_ok(write_like_m("out/"));
    assert_string_equal(names_in("."), "m out");
    assert_string_equal(names_in("out"),
                        "1.safetensors 2.safetensors model.safetensors.index.json");
    expect_both_tensors("out");

    checkpoint *in;
    assert_ok(checkpoint_open("out", &in));
    const json_t *metadata = json_object_get(in->parts[0].index, "metadata");
    assert_int_equal(json_integer_value(json_object_get(metadata, "total_size")), 5);
    assert_int_equal(json_integer_value(json_object_get(metadata, "note")), 7);
    assert_string_equal(json_string_value(json_object_get(in->shards[0]->contents.metadata, "k")),
                        "v");
    checkpoint_close(in);
}

static void replaces_a_checkpoint_and_nothing_else(void **state) {
    (void)state;
    put_shards();
    assert_int_equal(mkdir("out", 0700), 0);
    put_text("out/config.json", "mine");
    put_text("out/lora.safetensors", "mine");
    assert_int_equal(link("m/2.safetensors", "out/old.safetensors"), 0);
    put_index("out/model.safetensors.index.json",
              "\"a\":\"old.safetensors\",\"b\":\"config.json\"");
    assert_ok(write_like_m("out"));
    assert_string_equal(names_in("out"), "1.safetensors 2.safetensors config.json "
                                         "lora.safetensors model.safetensors.index.json");

    put_text("out/model.safetensors", "mine");
    assert_fails(write_like_m("out"), WICK_INVALID, "will not replace out/model.safetensors");
}

static void names_give_a_family(void **state) {
    (void)state;
    static const struct {
        const char *name, *family;
        weights_form form;
        bool is_variant;
    } cases[] = {
        {"a/model.safetensors", "model", WEIGHTS_WHOLE, false},
        {"model.ema_0.9.safetensors", "model.ema_0.9", WEIGHTS_WHOLE, true},
        {"model.safetensors.index.fp16.json", "model.fp16", WEIGHTS_INDEX, true},
        {"model.safetensors.fp16.index.json", "model.fp16", WEIGHTS_INDEX, true},
        {"model.fp16-00001-of-00002.safetensors", "model.fp16", WEIGHTS_SHARD, true},
        {"model-00001-of-00002.fp16.safetensors", "model.fp16", WEIGHTS_SHARD, true},
        {"model.safetensors-00001-of-00002.safetensors", "model", WEIGHTS_SHARD, false},
        {"v1-5-pruned.bf16.safetensors", "v1-5-pruned.bf16", WEIGHTS_WHOLE, true},
        {"consolidated.01.safetensors", "consolidated.01", WEIGHTS_WHOLE, false},
        {"pytorch_model.bin.index.json", "", NOT_WEIGHTS, false},
    };
    arena memory = {0};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const folder_file found = folder_file_at(&memory, cases[i].name);
        assert_string_equal(found.family, cases[i].family);
        assert_int_equal(found.form, cases[i].form);
        assert_int_equal(family_is_variant(found.family), cases[i].is_variant);
    }
    arena_release(&memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(names_give_a_family),
        FOLDER_TEST(opens_a_folder_with_or_without_an_index),
        FOLDER_TEST(follows_shards_that_are_links),
        FOLDER_TEST(refuses_bad_indexes),
        FOLDER_TEST(refuses_ambiguous_folders),
        FOLDER_TEST(writes_shards_like_its_input),
        FOLDER_TEST(replaces_a_checkpoint_and_nothing_else),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

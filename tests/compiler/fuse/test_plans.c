// Holds the fuser to the plans in plans/. Each file there is a description (see example.h), then a
// line "==== LEVEL..." that names the levels to print, then what they should be for each target.
//
// With --renew, this program rewrites that last part of every file instead. Read the diff: a new
// temporary or stage is a lost fusion.
#include "compiler/fuse/show/print.h"
#include "example.h"
#include "testing.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_renewing;
static glob_t files;

static text read_file(const char *path) {
    text all = {0};
    text_append(&all, "", 0); // Even an empty file is a string.
    FILE *file = fopen(path, "re");
    assert_non_null(file);
    char block[4096];
    for (size_t count; (count = fread(block, 1, sizeof block, file)) > 0;)
        text_append(&all, block, count);
    fclose(file);
    assert_ok(text_status(&all));
    return all;
}

static text printed_plan(const char *description, const char *levels, example_target target) {
    text out = {0};
    example *e = example_create(description, target);
    if (strstr(levels, "graph")) print_graph(&out, &e->call);
    if (strstr(levels, "expressions")) print_expressions(&out, &e->call, e->source);
    print_tasks(&out, &e->call, e->made);
    if (strstr(levels, "programs")) print_programs(&out, e->made);
    example_destroy(e);
    assert_ok(text_status(&out));
    return out;
}

// What the file should hold, given its own description and levels.
static text renewed(const char *file) {
    const char *divider = strstr(file, "\n==== ");
    assert_non_null(divider);
    char *description = strndup(file, divider + 1 - file);
    char *levels = strndup(divider + 1, strcspn(divider + 1, "\n"));
    assert_non_null(strstr(levels, "tasks"));
    text cpu = printed_plan(description, levels, FOR_CPU);
    text gpu = printed_plan(description, levels, FOR_GPU);
    text out = {0};
    text_print(&out, "%s%s\n", description, levels);
    if (strcmp(cpu.data, gpu.data) == 0)
        text_print(&out, "---- cpu and gpu\n%s", cpu.data);
    else
        text_print(&out, "---- cpu\n%s---- gpu\n%s", cpu.data, gpu.data);
    text_release(&cpu);
    text_release(&gpu);
    free(description);
    free(levels);
    assert_ok(text_status(&out));
    return out;
}

static void report_first_difference(const char *path, const char *expected, const char *actual) {
    int number = 1;
    size_t line = 0;
    for (size_t at = 0; expected[at] == actual[at]; at++) {
        if (expected[at] != '\n') continue;
        line = at + 1;
        number++;
    }
    print_error(
        "%s:%d\n-%.*s\n+%.*s\nTo see it all, run this program with --renew, and git diff.\n", path,
        number, (int)strcspn(expected + line, "\n"), expected + line,
        (int)strcspn(actual + line, "\n"), actual + line);
}

static void the_plan_is_as_reviewed(void **state) {
    const char *path = *state;
    text expected = read_file(path);
    text actual = renewed(expected.data);
    const bool differs = strcmp(expected.data, actual.data) != 0;
    if (differs && is_renewing) {
        FILE *file = fopen(path, "we");
        assert_non_null(file);
        assert_true(fputs(actual.data, file) >= 0);
        assert_int_equal(fclose(file), 0);
    } else if (differs) {
        report_first_difference(path, expected.data, actual.data);
    }
    text_release(&expected);
    text_release(&actual);
    assert_true(!differs || is_renewing);
}

static bool some_plan_has(const char *words) {
    bool is_found = false;
    for (size_t i = 0; i < files.gl_pathc && !is_found; i++) {
        text file = read_file(files.gl_pathv[i]);
        is_found = strstr(file.data, words) != NULL;
        text_release(&file);
    }
    return is_found;
}

static void every_reason_has_a_plan_and_is_in_the_manual(void **state) {
    (void)state;
    text manual = read_file(SOURCE_ROOT "/docs/logs.md");
#define X(identifier, name, why)                                                                   \
    if (!some_plan_has(name ": " why)) fail_msg("no plan has a temporary for '%s'", name);         \
    if (!strstr(manual.data, "`" name "`")) fail_msg("docs/logs.md lacks '%s'", name);
    TEMPORARY_REASONS(X)
#undef X
    text_release(&manual);
}

int main(int count, char **words) {
    is_renewing = count > 1 && strcmp(words[1], "--renew") == 0;
    if (glob(SOURCE_ROOT "/tests/compiler/fuse/plans/*.txt", 0, NULL, &files) != 0) return 1;
    struct CMUnitTest *tests = calloc(files.gl_pathc + 1, sizeof *tests);
    if (!tests) return 1;
    for (size_t i = 0; i < files.gl_pathc; i++)
        tests[i] = (struct CMUnitTest){.name = strrchr(files.gl_pathv[i], '/') + 1,
                                       .test_func = the_plan_is_as_reviewed,
                                       .initial_state = files.gl_pathv[i]};
    tests[files.gl_pathc] =
        (struct CMUnitTest)cmocka_unit_test(every_reason_has_a_plan_and_is_in_the_manual);
    const int failures = _cmocka_run_group_tests("plans", tests, files.gl_pathc + 1, NULL, NULL);
    free(tests);
    globfree(&files);
    return failures;
}

// Logs, and the other files that graph_source reads.
#include "describe.h"

#include "compiler/formats/graph_source.h"
#include "compiler/formats/jit_log.h"

#include <string.h>

#define FUSER "[DEBUG tensorexpr_fuser.cpp:766] "
#define HEAD(prefix) prefix "<GRAPH_EXPORT>\n" prefix "graph(%x : Tensor):\n"
#define NODE(prefix, op) prefix "  %y : Tensor = aten::" op "(%x), scope: a/b # a.py:1:0\n"
#define TAIL(prefix) prefix "  return (%y)\n" prefix "</GRAPH_EXPORT>\n"
#define BLOCK(prefix, op) HEAD(prefix) NODE(prefix, op) TAIL(prefix)

static text events;

static wick_status note_graph(void *context, const source_graph *found) {
    (void)context;
    assert_int_equal(found->graph != NULL, found->status == WICK_OK);
    text_print(&events, "%zu@%lld %s%s\n", found->index, (long long)found->line,
               found->graph ? describe(found->graph) : found->error,
               found->clean_text ? "" : " (no text)");
    return WICK_OK;
}

static void note_warning(void *context, const char *message) {
    (void)context;
    text_print(&events, "warning: %s\n", message);
}

static const source_visitor noter = {note_graph, note_warning, NULL};

// A line for each graph and warning, and one if the reading fails.
static const char *events_of(const char *bytes, size_t length) {
    FILE *file = tmpfile();
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, length, file), length);
    rewind(file);
    events.length = 0;
    if (graph_source_read_file(file, "f", &noter) != WICK_OK)
        text_print(&events, "failed: %s\n", wick_error_message());
    fclose(file);
    return events.data;
}

#define assert_events(literal, wanted)                                                             \
    assert_string_equal(events_of(literal, sizeof(literal) - 1), wanted)

// The logs below are laid out a line of theirs to a line.
// clang-format off
static void other_threads_lines_are_left_out(void **state) {
    (void)state;
    assert_events(HEAD(FUSER)
                  "loss = 0.5, 50% done\n"
                  NODE("[DEBUG tensorexpr_fuser.cpp:258] ", "cos")
                  NODE("", "cos")
                  "\0\0" NODE(FUSER, "sin")
                  " 50%|#####     | 5/10\r" TAIL(FUSER),
                  "0@1 x -> y=sin(x)\n");
    assert_events(HEAD("") "%Y is the year\n" NODE(FUSER, "cos") NODE("", "sin") TAIL(""),
                  "0@1 x -> y=sin(x)\n");
}

static void prefixes_may_change_from_line_to_line(void **state) {
    (void)state;
    assert_events(HEAD("2025-12-31T23:59:59.999Z [rank0]:" FUSER)
                  NODE("2026-01-01T00:00:00.1Z [rank0]:" FUSER, "sin")
                  TAIL("2026-01-01T00:00:01Z [rank0]:" FUSER)
                  HEAD("[  9.99] ") NODE("[ 10.00] ", "cos") TAIL("[100.25] ")
                  HEAD("9 ms | ") NODE("10 ms | ", "tan") TAIL("11 ms | "),
                  "0@1 x -> y=sin(x)\n1@6 x -> y=cos(x)\n2@11 x -> y=tan(x)\n");
}

static void interleaved_ranks_come_apart(void **state) {
    (void)state;
    assert_events(HEAD("[rank0]:" FUSER) HEAD("[rank1]:" FUSER)
                  NODE("[rank0]:" FUSER, "sin") NODE("[rank1]:" FUSER, "cos")
                  TAIL("[rank1]:" FUSER) TAIL("[rank0]:" FUSER),
                  "0@3 x -> y=cos(x)\n1@1 x -> y=sin(x)\n");
    assert_events(HEAD("12:00:01 0: ") HEAD("12:00:02 1: ")
                  NODE("12:00:02 0: ", "sin") NODE("12:00:03 1: ", "cos")
                  TAIL("12:00:04 0: ") TAIL("12:00:05 1: "),
                  "0@1 x -> y=sin(x)\n1@3 x -> y=cos(x)\n");
}

static void decoration_is_ignored(void **state) {
    (void)state;
    assert_events("\xef\xbb\xbf\x1b[1;36m(pid=7)\x1b[0m <\x1b[31mGRAPH_EXPORT\x1b[m\x1b[K>  \r\n"
                  "(pid=7) graph(%x : Tensor):\x1b[0m \r\n"
                  "\x1b[36m(pid=7)\x1b(B   return (%x)\t\r\n"
                  "(pid=7) </GRAPH_EXPORT> ",
                  "0@1 x -> x=x\n");
}

#define BAR "Epoch 1:  50%|█████     | 5/10 [00:01<00:01,  4.99it/s, loss=0.5]"
#define GRAPH(prefix) prefix "graph(%x : Tensor):\n"
#define AFTER_TAG(prefix, op) GRAPH(prefix) NODE(prefix, op) TAIL(prefix)

static void noise_may_share_a_line(void **state) {
    (void)state;
    static const char *const logs[] = {
        "\r" BAR FUSER "<GRAPH_EXPORT>\n" AFTER_TAG(FUSER, "sin"),
        BAR "<GRAPH_EXPORT>\n" AFTER_TAG("", "sin"),
        "step %d: return (ok) ..." FUSER "<GRAPH_EXPORT>\n" AFTER_TAG(FUSER, "sin"),
        "loading... <GRAPH_EXPORT>\n" AFTER_TAG("", "sin"),
        FUSER "<GRAPH_EXPORT>" BAR "\n" AFTER_TAG(FUSER, "sin"),
        FUSER "<GRAPH_EXPORT>\r" BAR "\r" BAR "\n" AFTER_TAG(FUSER, "sin"),
        FUSER "\r" BAR "<GRAPH_EXPORT>\n" AFTER_TAG(FUSER, "sin"),
        HEAD(FUSER) NODE("...." FUSER, "sin") TAIL("%x: " FUSER),
        BAR FUSER "<GRAPH_EXPORT>\n" GRAPH("60%|#" FUSER) NODE("3it/s" FUSER, "sin") TAIL(FUSER),
        FUSER "<GRAPH_EXPORT>\n" GRAPH("a " FUSER) NODE("b " FUSER, "sin") TAIL(FUSER),
        HEAD("") NODE(BAR, "sin") "  return (%y)\ndone.</GRAPH_EXPORT>" BAR,
        BAR "<GRAPH_EXPORT>\n" GRAPH("") NODE("[other] ", "cos") NODE("", "sin") TAIL(""),
    };
    for (size_t i = 0; i < sizeof logs / sizeof *logs; i++)
        assert_string_equal(events_of(logs[i], strlen(logs[i])), "0@1 x -> y=sin(x)\n");

    assert_events("[rank0]:" BAR FUSER "<GRAPH_EXPORT>\n" BAR "[rank1]:" FUSER "<GRAPH_EXPORT>\n"
                  GRAPH("[rank0]:" FUSER) GRAPH("[rank1]:" FUSER)
                  NODE(BAR "[rank0]:" FUSER, "sin") NODE("[rank1]:" BAR FUSER, "cos")
                  NODE("[rank2]:" FUSER, "tan")
                  TAIL("[rank0]:" FUSER) TAIL("[rank1]:" FUSER),
                  "0@1 x -> y=sin(x)\n1@2 x -> y=cos(x)\n");
}

static void a_sentence_about_the_tag_opens_nothing(void **state) {
    (void)state;
    assert_events("y = -x # From a <GRAPH_EXPORT> block.", "0@1 x -> y=neg(x)\n");
    assert_events("# A <GRAPH_EXPORT> block:\n" GRAPH("") "  return (%x)", "0@2 x -> x=x\n");
    assert_events("grep '<GRAPH_EXPORT>' log\n" BLOCK(FUSER, "sin"), "0@2 x -> y=sin(x)\n");
}

static void cut_blocks_give_a_warning(void **state) {
    (void)state;
    assert_events(TAIL(FUSER) HEAD(FUSER) BLOCK(FUSER, "sin") HEAD(FUSER) FUSER "  %y : Ten",
                  "warning: f: line 2: skipped a graph that ends here, but whose start is missing\n"
                  "warning: f: line 3: skipped a graph that is cut off by the next one\n"
                  "0@5 x -> y=sin(x)\n"
                  "warning: f: line 10: skipped a graph that is cut off: it has no closing tag\n");
    assert_non_null(strstr(events_of(HEAD(""), strlen(HEAD(""))), "failed: f has no whole"));
}

static void reading_goes_on_past_failures(void **state) {
    (void)state;
    assert_events(HEAD(FUSER) "noise\n" NODE(FUSER, "fft") TAIL(FUSER)
                  HEAD(FUSER) TAIL(FUSER)
                  BLOCK(FUSER, "sin"),
                  "0@1 f: line 4: unknown operator 'aten::fft'\n"
                  "1@7 f: line 9: %y is not defined (no text)\n"
                  "2@11 x -> y=sin(x)\n");
    assert_events("# Three graphs\ngraph(%x : int):\r\n  return (%x)\n\n"
                  "graph(%x : int):\n  return (%y)\n"
                  "graph(%z : int):\n  return (%z)",
                  "0@2 x -> x=x\n"
                  "1@5 f: line 6, column 11: %y is not defined (no text)\n"
                  "2@7 z -> z=z\n");
}
// clang-format on

static void other_files_are_formulas_or_explained(void **state) {
    (void)state;
    assert_events("\xef\xbb\xbfy = -x \r\n", "0@1 x -> y=neg(x)\n");
    assert_events("", "0@1 f: line 1, column 1: expected a formula, but the text ends (no text)\n");
    assert_events("\x1f\x8b\x08",
                  "failed: f is compressed: pipe it through `zcat`, and read '-'\n");
    assert_non_null(strstr(events_of(FUSER, strlen(FUSER)), "PYTORCH_JIT_LOG_LEVEL"));
    assert_fails(graph_source_read(SOURCE_ROOT "/absent.ir", &noter), WICK_IO,
                 "absent.ir: No such");
    assert_fails(graph_source_read(SOURCE_ROOT, &noter), WICK_IO, "Is a directory");
}

static void one_block_is_a_graph(void **state) {
    (void)state;
    assert_reads("noise\n" BLOCK(FUSER, "sin"), "x -> y=sin(x)");
    assert_refused(BLOCK("", "sin") BLOCK("", "cos"), WICK_INVALID, "line 6: a second");
    assert_refused(HEAD(FUSER), WICK_MALFORMED, "cut off");
}

static wick_status note_block(void *context, const jit_log_block *block) {
    (void)context;
    text_print(&events, "%lld:%s", (long long)block->source.line_numbers[2], block->source.data);
    return WICK_OK;
}

static void pieces_of_any_size_read_alike(void **state) {
    (void)state;
    static const char log_text[] = "a\r\n\n" BLOCK(FUSER, "sin") "b\n";
    for (size_t size = 1; size < sizeof log_text; size++) {
        jit_log log = {.on_block = note_block};
        events.length = 0;
        for (size_t at = 0; at < strlen(log_text); at += size)
            assert_ok(jit_log_feed(&log, log_text + at, strnlen(log_text + at, size)));
        assert_ok(jit_log_finish(&log));
        jit_log_release(&log);
        assert_int_equal(log.block_count, 1);
        assert_string_equal(events.data, "6:graph(%x : Tensor):\n%y : Tensor = aten::sin(%x), "
                                         "scope: a/b # a.py:1:0\nreturn (%y)\n");
    }
}

static void long_lines_and_blocks_are_survived(void **state) {
    (void)state;
    text log = {0};
    text_print(&log, "%s%*s\n", HEAD(FUSER), 3 * LOG_MAX_LINE, "noise");
    text_print(&log, "%s # %*s\n", FUSER "%y : Tensor = aten::sin(%x)", 3 * LOG_MAX_LINE, "a.py");
    text_print(&log, "%s", TAIL(FUSER) HEAD(FUSER));
    for (int i = 0; i < 2 * SOURCE_MAX_BYTES / LOG_MAX_LINE + 1; i++)
        text_print(&log, "%s%*s\n", FUSER "%y :", LOG_MAX_LINE / 2, "Tensor");
    text_print(&log, "%s", BLOCK(FUSER, "cos"));
    assert_string_equal(events_of(log.data, log.length),
                        "0@1 x -> y=sin(x)\n"
                        "warning: f: line 7: skipped a graph that is too long\n"
                        "1@42 x -> y=cos(x)\n");

    log.length = 0;
    text_print(&log, "%*s%s", 3 * LOG_MAX_LINE, "ETA: 1s\b\b", BLOCK(FUSER, "sin"));
    assert_string_equal(events_of(log.data, log.length), "0@1 x -> y=sin(x)\n");

    log.length = 0;
    for (int i = 0; i <= LOG_MAX_OPEN_BLOCKS; i++) text_print(&log, "rank%d <GRAPH_EXPORT>\n", i);
    assert_non_null(
        strstr(events_of(log.data, log.length), "line 1: skipped a graph that is still"));
    text_release(&log);
}

static wick_status stop_at_third(void *context, const source_graph *found) {
    assert_ok(found->status);
    ++*(int *)context;
    return found->index == 2 ? WICK_LIMIT : WICK_OK;
}

static void a_visitor_can_stop_the_reading(void **state) {
    (void)state;
    int count = 0;
    const source_visitor visitor = {.graph = stop_at_third, .context = &count};
    assert_int_equal(graph_source_read(SOURCE_ROOT "/samples/llama.log", &visitor), WICK_LIMIT);
    assert_int_equal(count, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_threads_lines_are_left_out),
        cmocka_unit_test(prefixes_may_change_from_line_to_line),
        cmocka_unit_test(interleaved_ranks_come_apart),
        cmocka_unit_test(decoration_is_ignored),
        cmocka_unit_test(noise_may_share_a_line),
        cmocka_unit_test(a_sentence_about_the_tag_opens_nothing),
        cmocka_unit_test(cut_blocks_give_a_warning),
        cmocka_unit_test(reading_goes_on_past_failures),
        cmocka_unit_test(other_files_are_formulas_or_explained),
        cmocka_unit_test(one_block_is_a_graph),
        cmocka_unit_test(pieces_of_any_size_read_alike),
        cmocka_unit_test(long_lines_and_blocks_are_survived),
        cmocka_unit_test(a_visitor_can_stop_the_reading),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

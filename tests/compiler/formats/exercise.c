#include "compiler/formats/exercise.h"

#include "compiler/formats/graph_source.h"
#include "compiler/formats/parse.h"
#include "fuzzing.h"

#include <string.h>

static wick_status check_graph(void *context, const source_graph *found) {
    *(int *)context += found->status == WICK_OK;
    REQUIRE(found->status == WICK_OK || strstr(found->error, "mutant: line "));
    if (!found->clean_text || found->is_formula) return WICK_OK;
    const source_text source = {.data = found->clean_text, .length = strlen(found->clean_text)};
    text again = {0};
    wick_graph *graph;
    REQUIRE(parse_graph(&source, LANGUAGE_IR, &again, &graph) == found->status);
    REQUIRE(again.data && strcmp(again.data, found->clean_text) == 0);
    wick_graph_destroy(graph);
    text_release(&again);
    return WICK_OK;
}

int exercise(const void *data, size_t size) {
    int built = 0;
    const source_visitor visitor = {.graph = check_graph, .context = &built};
    FILE *file = fmemopen((void *)data, size, "r");
    REQUIRE(file);
    if (graph_source_read_file(file, "mutant", &visitor) != WICK_OK)
        REQUIRE(strstr(wick_error_message(), "mutant"));
    fclose(file);
    return built;
}

FUZZ_TARGET(exercise(data, size))

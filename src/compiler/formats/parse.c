#include "compiler/formats/parse.h"

#include "compiler/formats/formula.h"
#include "compiler/formats/ir.h"
#include "compiler/formats/jit_log.h"

typedef struct parse_job {
    arena memory;
    const source_text *source;
    source_language language;
    text *clean;
    wick_graph *graph;
} parse_job;

static void parse(void *context) {
    parse_job *job = context;
    scanner in = scanner_start(&job->memory, job->source);
    if (job->language == LANGUAGE_EITHER && !ir_starts_here(in)) {
        formula_build(in, job->graph);
        return;
    }
    ir_graph tree = ir_parse(&in);
    ir_lift_tensor_constants(&job->memory, &tree);
    if (job->clean) {
        ir_print(&tree, job->clean);
        arena_check(&job->memory, text_status(job->clean));
    }
    ir_build(&in, &tree, job->graph);
}

wick_status parse_graph(const source_text *source, source_language language, text *clean,
                        wick_graph **out_graph) {
    parse_job job = {.source = source, .language = language, .clean = clean};
    *out_graph = NULL;
    TRY(wick_graph_create(&job.graph));
    const wick_status status = arena_try(&job.memory, parse, &job);
    arena_release(&job.memory);
    job.graph->line = 0; // What the caller adds is on no line of the text.
    if (status == WICK_OK)
        *out_graph = job.graph;
    else
        wick_graph_destroy(job.graph);
    return status;
}

static wick_status take_only_block(void *context, const jit_log_block *block) {
    if (block->index == 0) return parse_graph(&block->source, LANGUAGE_IR, NULL, context);
    return FAIL(WICK_INVALID, "line %lld: a second <GRAPH_EXPORT> block, where one graph is wanted",
                (long long)block->line);
}

wick_status wick_graph_parse(const char *text, size_t length, wick_graph **out_graph) {
    if (!out_graph) return FAIL(WICK_INVALID, "out_graph is NULL");
    *out_graph = NULL;
    if (!text) return FAIL(WICK_INVALID, "the text is NULL");
    const source_text source = {.data = text, .length = length};
    if (length > SOURCE_MAX_BYTES) return parse_graph(&source, LANGUAGE_EITHER, NULL, out_graph);

    jit_log log = {.on_block = take_only_block, .context = out_graph};
    wick_status status = jit_log_feed(&log, text, length);
    if (status == WICK_OK) status = jit_log_finish(&log);
    const bool is_log = log.saw_tag;
    jit_log_release(&log);
    if (status != WICK_OK) {
        wick_graph_destroy(*out_graph);
        *out_graph = NULL;
        return status;
    }
    if (!is_log) return parse_graph(&source, LANGUAGE_EITHER, NULL, out_graph);
    return *out_graph ? WICK_OK : FAIL(WICK_MALFORMED, "the <GRAPH_EXPORT> block is cut off");
}

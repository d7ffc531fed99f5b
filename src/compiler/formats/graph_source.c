#include "compiler/formats/graph_source.h"

#include "compiler/formats/ir.h"
#include "compiler/formats/jit_log.h"
#include "compiler/formats/parse.h"
#include "support/base/numbers.h"

#include <errno.h>
#include <stdlib.h>

enum { PIECE_BYTES = 256 * 1024 };

typedef struct reader {
    const char *name;
    const source_visitor *visitor;
    // A pipe cannot be read twice. So all goes to the log reader, and until that sees a tag, the
    // start is also kept, in case the file is a formula or plain IR.
    text start;
} reader;

static wick_status visit(const reader *from, source_graph found, const source_text *source) {
    text clean = {0};
    char error[STATUS_MESSAGE_SIZE];
    found.status =
        parse_graph(source, found.is_formula ? LANGUAGE_EITHER : LANGUAGE_IR, &clean, &found.graph);
    if (found.status != WICK_OK) {
        status_add_context("%s", from->name);
        snprintf(error, sizeof error, "%s", wick_error_message());
        found.error = error;
    } else if (found.is_formula) {
        text_append(&clean, source->data, source->length);
        if (source->data[source->length - 1] != '\n') text_append(&clean, "\n", 1);
    }
    found.clean_text = clean.data;
    wick_status status = text_status(&clean);
    if (status == WICK_OK) status = from->visitor->graph(from->visitor->context, &found);
    wick_graph_destroy(found.graph);
    text_release(&clean);
    return status;
}

static wick_status visit_block(void *context, const jit_log_block *block) {
    return visit(context, (source_graph){.index = block->index, .line = block->line},
                 &block->source);
}

static void pass_warning(void *context, const char *message) {
    const reader *from = context;
    char named[STATUS_MESSAGE_SIZE];
    snprintf(named, sizeof named, "%s: %s", from->name, message);
    if (from->visitor->warning) from->visitor->warning(from->visitor->context, named);
}

// Each line that starts with `graph(` starts a graph.
static wick_status visit_ir_graphs(const reader *from, scanner in) {
    const char *const end = from->start.data + from->start.length;
    source_text source = {.data = in.at};
    scan_blank_lines(&in);
    for (size_t index = 0; in.at < end; index++) {
        const source_graph found = {.index = index, .line = (int64_t)in.line_index + 1};
        do {
            const char *stop = memchr(in.at, '\n', end - in.at);
            in.at = stop ? stop : end;
            scan_blank_lines(&in);
        } while (in.at < end && !ir_starts_here(in));
        source.length = (in.at < end ? in.line_start : end) - source.data;
        TRY(visit(from, found, &source));
        source = (source_text){.data = in.line_start, .lines_before = (int64_t)in.line_index};
    }
    return WICK_OK;
}

static wick_status check_encoding(const reader *from) {
    static const struct {
        const char *magic, *what, *decoder;
    } encodings[] = {
        {"\xfd\x37zXZ", "compressed", "xzcat"},        {"\x1f\x8b", "compressed", "zcat"},
        {"\x28\xb5\x2f\xfd", "compressed", "zstdcat"}, {"\xff\xfe", "UTF-16", "iconv -f UTF-16"},
        {"\xfe\xff", "UTF-16", "iconv -f UTF-16"},
    };
    for (size_t i = 0; i < COUNT_OF(encodings); i++)
        if (strncmp(from->start.data, encodings[i].magic, strlen(encodings[i].magic)) == 0)
            return FAIL(WICK_UNSUPPORTED, "%s is %s: pipe it through `%s`, and read '-'",
                        from->name, encodings[i].what, encodings[i].decoder);
    return WICK_OK;
}

static bool looks_like_a_log(const reader *from) {
    const char *extension = strrchr(from->name, '.'), *data = from->start.data;
    return (extension && strcmp(extension, ".log") == 0) || strstr(data, "[DUMP ") ||
           strstr(data, "[DEBUG ");
}

static wick_status visit_plain_text(reader *from) {
    text *whole = &from->start;
    text_append(whole, "", 0);
    TRY(text_status(whole));
    TRY(check_encoding(from));
    if (whole->length > SOURCE_MAX_BYTES)
        return FAIL(WICK_LIMIT,
                    "%s has no <GRAPH_EXPORT> block, and only a log may be over %d MB: " HOW_TO_LOG,
                    from->name, SOURCE_MAX_BYTES >> 20);
    whole->length = source_tidy(whole->data, whole->length);
    whole->data[whole->length] = '\0';

    const scanner in = {.at = whole->data, .line_start = whole->data};
    if (ir_starts_here(in)) return visit_ir_graphs(from, in);
    if (looks_like_a_log(from))
        return FAIL(WICK_MALFORMED, "%s has no <GRAPH_EXPORT> block: " HOW_TO_LOG, from->name);
    const source_text source = {.data = whole->data, .length = whole->length};
    return visit(from, (source_graph){.line = 1, .is_formula = true}, &source);
}

static wick_status read_pieces(reader *from, FILE *file, jit_log *log, char *piece) {
    for (size_t length = PIECE_BYTES; length == PIECE_BYTES;) {
        length = fread(piece, 1, PIECE_BYTES, file);
        if (ferror(file)) return FAIL(WICK_IO, "cannot read %s: %s", from->name, strerror(errno));
        TRY(jit_log_feed(log, piece, length));
        if (!log->saw_tag && from->start.length <= SOURCE_MAX_BYTES)
            text_append(&from->start, piece, length);
    }
    TRY(jit_log_finish(log));
    if (!log->saw_tag) return visit_plain_text(from);
    if (log->block_count > 0) return WICK_OK;
    return FAIL(WICK_MALFORMED, "%s has no whole <GRAPH_EXPORT> block", from->name);
}

wick_status graph_source_read_file(FILE *file, const char *name, const source_visitor *visitor) {
    reader from = {.name = name, .visitor = visitor};
    jit_log log = {.on_block = visit_block, .on_warning = pass_warning, .context = &from};
    char *piece = malloc(PIECE_BYTES);
    const wick_status status = piece ? read_pieces(&from, file, &log, piece) : FAIL_NO_MEMORY();
    free(piece);
    jit_log_release(&log);
    text_release(&from.start);
    return status;
}

wick_status graph_source_read(const char *path, const source_visitor *visitor) {
    if (strcmp(path, "-") == 0) return graph_source_read_file(stdin, "standard input", visitor);
    FILE *file = fopen(path, "rbe");
    if (!file) return FAIL(WICK_IO, "cannot open %s: %s", path, strerror(errno));
    const wick_status status = graph_source_read_file(file, path, visitor);
    fclose(file);
    return status;
}

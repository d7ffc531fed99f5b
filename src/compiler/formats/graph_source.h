// The graphs of a file that holds a JIT log, TorchScript IR (one graph or several) or a formula.
#pragma once

#include <stdio.h>
#include <wick/wick.h>

#define HOW_TO_LOG                                                                                 \
    "run wick with WICK_LOG=fallbacks, or PyTorch with PYTORCH_JIT_LOG_LEVEL='>>tensorexpr_fuser'"

// Everything here is borrowed for the callback. graph_retain, or wick_compile, keeps the graph.
typedef struct source_graph {
    size_t index; // From 0, in the file's order. Graphs that fail count; cut-off ones do not.
    int64_t line; // Where it starts.
    bool is_formula;
    // IR that PyTorch's parse_ir loads, or the formula; it ends with a newline. NULL after a syntax
    // error, but present for IR with operators that wick lacks.
    const char *clean_text;
    wick_graph *graph; // NULL unless `status` is WICK_OK.
    wick_status status;
    const char *error; // "train.log: line 120: ...". NULL if `status` is WICK_OK.
} source_graph;

typedef struct source_visitor {
    // Anything but WICK_OK ends the reading, which then returns that status.
    wick_status (*graph)(void *context, const source_graph *found);
    void (*warning)(void *context, const char *message); // May be NULL.
    void *context;
} source_visitor;

// `path` may be "-", for standard input. A log of any size is read in bounded memory. A graph that
// fails goes to the visitor, and the reading goes on. It is an error if the file holds no graph.
wick_status graph_source_read(const char *path, const source_visitor *visitor);
// The same for an open file, which `name` stands for in messages.
wick_status graph_source_read_file(FILE *file, const char *name, const source_visitor *visitor);

#include "example.h"

#include "compiler/fuse/shape.h"
#include "runtime/device/device.h"
#include "support/base/text.h"
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Moves the cursor past `words`, if they come next.
static bool accept_words(const char **cursor, const char *words) {
    if (strncmp(*cursor, words, strlen(words)) != 0) return false;
    *cursor += strlen(words);
    return true;
}

static const char *next_line(const char *line) {
    const size_t length = strcspn(line, "\n");
    return line + length + (line[length] == '\n');
}

static void read_formula(example *e, const char *description) {
    text formula = {0};
    for (const char *line = description; *line; line = next_line(line)) {
        long copies = !accept_words(&line, "input ");
        if (accept_words(&line, "across ranks")) e->call.across_ranks = true;
        if (accept_words(&line, "repeat ")) {
            copies = strtol(line, NULL, 10);
            line = strchr(line, ':') + 1;
        }
        for (; copies > 0; copies--) text_print(&formula, "%.*s\n", (int)strcspn(line, "\n"), line);
    }
    assert_ok(text_status(&formula));
    assert_ok(wick_graph_parse(formula.data, formula.length, &e->graph));
    text_release(&formula);
}

// Reads "[4, 1024]", and gives how many numbers it has.
static int read_integers(const char **cursor, int64_t *out) {
    int count = 0;
    assert_true(accept_words(cursor, "["));
    while (!accept_words(cursor, "]")) {
        char *end;
        assert_true(count < WICK_MAX_RANK);
        out[count++] = strtoll(*cursor, &end, 10);
        assert_ptr_not_equal(end, *cursor);
        *cursor = end;
        accept_words(cursor, ", ");
    }
    return count;
}

static void read_tensor(const char *type, wick_layout *out) {
    char name[16];
    assert_int_equal(sscanf(type, "%15[a-z0-9_]", name), 1);
    assert_int_not_equal(dtype_from_name(name), DTYPE_UNKNOWN);
    type += strlen(name);
    shape size;
    size.rank = read_integers(&type, size.size);
    out->dtype = dtype_to_dlpack(dtype_from_name(name));
    out->ndim = size.rank;
    memcpy(out->shape, size.size, size.rank * sizeof *size.size);
    strides_contiguous(&size, out->strides);
    if (accept_words(&type, ", strides "))
        assert_int_equal(read_integers(&type, out->strides), size.rank);
}

static void make_tensor(example *e, size_t index) {
    const wick_layout *layout = &e->layouts[index];
    e->arguments[index] = (argument){.kind = ARGUMENT_TENSOR,
                                     .per_position = layout->per_position,
                                     .dtype = dtype_from_dlpack(layout->dtype),
                                     .rank = layout->ndim,
                                     .shape = layout->shape,
                                     .strides = layout->strides,
                                     .same_as = (int)index};
}

static void read_input(example *e, size_t index, const char *description) {
    const char *heading = arena_print(&e->memory, "input %s: ", e->graph->inputs[index].name);
    const char *type = strstr(description, heading);
    if (!type) arena_raise(&e->memory, WICK_INVALID, "no line starts with '%s'", heading);
    type += strlen(heading);
    const bool is_list = accept_words(&type, "list of ");
    e->call.listed |= is_list;
    const bool is_float = accept_words(&type, "float\n");
    if (is_float || accept_words(&type, "int\n")) {
        e->arguments[index] = (argument){.kind = ARGUMENT_SCALAR,
                                         .per_position = is_list,
                                         .same_as = (int)index,
                                         .scalar = (is_float ? wick_float(1) : wick_int(1)).scalar};
        return;
    }
    e->layouts[index].per_position = is_list;
    read_tensor(type, &e->layouts[index]);
    make_tensor(e, index);
}

typedef struct request {
    example *e;
    const char *description;
} request;

static void compile(void *context) {
    static const dtype no_mixed_lists[WICK_COMPLEX + 1] = {DTYPE_BOOL};
    const request *asked = context;
    example *e = asked->e;
    const size_t inputs = e->graph->input_count, count = argument_count(e->graph);
    e->call.graph = e->graph;
    e->call.widest = no_mixed_lists;
    e->call.arguments = e->arguments = ARENA_NEW(&e->memory, argument, count);
    e->layouts = ARENA_NEW(&e->memory, wick_layout, count);
    for (size_t i = 0; i < inputs; i++) read_input(e, i, asked->description);
    arena_check(&e->memory, plan_infer(&e->call, e->layouts + inputs));
    // A result that is a view of another argument, as that of `x += 1` is, needs no tensor.
    for (size_t i = inputs; i < count; i++)
        if (e->layouts[i].view_of < 0) make_tensor(e, i);
    e->source = decompose(&e->memory, &e->call);
    arena_check(&e->memory, plan_create(&e->call, &e->made));
}

example *example_create(const char *description, example_target target) {
    example *e = calloc(1, sizeof *e);
    assert_non_null(e);
    e->call.target = target_of(target == FOR_CPU ? kDLCPU : kDLCUDA);
    read_formula(e, description);
    assert_ok(arena_try(&e->memory, compile, &(request){e, description}));
    return e;
}

void example_destroy(example *done) {
    plan_destroy(done->made);
    arena_release(&done->memory);
    wick_graph_destroy(done->graph);
    free(done);
}

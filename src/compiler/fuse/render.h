// The part of writing a program as source that C and CUDA share. A target adds its loops and its
// memory accesses, and defines a function <primitive>_<type> and from_bits_<type> for the rest.
//
// Only numbers and wick's own names are ever written: a program holds no text of the user's.
#pragma once

#include "compiler/fuse/program.h"
#include "support/base/text.h"

// A short piece of source, returned by value.
typedef struct phrase {
    char text[128];
} phrase;

typedef struct writer {
    text *out;
    int depth;
    const program *code;
    record_layout at;
    // How to read instruction `index` at this point of the source.
    phrase (*name)(const struct writer *w, int index);
} writer;

// These take anything whose member `w` is a writer.
#define step_at(g, index) (&(g)->w.code->instructions[index])
#define EACH_STEP(g, i) for (int(i) = 0; (i) < (g)->w.code->instruction_count; (i)++)
#define EACH_REDUCTION(g, loop, i)                                                                 \
    EACH_STEP(g, i) if (is_reduction(step_at(g, i)) && step_at(g, i)->phase == (loop))

phrase phrase_of(const char *format, ...) PRINTF_LIKE(1);
const char *storage_name(dtype storage); // "bf16"
const char *reduction_name(wick_reduction reduction);

// A whole line. It is indented by the braces that earlier lines opened.
void write_line(writer *w, const char *format, ...) PRINTF_LIKE(2);
// The expression for a literal, a scalar or a primitive, in terms of `record` and `common`.
void write_computation(writer *w, const char *target, int index);
// Sets `target` to the pattern's offset on one side, from the array of coordinates `coordinates`.
void write_offset(writer *w, const char *target, int pattern, side which, const char *coordinates);
// The pattern's stride on an axis: a number, or the variable that write_strides declares.
phrase stride_phrase(const writer *w, int pattern, int axis);
void write_strides(writer *w, const char *type);

static inline bool is_primitive(const instruction *step, primitive op) {
    return step->code == DO_PRIMITIVE && step->op == op;
}

#include "runtime/cpu/source.h"

#include "runtime/cpu/source/codegen.h"
#include "runtime/device/dump.h"

#include <stdlib.h>
#include <string.h>

static void write_pointers(codegen *g) {
    for (int slot = 0; slot < g->w.code->pointer_count; slot++) {
        const instruction *user = g->w.code->instructions;
        while (!is_addressed(user) || user->slot != slot) user++;
        const phrase type = user->code == DO_INDEX
                                ? phrase_of("i64")
                                : phrase_of("u%d *", 8 * dtypes[user->storage].size);
        const phrase word = phrase_of("record[%d]", g->w.at.pointers + slot);
        const phrase own = phrase_of("own_partial_sums(record, %s, chunk, %d)", word.text,
                                     dtypes[user->storage].size);
        write_line(&g->w, "%s const p%d = (%s)%s;", type.text, slot, type.text,
                   user->code == DO_PARTIAL_SUM ? own.text : word.text);
    }
}

static void write_section(codegen *g) {
    writer *w = &g->w;
    write_line(w, "void section(const u64 *record, const u64 *common, i64 chunk, char *scratch, "
                  "int streams) {");
    write_line(w,
               "const span outer = outer_span(record, chunk), inner = inner_span(record, chunk);");
    write_line(
        w, "const i64 part = part_of_chunk(record, chunk), parts = record[RECORD_PARTS], j = 0;");
    write_line(w, "const int count = 1;");
    // A copy, which no store can alias.
    write_line(w, "u64 sizes[%d];", w->code->rank);
    for (int axis = 0; axis < w->code->rank; axis++)
        write_line(w, "sizes[%d] = record[%d];", axis, w->at.sizes + axis);
    write_strides(w, "i64");
    write_pointers(g);
    EACH_STEP(g, i) if (step_at(g, i)->level == LEVEL_TASK) cpu_write_step(g, i);
    if (g->keeps_columns && !g->renews_columns) cpu_write_columns(g);
    cpu_write_loops(g);
    write_line(w, "if (streams) stream_fence();");
    write_line(w, "}");
}

wick_status cpu_write_source(text *out, const section *part, const isa *set) {
    const program *code = part->code;
    codegen g = {.w = {.out = out, .code = code, .at = program_record(code), .name = cpu_value},
                 .lanes = isa_ops_for(set, code)->lanes,
                 .places = calloc(code->instruction_count, sizeof(placement)),
                 .spills = calloc(code->instruction_count, sizeof(spill_slot)),
                 .has_short_nans = cpu_has_short_nans(code),
                 .loop = -1};
    const wick_status status =
        g.places && g.spills ? cpu_lay_out(&g, part->variant) : FAIL_NO_MEMORY();
    if (status == WICK_OK) {
        text_print(out, "#define LANES %d\n", g.lanes);
        text_append(out, cpu_prelude, strlen(cpu_prelude));
        write_section(&g);
    }
    free(g.places);
    free(g.spills);
    TRY(status);
    TRY(text_status(out));
    dump_source(out->data, cpu_prelude, "c");
    return WICK_OK;
}

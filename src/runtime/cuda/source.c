#include "runtime/cuda/source.h"

#include "runtime/cuda/source/codegen.h"

#include <stdlib.h>
#include <string.h>

// Alignment is tested here, so that no address ever chooses a kernel or an order of additions.
static void write_pointers(codegen *g) {
    writer *w = &g->w;
    write_line(w, "u32 misaligned = record[RECORD_FLAGS] ^ %d;", CUDA_STRIDES_ALIGNED);
    for (int slot = 0; slot < w->code->pointer_count; slot++) {
        const instruction *user = NULL;
        bool has_vectors = false;
        EACH_STEP(g, i) {
            const instruction *step = step_at(g, i);
            if (!is_addressed(step) || step->slot != slot) continue;
            user = step;
            has_vectors |= cuda_moves_vectors(g, step);
        }
        const int word = w->at.pointers + slot;
        if (!user || user->code == DO_INDEX || is_indexed(user))
            write_line(w, "const i64 p%d = record[%d];", slot, word);
        else
            write_line(w, "auto *const p%d = global<as_%s::bits>(record[%d]);", slot,
                       storage_name(user->storage), word);
        if (has_vectors)
            write_line(w, "misaligned |= (u32)record[%d] & (alignof(pack<as_%s, V>) - 1);", word,
                       storage_name(user->storage));
    }
    write_line(w, "const bool aligned = misaligned == 0;");
}

static wick_status write_section(text *out, const section *part, int number) {
    const program *code = part->code;
    codegen g = {.w = {.out = out, .code = code, .at = program_record(code), .name = cuda_value},
                 .variant.bits = part->variant,
                 .places = calloc(code->instruction_count, sizeof(placement))};
    if (!g.places) return FAIL_NO_MEMORY();
    program_place(code, g.variant.loops ? KEEP_NOTHING : KEEP_ALL, g.places);
    writer *w = &g.w;
    write_line(
        w,
        "DEVICE void section%d(const u64 *record, const u64 *common, u32 chunk, exchange shared) {",
        number);
    write_line(w, "typedef %s index;", g.variant.is_wide ? "i64" : "i32");
    write_line(w, "constexpr int V = %d, U = %d, WIDTH = %d;", g.variant.lanes, g.variant.unroll,
               g.variant.width);
    write_line(w, "const index outer_count = record[RECORD_OUTER_COUNT];");
    write_strides(w, "index");
    write_pointers(&g);
    write_line(w, "await_previous_kernel();");
    cuda_write_region(&g, (region){REGION_TASK, 0});
    cuda_write_loops(&g);
    write_line(w, "}");
    free(g.places);
    return WICK_OK;
}

// A direct kernel reads its record at fixed places among its arguments, which costs no instruction.
static void write_entry(text *out, const kernel *of) {
    writer w = {.out = out};
    const int table = LAUNCH_HEADER_WORDS + of->common_words;
    write_line(&w, "struct launch { u64 words[%d]; };",
               table + (of->direct ? of->section_count * of->record_words : CUDA_INLINE_WORDS));
    write_line(&w,
               "extern \"C\" __global__ __launch_bounds__(THREADS) void %s"
               "(const __grid_constant__ launch all) {",
               of->name);
    write_line(&w, "__shared__ u64 halves[2][THREADS];");
    write_line(&w, "const u64 *record = all.words + %d;", table);
    if (!of->direct)
        write_line(&w, "record = find_record(all.words, record, %d);", of->record_words);
    for (int i = 0; i < of->section_count; i++) {
        if (i + 1 < of->section_count)
            write_line(&w,
                       of->direct ? "if (blockIdx.x < (u32)record[RECORD_END_CHUNK])"
                                  : "if (record[RECORD_SECTION] == %d)",
                       i);
        write_line(&w,
                   "return section%d(record, all.words + %d, blockIdx.x - "
                   "(u32)record[RECORD_FIRST_CHUNK], {halves});",
                   i, LAUNCH_HEADER_WORDS + of->sections[i].common_start);
        if (of->direct && i + 1 < of->section_count)
            write_line(&w, "record += %d;", of->record_words);
    }
    write_line(&w, "}");
}

wick_status cuda_write_source(text *out, const kernel *of) {
    text_append(out, cuda_prelude, strlen(cuda_prelude));
    cuda_write_primitives(out, of);
    for (int i = 0; i < of->section_count; i++) TRY(write_section(out, &of->sections[i], i));
    write_entry(out, of);
    return text_status(out);
}

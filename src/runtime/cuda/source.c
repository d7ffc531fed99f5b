#include "runtime/cuda/source.h"

#include "runtime/cuda/source/codegen.h"
#include "runtime/cuda/source/products.h"
#include "runtime/cuda/source/routines.h"
#include "support/base/numbers.h"

#include <stdlib.h>
#include <string.h>

// Alignment is tested here, so that no address ever chooses a kernel or an order of additions.
static void write_pointers(codegen *g) {
    writer *w = &g->w;
    write_line(w, "u32 misaligned = record[RECORD_FLAGS] ^ %d;", CUDA_STRIDES_ALIGNED);
    for (int slot = 0; slot < w->code->pointer_count; slot++) {
        const instruction *user = NULL;
        bool has_vectors[2] = {false, false}; // By whether they are reversed.
        EACH_STEP(g, i) {
            const instruction *step = step_at(g, i);
            if (!is_addressed(step) || step->slot != slot) continue;
            user = step;
            has_vectors[cuda_is_reversed(g, step)] |= cuda_moves_vectors(g, step);
        }
        const int word = w->at.pointers + slot;
        if (!user || user->code == DO_INDEX)
            write_line(w, "const i64 p%d = record[%d];", slot, word);
        else
            write_line(w, "auto *const p%d = global<as_%s::bits>(record[%d]);", slot,
                       storage_name(user->storage), word);
        for (int reversed = 0; reversed < 2; reversed++)
            if (has_vectors[reversed])
                write_line(w, "misaligned |= (u32)record[%d] - %d & (alignof(pack<as_%s, V>) - 1);",
                           word, reversed * (g->variant.lanes - 1) * dtypes[user->storage].size,
                           storage_name(user->storage));
    }
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (cuda_is_widened(g->variant, step) && step->member == 0)
            write_line(w, "misaligned |= (u32)record[%d] & (alignof(pack<as_%s, V * %d>) - 1);",
                       w->at.pointers + step->slot, storage_name(step->storage), step->members);
    }
    write_line(w, "const bool aligned = misaligned == 0;");
}

static void write_program(codegen *g) {
    writer *w = &g->w;
    program_place(w->code, g->variant.loops ? KEEP_NOTHING : KEEP_ALL, g->places);
    if (g->variant.blocks) cuda_load_in_first_loop(g);
    cuda_find_roles(g);
    write_line(w, "typedef %s index;", g->variant.is_wide ? "i64" : "i32");
    write_line(w, "constexpr int V = %d, U = %d, WIDTH = %d;", g->variant.lanes, g->variant.unroll,
               g->variant.width);
    write_line(w, "const index outer_count = record[RECORD_OUTER_COUNT];");
    write_strides(w, "index");
    write_pointers(g);
    write_line(w, "await_previous_kernel();");
    if (!cuda_defers_task_code(g)) cuda_write_region(g, (region){REGION_TASK, 0});
    cuda_write_loops(g);
}

static wick_status write_section(text *out, const section *part, int number) {
    const program *code = part->code;
    // A routine has no instructions, and an allocation of nothing may give NULL.
    const size_t room = code->instruction_count + 1;
    codegen g = {.w = {.out = out, .code = code, .at = program_record(code), .name = cuda_value},
                 .variant.bits = part->variant,
                 .places = calloc(room, sizeof(placement)),
                 .roles = calloc(room, sizeof(role))};
    wick_status status = g.places && g.roles ? WICK_OK : FAIL_NO_MEMORY();
    write_line(
        &g.w,
        "DEVICE void section%d(const u64 *record, const u64 *common, u32 chunk, exchange shared) {",
        number);
    if (cuda_is_routine(part))
        cuda_write_routine(&g.w);
    else if (status == WICK_OK && cuda_has_product(part))
        status = cuda_write_product(&g.w, part);
    else if (status == WICK_OK)
        write_program(&g);
    write_line(&g.w, "}");
    free(g.places);
    free(g.roles);
    return status;
}

// ---- Libraries ----

extern const char cuda_blocks[], cuda_products[], cuda_scans[], cuda_sums[], cuda_tiles[];

static bool has_scans(const section *part) {
    return part->code->scan_count > 0;
}

static bool has_tiles(const section *part) {
    if (cuda_has_product(part)) return false;
    return cuda_tile_bytes(part) > 0 || (cuda_variant){.bits = part->variant}.looks_ahead;
}

// What only some kernels begin with, since all of a kernel's text costs compile time.
static const struct library {
    const char *text;
    bool (*is_used)(const section *part);
    size_t (*tile_bytes)(const section *part); // How much of `shared.tile` it needs, or NULL.
} libraries[] = {
    {cuda_routines, cuda_is_sorting, cuda_sorting_bytes},
    {cuda_separable, cuda_is_separable, cuda_separable_bytes},
    {cuda_products, cuda_has_product, cuda_product_bytes},
    {cuda_blocks, cuda_needs_block_library, NULL},
    {cuda_scans, has_scans, NULL},
    {cuda_sums, cuda_has_row_sums, NULL},
    {cuda_tiles, has_tiles, cuda_tile_bytes},
};

// Gives the size of the tile, which the sections share.
static size_t write_libraries(text *out, const kernel *of) {
    int64_t tile_bytes = 0;
    for (const struct library *each = libraries; each < libraries + COUNT_OF(libraries); each++) {
        bool is_used = false;
        for (const section *part = of->sections; part < of->sections + of->section_count; part++) {
            if (!each->is_used(part)) continue;
            is_used = true;
            if (each->tile_bytes) tile_bytes = max_i64(tile_bytes, (int64_t)each->tile_bytes(part));
        }
        if (is_used) text_append(out, each->text, strlen(each->text));
    }
    return tile_bytes;
}

// ---- The kernel ----

static bool has_light_bands(const section *part) {
    return part->code->partial_sum_count > 0 &&
           cuda_resident_bands(part->code, (cuda_variant){.bits = part->variant}) == 2;
}

// A product is fastest if the next one's blocks find room beside it, and start their loads. A band
// needs one block of threads to load while another computes. Work on scaled blocks computes for so
// long that it takes three, and a fourth would make it spill.
// separable_sums waits at a barrier, and is fastest with four.
static phrase launch_bounds(const kernel *of) {
    int64_t blocks = INT32_MAX;
    for (const section *part = of->sections; part < of->sections + of->section_count; part++)
        if (cuda_has_product(part))
            blocks = min_i64(blocks, (product_variant){.bits = part->variant}.resident);
        else if (has_light_bands(part))
            blocks = min_i64(blocks, 2);
        else if (cuda_has_blocks(part))
            blocks = min_i64(blocks, 3);
        else if (cuda_is_separable(part))
            blocks = min_i64(blocks, 4);
    return blocks == INT32_MAX ? phrase_of("THREADS") : phrase_of("THREADS, %d", (int)blocks);
}

// A direct kernel reads its record at fixed places among its arguments, which costs no instruction.
static void write_entry(text *out, const kernel *of, size_t tile_bytes) {
    writer w = {.out = out};
    const int table = LAUNCH_HEADER_WORDS + of->common_words;
    write_line(&w, "struct launch { u64 words[%d]; };",
               table + (of->direct ? of->section_count * of->record_words : CUDA_INLINE_WORDS));
    write_line(&w,
               "extern \"C\" __global__ __launch_bounds__(%s) void %s"
               "(const __grid_constant__ launch all) {",
               launch_bounds(of).text, of->name);
    write_line(&w, "__shared__ u64 halves[2][THREADS];");
    if (tile_bytes) write_line(&w, "__shared__ packed<u32, 4> tile[%zu];", (tile_bytes + 15) / 16);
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
                   "(u32)record[RECORD_FIRST_CHUNK], {halves, %s});",
                   i, LAUNCH_HEADER_WORDS + of->sections[i].common_start,
                   tile_bytes ? "(char *)tile" : "nullptr");
        if (of->direct && i + 1 < of->section_count)
            write_line(&w, "record += %d;", of->record_words);
    }
    write_line(&w, "}");
}

wick_status cuda_write_source(text *out, const kernel *of) {
    text_append(out, cuda_prelude, strlen(cuda_prelude));
    const size_t tile_bytes = write_libraries(out, of);
    cuda_write_primitives(out, of);
    for (int i = 0; i < of->section_count; i++) TRY(write_section(out, &of->sections[i], i));
    write_entry(out, of, tile_bytes);
    return text_status(out);
}

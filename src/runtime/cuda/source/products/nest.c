// The loop nest of a product.
//
// A product of a few rows takes microseconds, so any wait for memory would be much of its time. A
// block therefore takes several tiles, and asks for each round of the matrix as soon as it has used
// the one before. It asks for the first before the previous kernel has ended. The loops that no
// tile differs in, such as a norm's, run once.
#include "runtime/cuda/source/products.h"

#include <stdlib.h>

// The blocks that ask early for the small operands, which all of them will read.
enum { PREFETCHING_BLOCKS = 4 };

static bool is_handed_over(const product_codegen *g, int index) {
    return step_at(g, index)->code == DO_REDUCE && g->roles[index].read_in & IN_EPILOGUE;
}

#define EACH_HANDED_OVER(g, i) EACH_STEP(g, i) if (is_handed_over(g, i))

// Where the shares of the reduction at `index` lie, which is after those of the earlier ones.
static size_t bytes_before(const program *code, product_variant variant, int index) {
    size_t bytes = 0;
    for (const instruction *step = code->instructions; step < code->instructions + index; step++)
        if (step->code == DO_REDUCE) bytes += bytes_of_shares(code, variant, step);
    return bytes;
}

size_t cuda_product_bytes(const section *part) {
    return bytes_before(part->code, (product_variant){.bits = part->variant},
                        part->code->instruction_count);
}

static phrase reduction_of(const instruction *step) {
    return phrase_of("REDUCE_%s", reduction_name(step->op));
}

// ---- Where a thread is ----

// Alignment is tested here, so that no address ever chooses a kernel or an order of additions.
static void write_pointers(product_codegen *g) {
    writer *w = &g->w;
    write_line(w, "u32 misaligned = 0;");
    for (int slot = 0; slot < w->code->pointer_count; slot++) {
        const instruction *user = NULL;
        bool has_vectors = false;
        EACH_INSTRUCTION(w->code, step) {
            if (!is_addressed(step) || step->slot != slot) continue;
            user = step;
            has_vectors |= is_vector_load(step) &&
                           program_patterns(w->code)[step->pattern].strides[vector_axis(w->code)] ==
                               STRIDE_ONE;
        }
        if (!user || user->code == DO_INDEX) {
            write_line(w, "const i64 p%d = record[%d];", slot, w->at.pointers + slot);
            continue;
        }
        const char *storage = storage_name(user->storage);
        write_line(w, "auto *const p%d = global<as_%s::bits>(record[%d]);", slot, storage,
                   w->at.pointers + slot);
        if (has_vectors)
            write_line(w, "misaligned |= pack<as_%s, V>::misalignment(p%d);", storage, slot);
    }
    write_line(w, "const bool aligned = misaligned == 0;");
}

static bool is_short_axis(const product_codegen *g, int axis) {
    return g->variant.m > 1 && axis == g->variant.short_axis;
}

// Declares `corner`, the coordinates of the block's first result.
static void write_corner(product_codegen *g) {
    writer *w = &g->w;
    write_line(w, "const u32 parts = %s;", g->variant.splits ? "record[RECORD_PARTS]" : "1");
    write_line(w, "const u32 tiles = record[RECORD_FLAGS];");
    write_line(w, "const u32 part = chunk %% parts, tile = chunk / parts;");
    write_line(w, "index sizes[%d], corner[%d];", w->code->outer_rank, w->code->outer_rank);
    write_line(w, "u32 rest = tile, count;");
    for (int axis = long_axis(w->code); axis >= 0; axis--) {
        const char *extent = axis == long_axis(w->code) ? "(TILE * (index)tiles)"
                             : is_short_axis(g, axis)   ? "M"
                                                        : "1";
        write_line(w, "sizes[%d] = record[%d];", axis, w->at.sizes + axis);
        write_line(w, "count = (sizes[%d] + %s - 1) / %s;", axis, extent, extent);
        write_line(w, "corner[%d] = (index)(rest%s) * %s;", axis, axis ? " % count" : "", extent);
        write_line(w, axis ? "rest /= count;" : "if (rest >= count) return;");
    }
}

static void write_places(product_codegen *g) {
    writer *w = &g->w;
    const program *code = w->code;
    const bool along = runs_along_sums(g);
    const int last = long_axis(code);
    write_line(w, "constexpr int RANKS = THREADS / TEAMS, STEP = RANKS * K, ROUND = STEP * U;");
    write_line(w, "constexpr int FIRST = %s, LAST = FIRST * RANKS;", along ? "1" : "TEAMS");
    write_line(w, "const int team = threadIdx.x %s, rank = threadIdx.x / FIRST %% RANKS;",
               along ? "/ RANKS" : "% TEAMS");
    write_line(
        w, "const index length = record[RECORD_PART_LENGTH], start = part * length + rank * K;");
    write_line(
        w, "const index end = smaller<index>((part + 1) * length, record[RECORD_INNER_COUNT]);");
    const phrase first_m =
        g->variant.m > 1 ? phrase_of("corner[%d]", g->variant.short_axis) : (phrase){"0"};
    const phrase end_m =
        g->variant.m > 1 ? phrase_of("sizes[%d]", g->variant.short_axis) : (phrase){"1"};
    write_line(w, "const index first_m = %s, end_m = %s;", first_m.text, end_m.text);
    write_line(w, "product_step<index> now = {0, corner[%d]};", last);
    write_line(w, "const index end_n = smaller<i64>(now.first_n + TILE * (i64)tiles, sizes[%d]);",
               last);
    write_line(w, "const auto after = [&](product_step<index> step) {");
    if (g->variant.loops)
        write_line(w, "if (part * length + step.offset + ROUND < end) return "
                      "product_step<index>{step.offset + ROUND, step.first_n};");
    write_line(w, "return product_step<index>{0, step.first_n + TILE};");
    write_line(w, "};");
    write_line(w, "index ms[M];");
    write_line(w, "EACH(m, M) ms[m] = smaller<index>(first_m + m, end_m - 1);");
    write_line(w, "const int result_m = threadIdx.x / TILE, result_n = threadIdx.x %% TILE;");
    write_line(w, "const index own_m = first_m + result_m;");
    if (g->variant.m > 1) write_line(w, "%s = 0;", first_m.text);
    write_line(w, "corner[%d] = 0;", last);
    for (int pattern = 0; pattern < code->pattern_count; pattern++)
        write_offset(w, phrase_of("const index o%d", pattern).text, pattern, SIDE_OUTER, "corner");
}

// ---- The loops ----

static void write_accumulation(product_codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index), *term = step_at(g, step->operands[0]);
    const phrase loops = product_loops(g->roles[index].axes | ALONG_K),
                 sum = product_value(w, index);
    const bool multiplies = step->op == WICK_SUM && type_is_float(step->type) &&
                            term->code == DO_PRIMITIVE && term->op == PRIM_mul;
    if (multiplies)
        write_line(w, "%s%s = fma%s(%s, %s, %s);", loops.text, sum.text,
                   step->type == TYPE_F32 ? "f" : "", product_value(w, term->operands[0]).text,
                   product_value(w, term->operands[1]).text, sum.text);
    else
        write_line(w, "%s%s = combine<%s>(%s, %s);", loops.text, sum.text, reduction_of(step).text,
                   sum.text, product_value(w, step->operands[0]).text);
}

static phrase count_of(const product_codegen *g, int reduction) {
    const int axes = g->roles[reduction].axes;
    return phrase_of("(%s * %s)", product_extent(axes, ALONG_M), product_extent(axes, ALONG_N));
}

static void write_end_of_reduction(product_codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase count = count_of(g, index), by = reduction_of(step);
    if (is_handed_over(g, index)) {
        write_line(w, "auto *const shares%d = (%s *)(shared.tile + %zu);", index,
                   type_name(step->type), bytes_before(w->code, g->variant, index));
        write_line(w,
                   "store_shares<%s, FIRST, LAST>(v%d, shares%d + (rank * FIRST / 32 * TEAMS + "
                   "team) * %s);",
                   by.text, index, index, count.text);
    }
    if (g->roles[index].read_in & ~IN_EPILOGUE)
        write_line(w, "EACH(i, %s) v%d[i] = across<%s, FIRST, LAST>(v%d[i], shared);", count.text,
                   index, by.text, index);
}

static void write_round(product_codegen *g, int loop) {
    product_open_vectors(g);
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (step->code == DO_REDUCE && step->phase == loop)
            write_accumulation(g, i);
        else if (g->roles[i].axes & ALONG_K && g->roles[i].read_in >> loop & 1 &&
                 !is_vector_load(step))
            product_write_value(g, i);
    }
    write_line(&g->w, "}");
}

static void write_plain_rounds(product_codegen *g, int loop) {
    write_line(&g->w,
               g->variant.loops
                   ? "_Pragma(\"unroll 1\") for (index base = start; base < end; base += ROUND) {"
                   : "if (const index base = start; base < end) {");
    product_declare_loads(g, loop);
    product_write_loads(g, loop, ALL_LOADS, NULL);
    write_round(g, loop);
    write_line(&g->w, "}");
}

// The loads of the step `now` have been issued. With one round, the small operands never change.
static void write_pipelined_rounds(product_codegen *g, int loop) {
    writer *w = &g->w;
    write_line(w, "_Pragma(\"unroll 1\") do {");
    write_line(w, "const index base = start + now.offset;");
    write_round(g, loop);
    write_line(w, "now = after(now);");
    if (!g->variant.has_one_step)
        product_write_loads(g, loop, g->variant.loops ? ALL_LOADS : MATRICES, "now");
    write_line(w, "} while (%s);", g->variant.loops ? "now.offset > 0" : "false");
}

static void write_element_loop(product_codegen *g, int loop, bool is_pipelined) {
    EACH_REDUCTION(g, loop, i) {
        const char *type = type_name(step_at(g, i)->type);
        write_line(&g->w, "%s v%d[%s];", type, i, count_of(g, i).text);
        write_line(&g->w, "EACH(i, %s) v%d[i] = identity<%s, %s>();", count_of(g, i).text, i,
                   reduction_of(step_at(g, i)).text, type);
    }
    if (is_pipelined)
        write_pipelined_rounds(g, loop);
    else
        write_plain_rounds(g, loop);
    EACH_REDUCTION(g, loop, i) write_end_of_reduction(g, i);
}

// What later loops need and is the same all along a sum: either what differs from tile to tile, or
// what does not.
static void write_row_code(product_codegen *g, int phase, bool of_tile) {
    EACH_STEP(g, i) {
        const product_role *role = &g->roles[i];
        if (role->read_in & ~IN_EPILOGUE && (role->axes & ~ALONG_M) == (of_tile ? ALONG_N : 0) &&
            step_at(g, i)->code != DO_REDUCE && step_at(g, i)->phase == phase)
            product_write_value(g, i);
    }
}

static int first_loop_of_a_tile(const product_codegen *g) {
    int loops = 1 << (g->w.code->loop_count - 1);
    EACH_STEP(g, i) if (g->roles[i].axes & ALONG_N) loops |= g->roles[i].read_in;
    return __builtin_ctz(loops);
}

static int first_loop_over_a_matrix(const product_codegen *g) {
    int loops = 0;
    EACH_STEP(g, i) if (is_matrix_load(g->w.code, step_at(g, i))) loops |= g->roles[i].read_in;
    return __builtin_ctz(loops);
}

// ---- The epilogue ----

static bool is_loaded_ahead(const product_codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return step->code == DO_LOAD && !is_indexed(step) && g->roles[index].read_in & IN_EPILOGUE;
}

static void write_loads_of_epilogue(product_codegen *g) {
    g->in_epilogue = true;
    EACH_STEP(g, i) {
        if (!is_loaded_ahead(g, i)) continue;
        const instruction *step = step_at(g, i);
        write_line(&g->w, "const auto bits%d = has_result ? *(%s) : 0;", i,
                   product_address(g, step).text);
    }
    g->in_epilogue = false;
}

// The block that ends last adds up the parts, in their order.
static void write_combining(product_codegen *g) {
    writer *w = &g->w;
    write_line(w, "const i64 results = record[RECORD_OUTER_COUNT];");
    write_line(w, "index row = 0;");
    for (int axis = 0; axis < w->code->outer_rank; axis++) {
        const phrase whole = phrase_of("corner[%d]", axis);
        write_line(w, "row = row * sizes[%d] + %s;", axis,
                   axis == long_axis(w->code) ? "own_n"
                   : is_short_axis(g, axis)   ? "own_m"
                                              : whole.text);
    }
    EACH_HANDED_OVER(g, i) {
        write_line(w,
                   "auto *partials%d = global<widened<%s>>(record[RECORD_PARTIALS]) + %d * results "
                   "* parts + row;",
                   i, type_name(step_at(g, i)->type), step_at(g, i)->slot);
        write_line(w, "if (has_result) partials%d[part * results] = e%d;", i, i);
    }
    write_line(w, "if (!is_last(record[RECORD_TICKETS] + tile * sizeof(u32), parts)) return;");
    EACH_HANDED_OVER(g, i)
    write_line(w, "if (has_result) e%d = combine_own_parts<%s>(partials%d, results, parts);", i,
               reduction_of(step_at(g, i)).text, i);
}

static void write_epilogue(product_codegen *g) {
    writer *w = &g->w;
    g->in_epilogue = true;
    write_line(w, "__syncthreads();");
    EACH_HANDED_OVER(g, i) {
        const int axes = g->roles[i].axes;
        const phrase count = count_of(g, i);
        write_line(w, "%s e%d = 0;", type_name(step_at(g, i)->type), i);
        write_line(w,
                   "if (has_result) e%d = combine_shares<%s, %d>(shares%d + result_n / N * %s + "
                   "%s * %s + %s, TEAMS * %s);",
                   i, reduction_of(step_at(g, i)).text, warps_of_a_team(w->code, g->variant), i,
                   count.text, axes & ALONG_M ? "result_m" : "0", product_extent(axes, ALONG_N),
                   axes & ALONG_N ? "result_n % N" : "0", count.text);
    }
    if (!g->variant.has_one_step) write_line(w, "if (now.first_n < end_n) __syncthreads();");
    if (g->variant.splits) write_combining(g);
    write_line(w, "if (has_result) {");
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (step->code == DO_STORE)
            write_line(w, "*(%s) = as_%s::narrow(e%d);", product_address(g, step).text,
                       storage_name(step->storage), step->operands[0]);
        else if (is_loaded_ahead(g, i))
            write_line(w, "const %s e%d = as_%s::widen(bits%d);", type_name(step->type), i,
                       storage_name(step->storage), i);
        else if (step->code != DO_REDUCE && g->roles[i].read_in & IN_EPILOGUE)
            product_write_value(g, i);
    }
    write_line(w, "}");
}

static void write_first_loads(product_codegen *g, int loop) {
    product_declare_loads(g, loop);
    write_line(&g->w, "await_turn(record[RECORD_FLAGS] >> %d);", PRODUCT_GAP_SHIFT);
    product_write_loads(g, loop, SETTLED_MATRICES, "now");
    product_write_prefetches(g, loop, OTHER_MATRICES, "now");
    write_line(&g->w, "if (chunk < %d) {", PREFETCHING_BLOCKS);
    product_write_prefetches(g, loop, SMALL_OPERANDS, "now");
    write_line(&g->w, "}");
    write_line(&g->w, "await_previous_kernel();");
    product_write_loads(g, loop, SMALL_OPERANDS | OTHER_MATRICES, "now");
}

static void write_tiles(product_codegen *g, int first_loop, int pipelined_loop) {
    writer *w = &g->w;
    write_line(w, "_Pragma(\"unroll 1\") do {");
    product_write_columns(g, "now.first_n");
    write_line(w, "const index own_n = now.first_n + result_n;");
    write_line(w, "const bool has_result = result_m < M && own_m < end_m && own_n < end_n;");
    write_loads_of_epilogue(g);
    for (int loop = 0; loop < w->code->loop_count; loop++) {
        if (loop > first_loop) write_row_code(g, loop, false);
        write_row_code(g, loop, true);
        if (loop >= first_loop) write_element_loop(g, loop, loop == pipelined_loop);
    }
    write_epilogue(g);
    write_line(w, "} while (%s);", g->variant.has_one_step ? "false" : "now.first_n < end_n");
}

static void write_nest(product_codegen *g) {
    writer *w = &g->w;
    const product_variant variant = g->variant;
    const int pipelined_loop = first_loop_over_a_matrix(g), first_loop = first_loop_of_a_tile(g);
    write_line(w, "typedef %s index;", variant.is_wide ? "i64" : "i32");
    write_line(w, "constexpr int V = %d, U = %d, TEAMS = %d, M = %d, N = %d, K = %s;",
               variant.lanes, variant.unroll, variant.teams, variant.m, variant.n,
               runs_along_sums(g) ? "V" : "1");
    write_line(w, "constexpr int TILE = TEAMS * N;");
    write_strides(w, "index");
    write_pointers(g);
    write_corner(g);
    write_places(g);
    write_first_loads(g, pipelined_loop);
    for (int loop = 0; loop < first_loop; loop++) {
        write_row_code(g, loop, false);
        write_element_loop(g, loop, false);
    }
    write_row_code(g, first_loop, false);
    write_tiles(g, first_loop, pipelined_loop);
}

wick_status cuda_write_product(const writer *w, const section *part) {
    product_codegen g = {.w = *w,
                         .variant.bits = part->variant,
                         .roles = calloc(part->code->instruction_count, sizeof(product_role))};
    if (!g.roles) return FAIL_NO_MEMORY();
    g.w.name = product_value;
    product_find_roles(&g);
    write_nest(&g);
    free(g.roles);
    return WICK_OK;
}

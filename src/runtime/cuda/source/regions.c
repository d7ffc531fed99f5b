// The code of a block: its variables, its affine loads and stores, and its arithmetic.
#include "runtime/cuda/source/codegen.h"

enum { BATCH_VECTORS = 4 };

// A loop of one turn is a plain block, since every loop costs compile time.
void cuda_open_unrolled(codegen *g, char counter, int count) {
    if (count > 1)
        return write_line(&g->w, "UNROLL for (int %c = 0; %c < %d; %c++) {", counter, counter,
                          count, counter);
    write_line(&g->w, "{");
    write_line(&g->w, "constexpr int %c = 0;", counter);
}

// Or else the block's values are arrays of lanes alone, which later regions read.
static bool has_many_vectors(const codegen *g) {
    return g->loop != NO_LOOP || g->region.kind == REGION_LOOP;
}

static int vectors_in_block(const codegen *g) {
    if (g->loop != NO_LOOP) return g->roles[g->loop].rounds;
    return g->region.kind == REGION_LOOP ? g->variant.unroll : 1;
}

// A long row is loaded a few vectors at a time, or the loads alone would take every register.
static bool has_batches(const codegen *g) {
    return g->loop == NO_LOOP && !g->variant.loops && vectors_in_block(g) > BATCH_VECTORS;
}

void cuda_open_vectors(codegen *g) {
    if (!has_batches(g)) return cuda_open_unrolled(g, vector_counter(g), vectors_in_block(g));
    write_line(&g->w, "UNROLL for (int u = batch; u < batch + %d && u < U; u++) {", BATCH_VECTORS);
}

static const char *direction_of(const codegen *g, const instruction *step) {
    return cuda_layout(g, step) == LANES_CONTIGUOUS && cuda_is_reversed(g, step) ? "_reversed" : "";
}

static void write_load(codegen *g, int index, bool is_aligned) {
    const instruction *step = step_at(g, index);
    const phrase place = cuda_element(g, step);
    const lane_layout layout = cuda_layout(g, step);
    if (cuda_is_widened(g->variant, step) && is_aligned)
        write_line(&g->w, "r%d[u].load(%s);", index, place.text);
    else if (cuda_is_widened(g->variant, step))
        write_line(&g->w, "r%d[u].load_strided(%s, 1, %s * %d);", index, place.text, cuda_span(g),
                   step->members);
    else if (layout == LANES_APART)
        write_line(&g->w, "UNROLL for (int k = 0; k < V; k++) r%d[u].set(k, *(%s));", index,
                   place.text);
    else if (layout == LANES_SAME || (layout == LANES_CONTIGUOUS && is_aligned))
        write_line(&g->w, "r%d[u].load%s(%s);", index, direction_of(g, step), place.text);
    else
        write_line(&g->w, "r%d[u].load_strided(%s, %s, %s);", index, place.text,
                   cuda_lane_stride(g, step).text, cuda_span(g));
}

static bool follows_first_member(const codegen *g, const instruction *step) {
    return cuda_is_widened(g->variant, step) && step->member > 0;
}

// Whether something other than its own region declares the variable, and fills it.
static bool is_provided(const codegen *g, int index) {
    const instruction *step = step_at(g, index);
    return g->roles[index].is_fetched || is_tiled(g, step) || follows_first_member(g, step);
}

static bool is_loaded_here(const codegen *g, int index) {
    return is_loaded_first(step_at(g, index)) && !is_provided(g, index);
}

static bool is_contiguous(const codegen *g, const instruction *step) {
    return cuda_layout(g, step) == LANES_CONTIGUOUS || cuda_is_widened(g->variant, step);
}

// Writes the loads that are contiguous, or those that are not.
static void write_some_loads(codegen *g, bool contiguous, bool is_aligned) {
    cuda_open_vectors(g);
    EACH_IN_BLOCK(g, i)
    if (is_loaded_here(g, i) && is_contiguous(g, step_at(g, i)) == contiguous)
        write_load(g, i, is_aligned);
    write_line(&g->w, "}");
}

static void write_loads(codegen *g) {
    bool has[2] = {false, false}; // By whether they are contiguous.
    EACH_IN_BLOCK(g, i)
    if (is_loaded_here(g, i)) has[is_contiguous(g, step_at(g, i))] = true;
    if (has[true]) {
        write_line(&g->w, g->region.kind == REGION_LOOP ? "if (whole) {" : "if (aligned) {");
        write_some_loads(g, true, true);
        write_line(&g->w, "} else {");
        write_some_loads(g, true, false);
        write_line(&g->w, "}");
    }
    if (has[false]) write_some_loads(g, false, false);
}

static void write_widened_store(codegen *g, int first) {
    writer *w = &g->w;
    const instruction *step = step_at(g, first);
    const phrase place = cuda_element(g, step);
    write_line(w, "if (live[u]) {");
    write_line(w, "%s all[V * %d];", type_name(step->type), step->members);
    EACH_STEP(g, i)
    if (step_at(g, i)->members && step_at(g, i)->first_member == first)
        write_line(w, "UNROLL for (int k = 0; k < V; k++) all[k * %d + %d] = v%d[k];",
                   step->members, step_at(g, i)->member, i);
    write_line(w, "pack<as_%s, V * %d> out;", storage_name(step->storage), step->members);
    write_line(w, "out.fill(all);");
    write_line(w, "if (whole) out.store(%s); else", place.text);
    write_line(w, "out.store_strided(%s, 1, %s * %d);", place.text, cuda_span(g), step->members);
    write_line(w, "}");
}

static void write_store(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    if (follows_first_member(g, step)) return;
    if (cuda_is_widened(g->variant, step)) return write_widened_store(g, index);
    if (is_tiled(g, step)) return write_line(w, "w%d[u].fill(v%d);", index, index);
    const phrase place = cuda_element(g, step);
    const lane_layout layout = cuda_layout(g, step);
    const bool in_loop = g->region.kind == REGION_LOOP;
    write_line(w, in_loop ? "if (live[u] && row_is_live) {" : "if (leads) {");
    write_line(w, "%s<as_%s, %d> out;", cuda_pack_name(g, step), storage_name(step->storage),
               cuda_lanes(g, step));
    write_line(w, "out.fill(v%d);", index);
    if (is_indexed(step)) {
        cuda_write_indexed_store(g, index);
    } else if (layout == LANES_APART) {
        write_line(w, "UNROLL for (int k = 0; k < V; k++) if (k < span[u]) *(%s) = out.raw(k);",
                   place.text);
    } else if (layout == LANES_SAME) {
        write_line(w, "out.store(%s);", place.text);
    } else {
        if (layout == LANES_CONTIGUOUS)
            write_line(w, "if (%s) out.store%s(%s); else", in_loop ? "whole" : "aligned",
                       direction_of(g, step), place.text);
        write_line(w, "out.store_strided(%s, %s, %s);", place.text, cuda_lane_stride(g, step).text,
                   cuda_span(g));
    }
    write_line(w, "}");
}

static void write_accumulation(codegen *g, const instruction *step, const char *sum,
                               const char *mask, const char *value) {
    write_line(&g->w, "accumulate<%s>(%s, %s, %s);", reduction_of(step).text, sum, mask, value);
}

// These are parts of a sum that starts from 0. Adding to -0 changes nothing, and so costs nothing.
void cuda_write_identity(codegen *g, const char *name, int index) {
    const char *type = type_name(step_at(g, index)->type);
    if (step_at(g, index)->op == WICK_SUM && type_is_float(step_at(g, index)->type))
        return write_line(&g->w, "%s %s%d = -0.0;", type, name, index);
    write_line(&g->w, "%s %s%d = identity<%s, %s>();", type, name, index,
               reduction_of(step_at(g, index)).text, type);
}

static void write_step(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    if (step->code == DO_STORE) {
        write_line(w, "v%d[k] = %s;", index, cuda_value(w, cuda_stored_value(g, step)).text);
    } else if (step->code == DO_FOLD) {
        cuda_write_fold(g, index);
    } else if (step->code == DO_PARTIAL_SUM) {
        const phrase sum = phrase_of("v%d[u][k]", index);
        if (!cuda_add_product(g, sum.text, "row_is_live", index))
            write_line(w, "if (row_is_live) %s += %s;", sum.text,
                       cuda_value(w, step->operands[0]).text);
    } else if (is_reduction(step)) {
        const phrase value = cuda_value(w, step->operands[0]);
        const phrase of_lanes = phrase_of("lanes%d", index);
        const char *counts = g->variant.has_tail ? "k < span[u]" : "true";
        if (schedule_of(g) == SCHEDULE_COLUMNS)
            write_accumulation(g, step, cuda_value(w, index).text, "live[u]", value.text);
        else if (!cuda_add_product(g, of_lanes.text, counts, index))
            write_accumulation(g, step, of_lanes.text, counts, value.text);
    } else {
        const bool is_local = has_many_vectors(g) && !cuda_is_array(g, index);
        const phrase left = is_local ? phrase_of("const %s v%d", type_name(step->type), index)
                                     : cuda_value(w, index);
        if (is_indexed(step))
            cuda_write_lane_load(g, left.text, index);
        else if (cuda_branchless_division(g, index))
            write_line(w, "%s = %s(%s, %s);", left.text, cuda_branchless_division(g, index),
                       cuda_value(w, step->operands[0]).text,
                       cuda_value(w, step->operands[1]).text);
        else if (!cuda_write_placed_byte(g, left.text, index) &&
                 !cuda_write_beside_sum(g, left.text, index))
            write_computation(w, left.text, index);
    }
}

// Whether the instruction is a line of its wave's code.
static bool is_in_wave(const codegen *g, int index, int wave) {
    const instruction *step = step_at(g, index);
    return g->roles[index].wave == wave && !is_loaded_first(step) && !cuda_ends_wave(g, step) &&
           step->code != DO_INDEX;
}

#define EACH_IN_WAVE(g, wave, i) EACH_IN_BLOCK(g, i) if (is_in_wave(g, i, wave))

// Stores and reductions are all in a block's last wave.
static void write_wave(codegen *g, int wave) {
    writer *w = &g->w;
    const int lanes = g->region.kind == REGION_LOOP  ? g->variant.lanes
                      : g->region.kind == REGION_ROW ? row_lanes(g)
                                                     : 1;
    bool has[2] = {false, false}; // By whether they run once for a vector.
    EACH_IN_WAVE(g, wave, i) has[cuda_runs_once(g, step_at(g, i))] = true;
    if (!has[false] && !has[true]) return;
    cuda_open_vectors(g);
    EACH_IN_WAVE(g, wave, i) if (cuda_runs_once(g, step_at(g, i))) write_step(g, i);
    EACH_IN_WAVE(g, wave, i)
    if (step_at(g, i)->code == DO_STORE)
        write_line(w, "%s v%d[%d];", type_name(step_at(g, i)->type), i, lanes);
    const bool along = schedule_of(g) == SCHEDULE_ROWS;
    EACH_IN_WAVE(g, wave, i)
    if (along && is_reduction(step_at(g, i))) cuda_write_identity(g, "lanes", i);
    if (has[false]) {
        cuda_open_unrolled(g, 'k', lanes);
        EACH_IN_WAVE(g, wave, i) if (!cuda_runs_once(g, step_at(g, i))) write_step(g, i);
        write_line(w, "}");
    }
    EACH_IN_WAVE(g, wave, i)
    if (along && is_reduction(step_at(g, i)))
        write_accumulation(g, step_at(g, i), phrase_of("round%d", i).text, "live[u]",
                           phrase_of("lanes%d", i).text);
    EACH_IN_WAVE(g, wave, i) if (step_at(g, i)->code == DO_STORE) write_store(g, i);
    write_line(w, "}");
}

static void end_wave(codegen *g, int wave) {
    cuda_write_indexed_loads(g, wave);
    EACH_IN_BLOCK(g, i) {
        if (g->roles[i].wave != wave) continue;
        if (step_at(g, i)->code == DO_LOOP) cuda_write_fold_loop(g, i);
        if (step_at(g, i)->code == DO_END_LOOP && g->roles[i].rounds) cuda_write_team_rounds(g, i);
        if (step_at(g, i)->code == DO_SCAN) cuda_write_scan(g, i);
    }
}

static void declare(codegen *g, int index) {
    const instruction *step = step_at(g, index);
    const char *type = type_name(step->type);
    if (cuda_is_widened(g->variant, step))
        write_line(&g->w, "pack<as_%s, V * %d> r%d[U];", storage_name(step->storage), step->members,
                   index);
    else if (is_packed(g, step))
        write_line(&g->w, "%s<as_%s, %s> r%d[%d];", cuda_pack_name(g, step),
                   storage_name(step->storage), cuda_layout(g, step) == LANES_SAME ? "1" : "V",
                   index, vectors_in_block(g));
    else if (!has_many_vectors(g))
        write_line(&g->w, "%s v%d[%d];", type, index, cuda_lanes(g, step));
    else if (cuda_is_array(g, index))
        write_line(&g->w, "%s v%d[%d][%d];", type, index, vectors_in_block(g), cuda_lanes(g, step));
}

static void declare_values(codegen *g) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        const bool is_value =
            step->code == DO_LOAD || (!is_addressed(step) && !is_reduction(step) &&
                                      step->code != DO_LOOP && step->code != DO_END_LOOP);
        if (is_value && !is_provided(g, i) &&
            cuda_is_in_block(g, step->code == DO_FOLD ? step->operands[0] : i))
            declare(g, i);
    }
}

// A division takes a branch, which no later load can pass. So where a loss's backward pass divides
// its gradient by a count, each thread would wait for memory twice, one time after the other.
bool cuda_defers_task_code(const codegen *g) {
    if (schedule_of(g) != SCHEDULE_POINTWISE || g->w.code->rank == 1 || g->variant.tiled ||
        g->has_waves || g->variant.unroll > BATCH_VECTORS)
        return false;
    EACH_INSTRUCTION(g->w.code, step)
    if (step->level == LEVEL_TASK && is_primitive(step, PRIM_div)) return true;
    return false;
}

static void write_deferred_task_code(codegen *g) {
    const region own = g->region;
    cuda_write_region(g, (region){REGION_TASK, 0});
    g->region = own;
}

void cuda_write_block(codegen *g) {
    const int last = cuda_order_waves(g);
    declare_values(g);
    if (has_batches(g))
        write_line(&g->w, "UNROLL for (int batch = 0; batch < U; batch += %d) {", BATCH_VECTORS);
    write_loads(g);
    if (!g->has_task_code) write_deferred_task_code(g);
    for (int wave = 0; wave <= last; wave++) {
        write_wave(g, wave);
        end_wave(g, wave);
    }
    if (has_batches(g)) write_line(&g->w, "}");
}

void cuda_write_region(codegen *g, region which) {
    g->region = which;
    g->loop = NO_LOOP;
    g->has_task_code |= which.kind == REGION_TASK;
    cuda_write_block(g);
}

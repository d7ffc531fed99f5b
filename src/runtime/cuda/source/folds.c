// A fold's loop. It takes several rounds at once, numbered `t`, so that their loads are in flight
// together, and then folds them in order. Where each lane has bounds of its own, the lanes go round
// side by side until the longest is done.
#include "runtime/cuda/source/codegen.h"

#include "support/base/numbers.h"

enum {
    MOST_ROUNDS = 4,
    MOST_PLAIN_ROUNDS = 8,
    MOST_LOADED_WORDS = 32,   // Registers that the loads in flight may take.
    MOST_WRITTEN_STEPS = 512, // Unrolling more would cost compile time, and hide no more latency.
};

int cuda_rounds_at_once(const codegen *g, int loop, int block, int most) {
    int64_t words = 0, steps = 0;
    for (int i = loop + 1; i < step_at(g, loop)->slot; i++) {
        const instruction *step = step_at(g, i);
        if (step->code == DO_LOOP) return 1;
        if (g->roles[i].loop != block) continue;
        steps += cuda_lanes(g, step);
        if (step->code == DO_LOAD)
            words += divide_up((int64_t)cuda_lanes(g, step) * dtypes[step->storage].size, 4);
    }
    int rounds = words > 0 ? most : 1;
    while (rounds > 1 &&
           (rounds * words > MOST_LOADED_WORDS || rounds * steps > MOST_WRITTEN_STEPS))
        rounds /= 2;
    return rounds;
}

static bool has_teams(const codegen *g, int loop) {
    return g->variant.team_rounds && cuda_suits_teams(g->w.code, loop);
}

// A loop that only adds up stored rows, as those over a long segment's blocks do. Few threads run
// it at all, but the kernel lasts until they have.
static bool is_plain(const codegen *g, int loop) {
    int loads = 0;
    for (int i = loop + 1; i < step_at(g, loop)->slot; i++) loads += step_at(g, i)->code == DO_LOAD;
    return loads == 1 && g->roles[loop].loop == NO_LOOP && step_at(g, loop)->is_uniform;
}

// Beside a team's loop, a plain one takes no more registers than that does.
static int most_rounds(const codegen *g, int loop) {
    if (!is_plain(g, loop)) return MOST_ROUNDS;
    return g->variant.team_rounds ? g->variant.team_rounds : MOST_PLAIN_ROUNDS;
}

void cuda_plan_loop(codegen *g, int loop) {
    if (has_teams(g, loop))
        cuda_form_team(g, loop);
    else
        g->roles[loop].rounds = cuda_rounds_at_once(g, loop, loop, most_rounds(g, loop));
}

// Whether the loop has not yet ended for lane k, in the round that is `ahead` of the present one.
static phrase is_running(const codegen *g, int loop, const char *ahead) {
    const int block = has_teams(g, loop) ? step_at(g, loop)->slot : loop;
    return phrase_of("done%d + %s < count%d[%s]", block, ahead, loop,
                     cuda_lanes(g, step_at(g, loop)) > 1 ? "k" : "0");
}

// What lies past the end of the loop nest, or of an outer loop, goes round no times, since its
// bounds mean nothing and might be far apart.
static phrase is_wanted(const codegen *g, int loop) {
    const bool has_lanes = cuda_lanes(g, step_at(g, loop)) > 1;
    const int outer = g->roles[loop].loop;
    if (outer != NO_LOOP) return has_lanes ? is_running(g, outer, "0") : phrase_of("true");
    if (g->region.kind == REGION_TASK) return phrase_of("true");
    if (g->region.kind == REGION_ROW) return phrase_of("row_is_live");
    return phrase_of("row_is_live && live[u] && k < %s", cuda_span(g));
}

static void write_identities(codegen *g, int loop) {
    for (int i = loop + 1; i < step_at(g, loop)->slot; i++) {
        const instruction *step = step_at(g, i);
        if (step->code != DO_FOLD || step->operands[0] != loop) continue;
        write_line(&g->w, "UNROLL for (int k = 0; k < %d; k++) %s = identity<%s, %s>();",
                   cuda_lanes(g, step), cuda_value(&g->w, i).text, reduction_of(step).text,
                   type_name(step->type));
    }
}

static void write_bounds(codegen *g, int loop) {
    writer *w = &g->w;
    const instruction *step = step_at(g, loop);
    const char *type = type_name(step->type);
    const int lanes = cuda_lanes(g, step);
    write_line(w, "%s first%d[%d], count%d[%d], most%d = 0;", type, loop, lanes, loop, lanes, loop);
    cuda_open_unrolled(g, 'k', lanes);
    write_line(w, "const %s from = %s, to = %s;", type, cuda_value(w, step->operands[0]).text,
               cuda_value(w, step->operands[1]).text);
    write_line(w, "first%d[k] = from;", loop);
    write_line(w, "count%d[k] = %s && from < to ? wrap(to) - wrap(from) : 0;", loop,
               is_wanted(g, loop).text);
    write_line(w, "most%d = larger(most%d, count%d[k]);", loop, loop, loop);
    write_line(w, "}");
}

// A spare round repeats the first, whose loads the cache then serves.
static void open_loop(codegen *g, int loop) {
    const instruction *step = step_at(g, loop);
    const int lanes = cuda_lanes(g, step), rounds = g->roles[loop].rounds;
    write_line(&g->w, "_Pragma(\"unroll 1\") for (%s done%d = 0; done%d < most%d; done%d += %d) {",
               type_name(step->type), loop, loop, loop, loop, rounds);
    write_line(&g->w, "%s v%d[%d][%d];", type_name(step->type), loop, rounds, lanes);
    cuda_open_unrolled(g, 't', rounds);
    write_line(
        &g->w,
        "UNROLL for (int k = 0; k < %d; k++) v%d[t][k] = wrap(first%d[k]) + done%d + (%s ? t "
        ": 0);",
        lanes, loop, loop, loop, is_running(g, loop, "t").text);
    write_line(&g->w, "}");
}

void cuda_write_fold_loop(codegen *g, int loop) {
    writer *w = &g->w;
    cuda_open_vectors(g);
    write_identities(g, loop);
    write_bounds(g, loop);
    if (has_teams(g, loop))
        cuda_open_team_loop(g, loop);
    else
        open_loop(g, loop);
    g->loop = loop;
    cuda_write_block(g);
    g->loop = g->roles[loop].loop;
    write_line(w, "}");
    write_line(w, "}");
}

void cuda_write_fold(codegen *g, int index) {
    writer *w = &g->w;
    const instruction *step = step_at(g, index);
    const phrase result = cuda_value(w, index);
    write_line(w, "if (%s) %s = combine<%s>(%s, %s);", is_running(g, step->operands[0], "t").text,
               result.text, reduction_of(step).text, result.text,
               cuda_value(w, step->operands[1]).text);
}

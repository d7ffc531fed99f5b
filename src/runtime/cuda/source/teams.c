// A fold's loop that a team runs together. A team is the neighbouring threads of a warp that share
// a row, and so would all load the same indices and do the same arithmetic on them.
//
// Each member does that for a different round. Then they all take those rounds in order, a few at a
// time, with the results shuffled from the member that has them. So a round waits for one load, and
// not for a chain of them.
//
// The uniform part of the body is a block of one vector. The rest is a block within that, which is
// known by the loop's DO_END_LOOP.
#include "runtime/cuda/source/codegen.h"

void cuda_form_team(codegen *g, int loop) {
    const int end = step_at(g, loop)->slot;
    for (int i = loop + 1; i < end; i++)
        if (!step_at(g, i)->is_uniform || step_at(g, i)->code == DO_FOLD) g->roles[i].loop = end;
    g->roles[loop].rounds = 1;
    g->roles[end].rounds = cuda_rounds_at_once(g, loop, end, g->variant.team_rounds);
}

// Whether the rounds read a value that the members work out.
static bool is_shared(const codegen *g, int end, int index) {
    const int loop = step_at(g, end)->operands[0];
    if (index != loop && g->roles[index].loop != loop) return false;
    for (int i = index + 1; i < end; i++) {
        const instruction *reader = step_at(g, i);
        // A fold's first operand only names its loop.
        for (int j = reader->code == DO_FOLD; j < reader->operand_count; j++)
            if (g->roles[i].loop == end && reader->operands[j] == index) return true;
    }
    return false;
}

// All of a warp's teams go on until the last is done, since a shuffle takes every thread.
void cuda_open_team_loop(codegen *g, int loop) {
    writer *w = &g->w;
    const char *type = type_name(step_at(g, loop)->type);
    write_line(w, "const i32 team = record[RECORD_FLAGS] >> %d, member = threadIdx.x & team - 1;",
               CUDA_TEAM_SHIFT);
    write_line(w,
               "_Pragma(\"unroll 1\") for (%s done%d = 0; __any_sync(~0U, done%d < most%d); "
               "done%d += team) {",
               type, loop, loop, loop, loop);
    // A spare round repeats the last, whose loads the cache then serves.
    write_line(
        w,
        "const %s v%d[1][1] = {(%s)(wrap(first%d[0]) + smaller<%s>(done%d + member, most%d - 1))};",
        type, loop, type, loop, type, loop, loop);
}

void cuda_write_team_rounds(codegen *g, int end) {
    writer *w = &g->w;
    const int loop = g->loop, rounds = g->roles[end].rounds;
    write_line(w,
               "_Pragma(\"unroll 1\") for (i32 turn = 0; turn < team && __any_sync(~0U, done%d + "
               "turn < most%d); turn += %d) {",
               loop, loop, rounds);
    write_line(w, "const auto done%d = done%d + turn;", end, loop);
    for (int i = loop; i < end; i++) {
        if (!is_shared(g, end, i)) continue;
        write_line(w, "%s x%d[%d];", type_name(step_at(g, i)->type), i, rounds);
        write_line(
            w, "UNROLL for (int t = 0; t < %d; t++) x%d[t] = __shfl_sync(~0U, %s, turn + t, team);",
            rounds, i, cuda_value(w, i).text);
    }
    g->loop = end;
    cuda_write_block(g);
    g->loop = loop;
    write_line(w, "}");
}

// Scans, which scans.cuh does. A carry holds what the thread's row or columns have come to so far.
#include "runtime/cuda/source/codegen.h"

static phrase joining_of(const instruction *step) {
    return step->op == SCAN_LOG_ADD_EXP ? phrase_of("LOG_ADD_EXP") : reduction_of(step);
}

void cuda_write_carries(codegen *g, int phase) {
    EACH_STEP(g, i) {
        const instruction *step = step_at(g, i);
        if (step->code == DO_SCAN && g->places[i].runs_in >> phase & 1)
            write_line(&g->w, "carry<%s, %s, %d> carry%d_%d;", joining_of(step).text,
                       type_name(step->type), row_lanes(g), i, phase);
    }
}

void cuda_write_scan(codegen *g, int index) {
    writer *w = &g->w;
    const bool along = schedule_of(g) == SCHEDULE_ROWS;
    cuda_open_vectors(g);
    write_line(w, "UNROLL for (int k = 0; k < V; k++) v%d[u][k] = %s;", index,
               cuda_value(w, step_at(g, index)->operands[0]).text);
    if (along)
        write_line(w, "scan_along<FIRST, LAST>(v%d[u], carry%d_%d, shared);", index, index,
                   g->region.phase);
    write_line(w, "}");
    if (!along)
        write_line(w, "scan_down<FIRST>(v%d, carry%d_%d, shared);", index, index, g->region.phase);
}

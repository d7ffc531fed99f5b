#include "tools/measure/lane.h"

#include "tools/measure/timing.h"

wick_status lane_fill(lane *own, const subject *on) {
    TRY(inputs_create(&own->inputs, on->graph, on->device, on->defaults));
    return inputs_fill(&own->inputs, on->graph, on->choice);
}

wick_status lane_run_fused(lane *own, const subject *on) {
    const size_t inputs = on->graph->input_count, results = on->graph->result_count;
    TRY(wick_synchronize(on->device, NULL));
    const uint64_t before = wick_stats().launches;
    const double start = now_microseconds();
    TRY(wick_evaluate(on->function, own->inputs.args, inputs, NULL, &own->results));
    TRY(wick_synchronize(on->device, NULL));
    own->milliseconds = (now_microseconds() - start) / 1e3;
    own->launches = wick_stats().launches - before;
    for (size_t i = 0; i < results; i++)
        own->inputs.args[inputs + i] = wick_results_target(own->results, i);
    return wick_bind(on->function, own->inputs.args, inputs + results, &own->binding);
}

wick_status lane_run_unfused(lane *own, const subject *on) {
    TRY(wick_synchronize(on->device, NULL));
    const uint64_t before = wick_stats().launches;
    TRY(unfused_create(on->graph, on->device, own->inputs.args, &own->steps));
    TRY(wick_synchronize(on->device, NULL));
    own->launches = wick_stats().launches - before;
    return WICK_OK;
}

void lane_release(lane *own) {
    unfused_destroy(own->steps);
    wick_binding_destroy(own->binding);
    wick_results_destroy(own->results);
    inputs_release(&own->inputs);
    *own = (lane){0};
}

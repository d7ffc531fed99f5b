// Runs a formula from C.
#include <stdio.h>
#include <string.h>
#include <wick/wick.h>

int main(void) {
    const char *formula = "y = x / x.amax() * scale";
    float x[] = {1, 2, 3, 4}, y[4];
    int64_t shape[] = {4};
    const DLTensor in = {x, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
    const DLTensor out = {y, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, shape, NULL, 0};
    const wick_arg args[] = {wick_tensor(&in), wick_float(1), wick_tensor(&out)};

    wick_device *device = NULL;
    wick_graph *graph = NULL;
    wick_function *function = NULL;
    const bool failed =
        wick_device_open("cpu", &device) || wick_graph_parse(formula, strlen(formula), &graph) ||
        wick_compile(graph, device, NULL, &function) || wick_call(function, args, 3, NULL);
    if (failed)
        fprintf(stderr, "%s\n", wick_error_message());
    else
        printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);

    wick_function_destroy(function);
    wick_graph_destroy(graph);
    wick_device_close(device);
    return failed;
}

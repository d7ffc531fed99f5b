// Graphs that are built and edited node by node, the linker, and host functions that do not block.
#include "checks.cuh"
#include "kernels.cuh"

#include <atomic>
#include <thread>

struct adding {
    int *total, amount;
    void *parameters[2] = {&total, &amount};
    cudaKernelNodeParams node = {(void *)add, 1, 1, 0, parameters, nullptr};
};

static cudaGraph_t new_graph() {
    cudaGraph_t graph;
    OK(cudaGraphCreate(&graph, 0));
    return graph;
}

static cudaGraph_t graph_that_adds(int *total, int amount) {
    cudaGraph_t graph = new_graph();
    cudaGraphNode_t node;
    adding work{total, amount};
    OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &work.node));
    return graph;
}

static cudaGraphExec_t instantiated(cudaGraph_t graph) {
    cudaGraphExec_t executable;
    OK(cudaGraphInstantiate(&executable, graph, 0));
    return executable;
}

static int after(cudaGraphExec_t executable, const int *result) {
    OK(cudaGraphLaunch(executable, 0));
    return fetch(result);
}

CHECK(a_graph_is_built_and_edited_node_by_node) {
    int *numbers = on_device<int>(3);
    cudaGraph_t graph = new_graph();
    cudaGraphNode_t fill, sum, empty, copy;
    cudaMemsetParams seven = {numbers, 0, 7, 4, 1, 1}, nine = {numbers, 0, 9, 4, 1, 1};
    adding ten{numbers, 10}, twenty{numbers, 20};
    OK(cudaGraphAddMemsetNode(&fill, graph, nullptr, 0, &seven));
    OK(cudaGraphAddKernelNode(&sum, graph, &fill, 1, &ten.node));
    OK(cudaGraphAddEmptyNode(&empty, graph, &sum, 1));
    OK(cudaGraphAddMemcpyNode1D(&copy, graph, &empty, 1, numbers + 1, numbers, 4,
                                cudaMemcpyDefault));
    ten.amount = 0; // The node has its own copy.
    cudaGraphExec_t first = instantiated(graph), second = instantiated(graph);
    GIVES(after(first, numbers + 1), 17);
    OK(cudaGraphExecMemsetNodeSetParams(first, fill, &nine));
    OK(cudaGraphExecKernelNodeSetParams(first, sum, &twenty.node));
    OK(cudaGraphExecMemcpyNodeSetParams1D(first, copy, numbers + 2, numbers, 4, cudaMemcpyDefault));
    GIVES(after(first, numbers + 2), 29);
    GIVES(after(second, numbers), 17);

    cudaGraphNode_t found[6];
    cudaGraphNodeType type;
    size_t count = 6;
    OK(cudaGraphGetNodes(graph, found, &count));
    REQUIRE(count == 4 && !found[4]);
    OK(cudaGraphGetRootNodes(graph, found, &count));
    REQUIRE(count == 1 && found[0] == fill);
    OK(cudaGraphNodeGetDependencies(copy, found, nullptr, &count));
    REQUIRE(count == 1 && found[0] == empty);
    OK(cudaGraphNodeGetType(sum, &type));
    GIVES(type, cudaGraphNodeTypeKernel);
    OK(cudaGraphDestroy(graph));
    GIVES(after(second, numbers), 17);
}

CHECK(an_executable_is_updated_from_another_graph) {
    int *total = on_device<int>();
    cudaGraphExec_t executable = instantiated(graph_that_adds(total, 1));
    cudaGraphExecUpdateResultInfo result;
    OK(cudaGraphExecUpdate(executable, graph_that_adds(total, 5), &result));
    GIVES(after(executable, total), 5);
    GIVES(cudaGraphExecUpdate(executable, new_graph(), &result), cudaErrorGraphExecUpdateFailure);
    REQUIRE(result.result != cudaGraphExecUpdateSuccess);
    GIVES(after(executable, total), 10);
}

CHECK(a_captured_graph_is_the_child_of_another) {
    int *total = on_device<int>();
    cudaStream_t stream = new_stream();
    cudaGraph_t parent = new_graph(), child = new_graph(), ended, inner;
    cudaGraphNode_t node;
    load(add);
    OK(cudaStreamBeginCaptureToGraph(stream, child, nullptr, nullptr, 0,
                                     cudaStreamCaptureModeThreadLocal));
    add<<<1, 1, 0, stream>>>(total, 3);
    OK(cudaStreamEndCapture(stream, &ended));
    REQUIRE(ended == child);
    OK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, child));
    OK(cudaGraphDestroy(child));
    cudaGraphExec_t executable = instantiated(parent);
    GIVES(after(executable, total), 3);
    OK(cudaGraphExecChildGraphNodeSetParams(executable, node, graph_that_adds(total, 40)));
    GIVES(after(executable, total), 43);
    size_t count;
    OK(cudaGraphChildGraphNodeGetGraph(node, &inner));
    OK(cudaGraphGetNodes(inner, nullptr, &count));
    GIVES(count, 1);
}

CHECK(a_conditional_node_has_a_body) {
    int *total = on_device<int>();
    cudaGraph_t graph = new_graph();
    CUcontext context;
    OK(DRIVER(cuCtxGetCurrent)(&context));
    for (unsigned truth : {0, 1}) {
        CUgraphNodeParams branch = {CU_GRAPH_NODE_TYPE_CONDITIONAL};
        branch.conditional = {0, CU_GRAPH_COND_TYPE_IF, 1, nullptr, context};
        OK(DRIVER(cuGraphConditionalHandleCreate)(&branch.conditional.handle, graph, context, truth,
                                                  CU_GRAPH_COND_ASSIGN_DEFAULT));
        CUgraphNode node;
        OK(DRIVER(cuGraphAddNode)(&node, graph, nullptr, nullptr, 0, &branch));
        adding work{total, truth ? 2 : 100};
        OK(cudaGraphAddKernelNode(&node, branch.conditional.phGraph_out[0], nullptr, 0,
                                  &work.node));
    }
    cudaGraphExec_t executable = instantiated(graph);
    GIVES(after(executable, total), 2);
    OK(cudaGraphExecDestroy(executable));
    OK(cudaGraphDestroy(graph));
}

static CUresult link(const char *code, char (&errors)[512], CUmodule *out) {
    CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
                              CU_JIT_OPTIMIZATION_LEVEL};
    void *values[] = {errors, (void *)sizeof errors, (void *)3}, *image;
    CUlinkState state;
    size_t size;
    OK(DRIVER(cuLinkCreate)(3, options, values, &state));
    CUresult status = DRIVER(cuLinkAddData)(state, CU_JIT_INPUT_PTX, (void *)code, strlen(code) + 1,
                                            "ours", 0, nullptr, nullptr);
    if (!status) status = DRIVER(cuLinkComplete)(state, &image, &size);
    if (!status) OK(DRIVER(cuModuleLoadData)(out, image));
    OK(DRIVER(cuLinkDestroy)(state));
    return status;
}

CHECK(the_driver_links_and_tells_why_not) {
    char errors[512] = "";
    CUmodule module;
    CUfunction function;
    OK(cudaFree(nullptr));
    OK(link(".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry idle()\n{\nret;\n}\n",
            errors, &module));
    OK(DRIVER(cuModuleGetFunction)(&function, module, "idle"));
    REQUIRE(link(".target sm_75\n.visible .entry idle()\n{\nret;\n}\n", errors, &module) !=
            CUDA_SUCCESS);
    REQUIRE(*errors);
}

// ---- Host functions ----

static std::atomic<int> stage;

// NVIDIA's driver may hold other streams up too, so this is no check of a real GPU.
ACTION(hold_up_one_stream_with_a_host_function) {
    int *total = on_device<int>(), *seen = pinned<int>();
    cudaStream_t held = new_stream(), other = new_stream();
    cudaEvent_t event = new_event();
    load(add);
    const auto await_stage_1 = [](void *number) {
        while (stage == 0) std::this_thread::yield();
        *(int *)number = 5;
        stage = 2;
    };
    OK(cudaLaunchHostFunc(held, await_stage_1, seen));
    add<<<1, 1, 0, other>>>(total, 1);
    OK(cudaEventRecord(event, other));
    OK(cudaStreamWaitEvent(held, event));
    OK(cudaLaunchHostFunc(
        held, [](void *number) { *(int *)number += stage; }, seen));
    OK(cudaStreamSynchronize(other));
    GIVES(cudaStreamQuery(held), cudaErrorNotReady);
    stage = 1;
    OK(cudaMemcpyAsync(total, seen, sizeof(int), cudaMemcpyHostToDevice, held));
    OK(cudaStreamSynchronize(held));
    GIVES(fetch(total), 7);
}

CHECK(the_device_and_the_legacy_stream_wait_for_a_host_function) {
    int *total = on_device<int>(), *seen = pinned<int>();
    const auto count_slowly = [](void *number) {
        std::this_thread::sleep_for(std::chrono::milliseconds(20));
        ++*(int *)number;
    };
    OK(cudaLaunchHostFunc(new_stream(), count_slowly, seen));
    OK(cudaDeviceSynchronize());
    GIVES(*seen, 1);
    OK(cudaLaunchHostFunc(new_stream(cudaStreamDefault), count_slowly, seen));
    fetch(total);
    GIVES(*seen, 2);
}

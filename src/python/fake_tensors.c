// Arguments with no data, so that torch.compile's back end can plan a call and compile its kernels
// before any tensor exists. Each has the layout that the graph declares, at a made-up address.
#include "python/call.h"

#include "support/base/numbers.h"

enum { ALIGNMENT = 256 }; // Of the made-up addresses, as of a GPU's real allocations.

// Each tensor gets a range of addresses of its own, or the call would be refused for an overlap.
static wick_arg given_address(call *c, DLTensor tensor, uintptr_t *next_address) {
    static const double zero[2]; // A GPU's call does read a CPU tensor with no dimensions.
    const bool is_read = tensor.device.device_type != c->device.device_type;
    tensor.data = is_read ? (void *)zero : (void *)*next_address;
    extent touched;
    arena_check(&c->memory, tensor_measure(&tensor, &touched));
    *next_address += round_up(touched.high + 1, ALIGNMENT);
    return wick_tensor(arena_copy(&c->memory, &tensor, 1, sizeof tensor));
}

static DLTensor declared_input(call *c, size_t index, DLDevice device) {
    const declared_type *declared = &c->graph->inputs[index].declared;
    if (declared->dtype == DTYPE_UNKNOWN || (declared->rank != 0 && !declared->has_strides))
        call_refuse(c, InvalidArgument, index, 0, "has no declared layout");
    return (DLTensor){.device = device,
                      .ndim = declared->rank,
                      .dtype = dtype_to_dlpack(declared->dtype),
                      .shape = (int64_t *)declared->sizes,
                      .strides = (int64_t *)declared->strides};
}

// The tuple starts with a GPU's number, or with -1 for the CPU.
static DLDevice device_of(call *c, PyObject *tuple) {
    const int gpu = (int)PyLong_AsLong(PyTuple_GetItem(tuple, 0));
    call_require(c, !PyErr_Occurred());
    return gpu < 0 ? (DLDevice){kDLCPU, 0} : (DLDevice){kDLCUDA, gpu};
}

uintptr_t fake_inputs(call *c, PyObject *inputs, PyObject *place) {
    const size_t count = c->graph->input_count;
    if ((size_t)PyTuple_Size(inputs) != count)
        arena_raise(&c->memory, WICK_INVALID, "the graph has %zu inputs", count);
    c->device = device_of(c, place);
    c->args = ARENA_NEW(&c->memory, wick_arg, argument_count(c->graph));
    uintptr_t next_address = ALIGNMENT;
    for (size_t index = 0; index < count; index++) {
        PyObject *input = PyTuple_GetItem(inputs, (Py_ssize_t)index);
        c->args[index] = wick_int(0);
        if (PyTuple_Check(input))
            c->args[index] =
                given_address(c, declared_input(c, index, device_of(c, input)), &next_address);
        else if (!read_number(input, &c->args[index].scalar))
            call_refuse(c, CannotFuse, index, 0, "is no number of 64 bits");
    }
    return next_address;
}

void fake_results(call *c, const wick_layout *layouts, uintptr_t next_address) {
    for (size_t result = 0; result < c->graph->result_count; result++) {
        if (layouts[result].view_of >= 0) continue;
        wick_layout *layout = arena_copy(&c->memory, &layouts[result], 1, sizeof *layout);
        const DLTensor tensor = {
            NULL, c->device, layout->ndim, layout->dtype, layout->shape, layout->strides, 0};
        c->args[c->graph->input_count + result] = given_address(c, tensor, &next_address);
    }
}

signature fake_signature(call *c, size_t count) {
    argument_table *table = ARENA_NEW(&c->memory, argument_table, 1);
    *table = (argument_table){.graph = c->graph, .device = c->device};
    arguments_read(table, &c->memory, c->args, count, NULL);
    return callee_signature(&(callee){.graph = (wick_graph *)c->graph}, table, 0);
}

plan_cost cost_of(const plan *made) {
    plan_cost cost = {.tasks = (int64_t)made->task_count, .temporary_bytes = made->temporary_bytes};
    for (size_t i = 0; i < made->task_count; i++) {
        cost.stages += i == 0 || made->tasks[i].stage != made->tasks[i - 1].stage;
        cost.bytes += made->tasks[i].bytes;
    }
    return cost;
}

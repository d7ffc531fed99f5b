// Arguments with no data, so that torch.compile's back end can plan a call and compile its kernels
// before any tensor exists. Each has the layout that the graph declares, at a made-up address.
#include "python/call.h"

#include "support/base/numbers.h"

enum { ALIGNMENT = 256 }; // Of the made-up addresses, as of a GPU's real allocations.

// Each tensor gets a range of addresses of its own, or the call would be refused for an overlap.
static uintptr_t bytes_spanned(call *c, const DLTensor *tensor) {
    extent span;
    arena_check(&c->memory, tensor_measure(tensor, &span));
    return round_up(span.high + 1, ALIGNMENT);
}

static DLTensor *fake_input(call *c, size_t index, DLDevice device, uintptr_t *next_address) {
    static const double zero[2]; // A GPU's call does read a CPU tensor with no dimensions.
    const declared_type *declared = &c->graph->inputs[index].declared;
    if (declared->dtype == DTYPE_UNKNOWN || (declared->rank != 0 && !declared->has_strides))
        call_refuse(c, InvalidArgument, index, 0, "has no declared layout");
    const bool is_read = device.device_type != c->device.device_type;
    DLTensor *tensor = ARENA_NEW(&c->memory, DLTensor, 1);
    *tensor = (DLTensor){.data = is_read ? (void *)zero : (void *)*next_address,
                         .device = device,
                         .ndim = declared->rank,
                         .dtype = dtype_to_dlpack(declared->dtype),
                         .shape = (int64_t *)declared->sizes,
                         .strides = (int64_t *)declared->strides};
    *next_address += bytes_spanned(c, tensor);
    return tensor;
}

// The tuple starts with a GPU's number, or with -1 for the CPU.
static DLDevice device_of(call *c, PyObject *tuple) {
    const int gpu = (int)PyLong_AsLong(PyTuple_GetItem(tuple, 0));
    call_check(c, PyErr_Occurred() ? -1 : 0);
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
            c->args[index] = wick_tensor(fake_input(c, index, device_of(c, input), &next_address));
        else if (!read_number(input, &c->args[index].scalar))
            call_refuse(c, CannotFuse, index, 0, "is no number of 64 bits");
    }
    return next_address;
}

void fake_results(call *c, const binding *outline, uintptr_t next_address) {
    for (size_t result = 0; result < c->graph->result_count; result++) {
        if (outline_is_view(outline, result)) continue;
        wick_layout *layout = ARENA_NEW(&c->memory, wick_layout, 1);
        *layout = outline_copy(outline, result, 0);
        DLTensor *tensor = ARENA_NEW(&c->memory, DLTensor, 1);
        *tensor =
            (DLTensor){(void *)next_address, c->device, layout->ndim, layout->dtype, layout->shape,
                       layout->strides,      0};
        c->args[c->graph->input_count + result] = wick_tensor(tensor);
        next_address += bytes_spanned(c, tensor);
    }
}

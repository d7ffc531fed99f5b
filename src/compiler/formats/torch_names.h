// What PyTorch's Python names mean in a graph: modules, constants, functions and tensor members.
// A module is given by its full name, or as "" for a name that stands alone.
#pragma once

#include "compiler/formats/emitter.h"

// The module that `module.name` is, or NULL.
const char *torch_module(const char *module, const char *name);
// A number, None, a dtype or a memory format. WICK_NO_VALUE if it is none of those.
wick_value torch_constant(emitter *out, const char *module, const char *name);

wick_value torch_function(emitter *out, const char *module, const char *name,
                          operand_list *operands);
// The tensor is the first operand.
wick_value torch_method(emitter *out, const char *name, operand_list *operands);
wick_value torch_attribute(emitter *out, wick_value tensor, const char *name);

// In numpy_names.c: the operator for `np.name(operands)`. It makes the operands that operator's.
const char *numpy_function(emitter *out, const char *name, operand_list *operands);

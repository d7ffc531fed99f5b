// NumPy's functions, as operators. Only those that mean the same as one of PyTorch's are known.
#pragma once

#include "compiler/formats/emitter.h"

// Gives the operator for `np.name(operands)`, and makes the operands that operator's.
const char *numpy_function(emitter *out, const char *name, operand_list *operands);

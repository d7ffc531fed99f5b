// PyTorch's allocator, as the source of a call's temporaries.
#pragma once

#include "python/extension.h"

// Its functions take the interpreter's lock themselves. A loan that fails sets an exception.
const lender *torch_lender(DLDevice device);

// If the exception that is set is a GPU's lack of memory, makes it the one that programs catch.
void torch_name_lack_of_memory(DLDevice device);

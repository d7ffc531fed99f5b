// What cuDNN is sure to accept of tensors and convolutions.
//
// Each new shape begins with some thirty calls on these descriptors, which hold numbers that no
// answer could foresee. cuDNN only checks that those make sense. So the guest checks them too, more
// strictly, and waits for cuDNN's word only about what it cannot vouch for. A test holds these
// rules to the real library.
#pragma once

#include "forward/descriptors.h"

// What has been set in a descriptor. It is one block of the heap.
typedef struct outline outline;

// NULL for any other type of descriptor, or if memory ran out. The functions below then give false.
outline *outline_create(int type);
// Notes the setting, and gives whether it is sure to succeed. `part` is the outline of the
// descriptor that it holds, or NULL.
bool outline_set(outline *own, setting given, const outline *part);
// Likewise.
bool outline_finalize(outline *own);
// For a descriptor that has been changed in another way. It vouches for nothing more.
void outline_spoil(outline *own);

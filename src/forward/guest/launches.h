// Launches. Their shapes are checked here, so that the common mistakes fail at once.
#pragma once

#include "support/nvidia/driver.h"

#include "forward/guest/layouts.h"
#include "forward/guest/objects.h"
#include "forward/nodes.h"

extern const launch_attribute cooperative;

// What <<<...>>> does, before it calls the kernel's stub.
int push_configuration(dimensions grid, dimensions block, size_t shared_bytes, void *stream);
int pop_configuration(dimensions *grid, dimensions *block, size_t *shared_bytes, void **stream);

int runtime_launch(const void *stub, const runtime_config *config, void **parameters);
int driver_launch(void *function, const launch_config *config, void **parameters, void **extra);
// Finds the node's function, and adds its parameters to `out` as a launch sends them.
int pack_kernel_node(const kernel_node *given, object **out_function, text *out);

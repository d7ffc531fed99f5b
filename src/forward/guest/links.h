// The driver's linker. The guest gathers the inputs, and the worker links them in one request, so
// an input's fault is reported when the link is completed.
#pragma once

#include "forward/guest/modules.h"

int link_create(void **out, load_options options);
int link_add(void *link, int type, const void *data, size_t size, const char *name,
             load_options options);
int link_add_file(void *link, int type, const char *path, load_options options);
// The image lasts as long as the link.
int link_complete(void *link, void **out_image, size_t *out_size);
int link_destroy(void *link);

// The JSON inside safetensors files and their indexes.
#pragma once

#include "tools/files/file.h"

#include <jansson.h>

// The limit of the safetensors library.
enum { JSON_MAX_BYTES = 100 * 1000 * 1000 };

// Reads an object that repeats no key. A byte-order mark before it is skipped.
wick_status json_read_object(const file *in, int64_t offset, uint64_t size, json_t **out_object);

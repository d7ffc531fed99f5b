// The ways in which nvidia-smi prints GPUs. Scripts parse them, so they are laid out as NVIDIA's.
#pragma once

#include "forward/smi/fields.h"

enum { MOST_COLUMNS = 256 };

typedef struct query {
    const field *columns[MOST_COLUMNS];
    size_t count;
    bool has_units;
} query;

void print_query_header(const query *wanted);
void print_query_row(const query *wanted, const gpu *subject);

void print_listed(const gpu *subject); // For -L.

// The plain form has a table for each worker, which has a driver of its own.
void print_table_header(const char *worker);
void print_table_row(const gpu *subject);

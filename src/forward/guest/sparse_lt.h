// cuSPARSELt, whose objects are structs that the program owns. The real ones are on the worker, and
// the program's only say which. These functions give cuSPARSE's statuses.
#pragma once

#include "forward/guest/objects.h"

// The object of that struct, for a row of the table, which checks its kind. NULL is an error too.
void *sparse_object(const void *stored);
// That, for a plan whose answer is wanted. It follows what its descriptors have been set to since.
void *sparse_plan(const void *stored);

// `expression` makes an object at `&made`, which the struct then stands for.
#define SPARSE_INITIALIZE(stored, expression)                                                      \
    __extension__({                                                                                \
        void *made = NULL;                                                                         \
        const int made_status = (stored) ? (expression) : libraries[LIBRARY_CUSPARSELT].invalid;   \
        made_status ? made_status : sparse_store(stored, made);                                    \
    })
int sparse_store(void *stored, object *made);
int sparse_plan_initialize(void *handle, void *plan, const void *operation, const void *selection);

int sparse_set_matrix(void *handle, void *matrix, int which, const void *value, size_t size);
int sparse_set_operation(void *handle, void *operation, int which, const void *value, size_t size);

typedef struct sparse_product {
    void *handle, *plan, *alpha, *a, *b, *beta, *c, *d, *workspace, **streams;
    int stream_count;
} sparse_product;
int sparse_multiply(const sparse_product *job, bool is_search);

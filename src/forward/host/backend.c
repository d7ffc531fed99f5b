#include "forward/host/backend.h"

#include "forward/host/internal.h"
#include "forward/sizes.h"
#include "support/base/numbers.h"

#include <stdlib.h>

const backend *backend_load(void) {
    static backend found;
    if (found.get) return &found;
    const backend own = {find_function(LIBRARY_CUDNN, "cudnnBackendCreateDescriptor"),
                         find_function(LIBRARY_CUDNN, "cudnnBackendDestroyDescriptor"),
                         find_function(LIBRARY_CUDNN, "cudnnBackendSetAttribute"),
                         find_function(LIBRARY_CUDNN, "cudnnBackendFinalize"),
                         find_function(LIBRARY_CUDNN, "cudnnBackendGetAttribute"),
                         find_function(LIBRARY_CUDNN, "cudnnGetLastErrorString")};
    if (!own.create || !own.destroy || !own.set || !own.finalize || !own.get || !own.last_error)
        return NULL;
    found = own;
    return &found;
}

void put_status_of(const backend *dnn, int status, text *out_answer) {
    put_u32(out_answer, status);
    if (!status) return;
    char words[MOST_ERROR_BYTES] = "";
    dnn->last_error(words, sizeof words - 1);
    put_string(out_answer, words);
}

int backend_query(const backend *dnn, void *source, query asked, void **targets, text *out_answer,
                  int64_t *out_count) {
    const bool has_values = asked.has_room && asked.type != TYPE_DESCRIPTOR;
    void *values = has_values ? calloc(1, size_of_room(asked) + 1) : NULL;
    void *room = has_values ? values : asked.has_room ? targets : NULL;
    int64_t count = NO_COUNT;
    const int status = has_values && !values ? DNN_INTERNAL_ERROR
                                             : dnn->get(source, asked.name, asked.type, asked.most,
                                                        asked.has_count ? &count : NULL, room);
    *out_count = count == NO_COUNT ? asked.most : count;
    put_status_of(dnn, status, out_answer);
    if (!status) put_i64(out_answer, count);
    if (!status && has_values && *out_count > 0)
        put_bytes(out_answer, values,
                  min_i64(*out_count, asked.most) * size_of_attribute_type(asked.type));
    free(values);
    return status;
}

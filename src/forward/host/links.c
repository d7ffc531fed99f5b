// Linking a guest's code with the driver.
#include "forward/host/internal.h"

#include <stdlib.h>

enum { MOST_OPTIONS = 64, LOG_OPTIONS = 4, LOG_BYTES = 16 << 10 };

typedef struct link_options {
    unsigned count;
    int names[MOST_OPTIONS + LOG_OPTIONS];
    word values[MOST_OPTIONS + LOG_OPTIONS];
} link_options;

static void add_option(link_options *options, int name, word value) {
    options->names[options->count] = name;
    options->values[options->count++] = value;
}

static void get_options(decoder *in, link_options *out) {
    const uint32_t count = get_u32(in);
    out->count = 0;
    for (uint32_t i = 0; i < count && !fail_if(in, count > MOST_OPTIONS); i++) {
        const int name = (int)get_u32(in);
        in->failed |= !is_plain_jit_option(name);
        add_option(out, name, get_u32(in));
    }
}

// The driver wants a cubin aligned, and PTX ended by a NUL.
static int add_input(void *link, decoder *in, bool is_wanted) {
    link_options options;
    get_options(in, &options);
    const int type = (int)get_u32(in);
    const char *name = get_string(in);
    const uint32_t size = get_count(in);
    const char *bytes = take_bytes(in, size);
    if (in->failed || !is_wanted) return 0;
    char *copy = calloc(size + 1, 1);
    if (!copy) return OUT_OF_MEMORY;
    memcpy(copy, bytes, size);
    const int status = DRIVER(
        "cuLinkAddData_v2", (void *, int, void *, size_t, const char *, unsigned, int *, word *),
        link, type, copy, size, name, options.count, options.names, options.values);
    free(copy);
    return status;
}

// The logs matter most after a failure, so the link's status is one of the answer's fields.
int host_link(host *self, request *asked) {
    (void)self;
    static char logs[2][LOG_BYTES];
    link_options options;
    get_options(&asked->in, &options);
    if (asked->in.failed) return INVALID_VALUE;
    *logs[0] = *logs[1] = '\0';
    add_option(&options, INFO_LOG, word_of_pointer(logs[0]));
    add_option(&options, INFO_LOG_SIZE, LOG_BYTES - 1);
    add_option(&options, ERROR_LOG, word_of_pointer(logs[1]));
    add_option(&options, ERROR_LOG_SIZE, LOG_BYTES - 1);
    void *link = NULL, *image = NULL;
    size_t size = 0;
    int status = DRIVER("cuLinkCreate_v2", (unsigned, int *, word *, void **), options.count,
                        options.names, options.values, &link);
    while (asked->in.left > 0 && !asked->in.failed) {
        const int added = add_input(link, &asked->in, status == 0);
        if (!status) status = added;
    }
    if (!status && !asked->in.failed)
        status = DRIVER("cuLinkComplete", (void *, void **, size_t *), link, &image, &size);
    put_u32(&asked->answer, status);
    put_string(&asked->answer, logs[0]);
    put_string(&asked->answer, logs[1]);
    if (!status) put_bytes(&asked->answer, image, size);
    if (link) DRIVER("cuLinkDestroy", (void *), link);
    return 0;
}

#include "forward/guest/sparse_lt.h"

#include "forward/guest/addresses.h"
#include "forward/guest/calls.h"
#include "forward/guest/mirrors.h"
#include "forward/guest/streams.h"
#include "support/base/table.h"

// The serial tells an object from later ones of its number.
typedef struct reference {
    object *own;
    uint64_t serial;
} reference;

// The start of one of the program's structs.
typedef struct stored_object {
    reference self;
    reference operation, selection; // Of a plan,
    digest made;                    // and what it was made from.
} stored_object;

// A matrix may be changed after it has become part of a plan, which does not know its matrices.
// So once any has been, each of a plan's questions goes to the worker.
static atomic_bool has_changed_a_matrix;

// NULL if it is stale, or was never initialised.
static object *follow(reference link) {
    for (handle_kind kind = SPARSE_LT; kind <= SPARSE_LT_PLAN; kind++)
        if (object_at(link.own, kind)) return link.own->serial == link.serial ? link.own : NULL;
    return NULL;
}

void *sparse_object(const void *stored) {
    static char no_object;
    object *own = stored ? follow(((const stored_object *)stored)->self) : NULL;
    return own ? (void *)own : &no_object;
}

void *sparse_plan(const void *stored) {
    object *own = object_at(sparse_object(stored), SPARSE_LT_PLAN);
    if (!own) return sparse_object(NULL);
    const stored_object *plan = stored;
    const object *operation = follow(plan->operation), *selection = follow(plan->selection);
    own->digest = operation && selection && !has_changed_a_matrix
                      ? digest_of((digest[]){plan->made, operation->digest, selection->digest},
                                  3 * sizeof(digest))
                      : unique_digest();
    return own;
}

// ---- Initialising ----

// Nothing destroys a product's descriptor, and PyTorch destroys no selection. So each of those
// lasts until another is initialised in its place. The worker forgets it when its number is used
// again.
static int replace_at(const void *place, reference fresh) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct tenant {
        const void *place;
        reference link;
    } * tenants;
    static size_t count, capacity;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < count && tenants[index].place != place) index++;
    object *before = index < count ? follow(tenants[index].link) : NULL;
    if (before) object_release(before);
    const bool fits = table_reach(&tenants, &capacity, sizeof *tenants, index);
    if (fits) tenants[index] = (struct tenant){place, fresh};
    count += fits && index == count;
    pthread_mutex_unlock(&lock);
    return fits ? 0 : libraries[LIBRARY_CUSPARSELT].failed;
}

int sparse_store(void *stored, object *made) {
    made->serial = take_ticket();
    const reference fresh = {made, made->serial};
    *(stored_object *)stored = (stored_object){fresh, .made = made->digest};
    const bool has_no_end = made->kind == SPARSE_LT_OPERATION || made->kind == SPARSE_LT_SELECTION;
    return has_no_end ? replace_at(stored, fresh) : 0;
}

int sparse_plan_initialize(void *handle, void *plan, const void *operation, const void *selection) {
    PASS(SPARSE_INITIALIZE(plan, inner_sparse_make_plan(sparse_object(handle), &made,
                                                        sparse_object(operation),
                                                        sparse_object(selection))));
    stored_object *own = plan;
    own->operation = ((const stored_object *)operation)->self;
    own->selection = ((const stored_object *)selection)->self;
    return 0;
}

// ---- Attributes ----

int sparse_set_matrix(void *handle, void *matrix, int which, const void *value, size_t size) {
    has_changed_a_matrix = true;
    return inner_sparse_set_in_matrix(sparse_object(handle), sparse_object(matrix), which,
                                      (void *)value, (int64_t)size);
}

// An address counts only by its alignment, so that a new bias asks the worker nothing.
int sparse_set_operation(void *handle, void *operation, int which, const void *value, size_t size) {
    void *address = NULL;
    if (value && size == sizeof address) memcpy(&address, value, size);
    if (is_in_pinned_memory(address))
        return status_in(LIBRARY_CUSPARSELT,
                         refuse_pinned("cusparseLtMatmulDescSetAttribute", "to keep"));
    object *own = sparse_object(operation);
    if (!is_on_device(address))
        return inner_sparse_set_number(sparse_object(handle), own, which, (void *)value,
                                       (int64_t)size);
    PASS(inner_sparse_set_address(sparse_object(handle), own, which, (void *)value, (int64_t)size));
    const digest setting = {word_of_i32(which), alignment_of(word_of_pointer(address))};
    own->digest = digest_of((digest[]){own->digest, setting}, 2 * sizeof(digest));
    return 0;
}

// ---- Products ----

// The library may spread a product over its streams, and need not. Here the first has it all.
int sparse_multiply(const sparse_product *job, bool is_search) {
    if (job->stream_count < 0 || (job->stream_count && !job->streams))
        return libraries[LIBRARY_CUSPARSELT].invalid;
    // Such an address would not tell a number from a vector that the GPU reads.
    if (is_in_pinned_memory(job->alpha) || is_in_pinned_memory(job->beta))
        return status_in(LIBRARY_CUSPARSELT, refuse_pinned("cusparseLtMatmul", "as a scale"));
    PASS((is_search ? inner_sparse_search : inner_sparse_multiply)(
        sparse_object(job->handle), sparse_object(job->plan), job->alpha, job->a, job->b, job->beta,
        job->c, job->d, job->workspace, job->stream_count ? job->streams[0] : NULL, 1));
    if (!is_search) return 0;
    // The fastest algorithm is now the plan's and its selection's, and only the worker knows which.
    stored_object *plan = job->plan;
    object *selection = follow(plan->selection);
    plan->made = unique_digest();
    if (selection) selection->digest = unique_digest();
    return status_in(LIBRARY_CUSPARSELT, catch_up());
}

// A client's functions. The worker plans and compiles each call itself, from the graph.
#include "runtime/api/function.h"
#include "runtime/service/internal.h"

enum { MOST_KEPT_BYTES = 1 << 20 };

// ---- Large temporaries count against the client's limit too ----

// A lender is given no context, and a process has only one session.
static memory_pool *lending;

static wick_status lend(DLDevice device, size_t bytes, loan *out) {
    (void)device;
    out->bytes = bytes;
    TRY_IN(memory_pool_take(lending, bytes, &out->memory), "%zu bytes of temporaries", bytes);
    return WICK_OK;
}

static void take_back(const loan *ended) {
    memory_pool_give(lending, ended->memory, ended->bytes);
}

// ---- A combiner runs at the client ----

static wick_status await_combiner(graph_session *self, struct running_call *call) {
    TRY(channel_end(self->session->line, NULL, 0, NULL));
    TRY(channel_flush(self->session->line));
    for (call->is_waiting = true; call->is_waiting;) TRY(session_serve_next(self->session));
    return call->combined;
}

static wick_status combine(void *context, wick_reduction reduction, const DLTensor *values,
                           wick_stream stream) {
    (void)stream;
    graph_session *self = context;
    struct running_call *call = &self->calls[self->depth - 1];
    const int64_t length = values->ndim ? values->shape[0] : 1;
    block *lent;
    TRY(vacant_block(self, call->values_block, &lent));
    *lent = (block){values->data, length * values->dtype.bits / 8, BLOCK_LENT, WICK_OK};
    push_counts(self);
    text *out = channel_begin_reply(self->session->line, REMOTE_COMBINE, call->sequence);
    PUT_EACH(uint8_t, out, reduction, dtype_from_dlpack(values->dtype), values->ndim);
    put_u32(out, length);
    // The client may free this call's own tensors meanwhile, and the call will go on using them.
    self->pool.holds++;
    const wick_status status = await_combiner(self, call);
    self->pool.holds--;
    self->blocks[call->values_block] = (block){0};
    return status;
}

wick_status serve_combined(graph_session *self, request *asked) {
    const wick_status status = get_status(&asked->in);
    TRY(end_of_fields(asked));
    if (self->depth == 0) return expel(self->session, "no call is waiting for a combiner");
    self->calls[self->depth - 1].combined = status;
    self->calls[self->depth - 1].is_waiting = false;
    return WICK_OK;
}

// ---- Functions ----

static wick_status define(graph_session *self, request *asked, uint32_t number, bool combines,
                          wick_graph *graph) {
    static const lender from_pool = {.lend = lend, .take_back = take_back};
    TRY(end_of_fields(asked));
    TRY(make_slot(self, &self->functions, &self->function_count, sizeof(wick_function *), number,
                  MAX_FUNCTIONS));
    wick_function **slot = &self->functions[number];
    if (*slot) return expel(self->session, "function %u is in use", number);
    const wick_options options = {.combiner = combines ? combine : NULL, .combiner_context = self};
    if (wick_compile(graph, self->device, &options, slot) != WICK_OK)
        return expel(self->session, "%s", wick_error_message());
    (*slot)->callee.lender = &from_pool;
    (*slot)->callee.most_workspace_bytes = self->pool.limit;
    lending = &self->pool;
    return WICK_OK;
}

wick_status serve_define(graph_session *self, request *asked) {
    const uint32_t number = get_u32(&asked->in);
    const bool combines = get_u8(&asked->in);
    wick_graph *graph;
    if (get_graph(&asked->in, &graph) != WICK_OK)
        return expel(self->session, "%s", wick_error_message());
    const wick_status status = define(self, asked, number, combines, graph);
    wick_graph_destroy(graph);
    return status;
}

static wick_function *find_function(graph_session *self, uint32_t number) {
    if (number < self->function_count && self->functions[number]) return self->functions[number];
    expel(self->session, "there is no function %u", number);
    return NULL;
}

wick_status serve_forget(graph_session *self, request *asked) {
    const uint32_t number = get_u32(&asked->in);
    TRY(end_of_fields(asked));
    if (!find_function(self, number)) return WICK_CONNECTION;
    wick_function_destroy(self->functions[number]);
    self->functions[number] = NULL;
    return WICK_OK;
}

// ---- Calls ----

typedef struct reading {
    graph_session *self;
    decoder *in;
    arena *memory;
    const wick_graph *graph;
    wick_arg *args;
    wick_status status; // Of the first block that cannot be used.
    // The blocks that the call is the first to touch.
    struct touched {
        uint32_t number;
        bool is_target;
    } * touched;
    size_t touched_count;
} reading;

static void *find_tensor(void *context, size_t argument_index, const extent *at) {
    reading *job = context;
    const uint64_t address = (uintptr_t)at->data;
    const block *found = find_block(job->self, address, at->low, at->high);
    if (!found) arena_raise(job->memory, WICK_CONNECTION, "%s", wick_error_message());
    const bool is_target = argument_index >= job->graph->input_count;
    if (job->status == WICK_OK) job->status = check_block(found, !is_target);
    if (found->state == BLOCK_FRESH || found->state == BLOCK_SPOILED)
        *ARENA_PUSH(job->memory, job->touched, job->touched_count) =
            (struct touched){block_of_address(address), is_target};
    return found->memory ? memory_at(found, address) : NULL;
}

static void read_call(void *context) {
    reading *job = context;
    job->args = get_arguments(job->in, job->memory, argument_count(job->graph),
                              job->self->device->dlpack, find_tensor, job);
}

// Results that were never computed must not be fetched as if they had been.
static void note_outcome(const reading *job, wick_status status) {
    const bool has_run = status == WICK_OK;
    for (const struct touched *each = job->touched;
         each && each < job->touched + job->touched_count; each++) {
        block *own = &job->self->blocks[each->number];
        if ((own->state == BLOCK_FRESH || own->state == BLOCK_SPOILED) &&
            (has_run || each->is_target)) {
            own->state = has_run ? BLOCK_WRITTEN : BLOCK_SPOILED;
            own->failure = status;
        }
    }
}

// Small temporaries stay with their functions between calls, as long as there is room for them.
static void keep_within_limit(const graph_session *self) {
    const memory_pool *memory = &self->pool;
    if (self->device->workspace_bytes <= memory->limit - memory->used - memory->spare_bytes) return;
    for (size_t i = 0; i < self->function_count; i++)
        if (self->functions[i]) function_shrink(self->functions[i]);
}

static wick_status run(graph_session *self, wick_function *function, const reading *job) {
    wick_status status = job->status;
    function->references++; // A combiner's requests could forget it.
    self->depth++;
    // A GPU reports an earlier call's bad index in place of running this one.
    while (job->status == WICK_OK &&
           (status = function_call(function, job->args, argument_count(job->graph), NULL)) ==
               WICK_OUT_OF_RANGE &&
           self->device->fault_word && !function->callee.options.combiner)
        keep_fault(self, status);
    self->depth--;
    note_outcome(job, status);
    if (status != WICK_OK) status_add_context("%s", function->callee.label);
    wick_function_destroy(function);
    keep_within_limit(self);
    return status;
}

wick_status serve_call(graph_session *self, request *asked) {
    wick_function *function = find_function(self, get_u32(&asked->in));
    if (!function) return WICK_CONNECTION;
    if (self->depth == MOST_NESTED_CALLS)
        return expel(self->session, "combiners are nested too deeply");
    struct running_call *call = &self->calls[self->depth];
    call->sequence = asked->header.sequence;
    call->values_block = get_u32(&asked->in);
    asked->in.failed |= function->callee.options.combiner && !wants_reply(asked);
    const span whole = span_begin(EVENT_CALL, function->callee.label, 0);
    arena_recycle(&call->memory, MOST_KEPT_BYTES);
    reading job = {self, &asked->in, &call->memory, function->callee.graph, .status = WICK_OK};
    wick_status status = arena_try(&call->memory, read_call, &job);
    status =
        status == WICK_OK ? end_of_fields(asked) : expel(self->session, "%s", wick_error_message());
    return span_end(whole, status == WICK_OK ? run(self, function, &job) : status);
}

// cuDNN's handle and backend API. Every graph has three engines, and the first makes no plan, so
// that a caller must see true statuses. Executing checks the variant pack against the graph.
//
// With DOUBLE_ENGINES, a graph has about that many, as with the real library. Their number, their
// notes and knobs, and which of them make no plan, then vary from one graph to the next.
// DOUBLE_WORKSPACE_UNIT and DOUBLE_REFUSED_ENGINE change its answers with nothing to show for it.
#include "double.h"

#include <cudnn.h>
#include <stdio.h>

enum { FEW_ENGINES = 3, MOST_ENGINES = 256, MOST_KNOBS = 6, WORKSPACE_UNIT = 4096 };

struct cudnnContext {
    CUstream stream;
};

// A list never changes, but gains newer heads. So a copy of a descriptor outlives the original.
typedef struct attribute {
    const struct attribute *next;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
    int64_t count;
    const void *elements; // Descriptors are held by value.
} attribute;

typedef struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool is_final;
    const attribute *attributes;
} descriptor;

size_t cudnnGetVersion(void) {
    return CUDNN_VERSION;
}

size_t cudnnGetCudartVersion(void) {
    return CUDA_VERSION;
}

cudnnStatus_t cudnnGetProperty(libraryPropertyType type, int *out) {
    *out = type == MAJOR_VERSION   ? CUDNN_MAJOR
           : type == MINOR_VERSION ? CUDNN_MINOR
                                   : CUDNN_PATCHLEVEL;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status) {
    if (status == CUDNN_STATUS_NOT_SUPPORTED) return "CUDNN_STATUS_NOT_SUPPORTED";
    return status ? "CUDNN_STATUS_BAD_PARAM" : "CUDNN_STATUS_SUCCESS";
}

static _Thread_local char last_error[64];

void cudnnGetLastErrorString(char *out, size_t size) {
    snprintf(out, size, "%s", last_error);
    *last_error = 0;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *out) {
    if (check_context()) return CUDNN_STATUS_NOT_INITIALIZED;
    *out = zeroed(sizeof **out);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
    handle->stream = stream;
    return CUDNN_STATUS_SUCCESS;
}

static size_t element_size(cudnnBackendAttributeType_t type) {
    switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR: return 8;
    case CUDNN_TYPE_FRACTION: return sizeof(cudnnFraction_t);
    case CUDNN_TYPE_BACKEND_DESCRIPTOR: return sizeof(descriptor);
    default: return 4;
    }
}

static void put(descriptor *to, cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
                int64_t count, const void *elements) {
    attribute head = {to->attributes, name, type, count,
                      duplicate(elements, count * element_size(type))};
    to->attributes = duplicate(&head, sizeof head);
}

// One that was never set is empty, and reads as zeros.
static const attribute *get(const descriptor *from, cudnnBackendAttributeName_t name) {
    static const descriptor zeros;
    static const attribute unset = {.elements = &zeros};
    const attribute *each = from->attributes;
    while (each && each->name != name) each = each->next;
    return each ? each : &unset;
}

#define FIRST(type, from, name) (*(const type *)get(from, CUDNN_ATTR_##name)->elements)

static const descriptor *engine_of(const descriptor *plan) {
    const descriptor *config = &FIRST(descriptor, plan, EXECUTION_PLAN_ENGINE_CONFIG);
    return &FIRST(descriptor, config, ENGINECFG_ENGINE);
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t *out) {
    *out = duplicate(&(descriptor){.type = type}, sizeof(descriptor));
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t target) {
    free(target);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t target,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void *elements) {
    descriptor *to = target, parts[1024];
    if (!to || to->is_final || count < 0) return CUDNN_STATUS_BAD_PARAM;
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        if (count > (int64_t)COUNT(parts)) return CUDNN_STATUS_NOT_SUPPORTED;
        for (int64_t i = 0; i < count; i++) {
            const descriptor *part = ((descriptor *const *)elements)[i];
            if (!part || !part->is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
            parts[i] = *part;
        }
        elements = parts;
    }
    put(to, name, type, count, elements);
    return CUDNN_STATUS_SUCCESS;
}

static uint32_t mix(uint32_t hash, uint32_t value) {
    hash = (hash ^ value) * 0x9e3779b1;
    return hash ^ hash >> 15;
}

// Of all that a descriptor holds, apart from addresses.
static uint32_t hash_of(const descriptor *node) {
    uint32_t hash = node->type;
    for (const attribute *each = node->attributes; each; each = each->next) {
        if (each->type == CUDNN_TYPE_HANDLE || each->type == CUDNN_TYPE_VOID_PTR) continue;
        const bool has_parts = each->type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
        for (size_t i = 0; i < each->count * (has_parts ? 1 : element_size(each->type)); i++)
            hash = mix(hash, has_parts ? hash_of((const descriptor *)each->elements + i)
                                       : ((const uint8_t *)each->elements)[i]);
    }
    return hash;
}

static int64_t count_engines(const descriptor *graph) {
    const int usual = number_in("DOUBLE_ENGINES", 0);
    return usual ? (usual * 3 / 4 + hash_of(graph) % (usual / 2 + 1)) % MOST_ENGINES : FEW_ENGINES;
}

static bool makes_no_plan(const descriptor *engine) {
    const int64_t index = FIRST(int64_t, engine, ENGINE_GLOBAL_INDEX);
    if (index == number_in("DOUBLE_REFUSED_ENGINE", -1)) return true;
    return number_in("DOUBLE_ENGINES", 0) ? hash_of(engine) % 8 == 0 : index == 0;
}

static void add_notes(descriptor *engine, uint32_t hash) {
    const cudnnBackendNumericalNote_t notes[] = {CUDNN_NUMERICAL_NOTE_TENSOR_CORE,
                                                 CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC,
                                                 CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS};
    put(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE, hash % 4, notes);
    put(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_TYPE_BEHAVIOR_NOTE, hash / 4 % 2,
        &(int){CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION});
}

static void add_knobs(descriptor *config, uint32_t hash) {
    descriptor knobs[MOST_KNOBS];
    const int count = hash % (MOST_KNOBS + 1);
    for (int i = 0; i < count; i++) {
        knobs[i] = (descriptor){CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, true, NULL};
        put(&knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE, 1, &i);
        put(&knobs[i], CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64, 1,
            &(int64_t){mix(hash, i) % 16});
    }
    put(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, knobs);
}

static void suggest_engines(descriptor *heuristic) {
    const descriptor *graph = &FIRST(descriptor, heuristic, ENGINEHEUR_OPERATION_GRAPH);
    const int64_t count = count_engines(graph);
    const uint32_t hash = hash_of(graph);
    descriptor configs[MOST_ENGINES];
    for (int64_t i = 0; i < count; i++) {
        descriptor engine = {CUDNN_BACKEND_ENGINE_DESCRIPTOR, true, NULL};
        put(&engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1, &i);
        put(&engine, CUDNN_ATTR_ENGINE_OPERATION_GRAPH, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, graph);
        configs[i] = (descriptor){CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, true, NULL};
        if (number_in("DOUBLE_ENGINES", 0)) {
            add_notes(&engine, mix(hash, 2 * i));
            add_knobs(&configs[i], mix(hash, 2 * i + 1));
        }
        put(&configs[i], CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &engine);
        put(&configs[i], CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, CUDNN_TYPE_INT32, 1, &(int){0});
    }
    put(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR, count, configs);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t target) {
    descriptor *self = target;
    if (self->type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) suggest_engines(self);
    if (self->type == CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
        put(self, CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, CUDNN_TYPE_INT64, 1,
            &(int64_t){count_engines(self)});
    if (self->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        int64_t engine = FIRST(int64_t, engine_of(self), ENGINE_GLOBAL_INDEX);
        note("plan", "engine=%ld identity=%x", engine, hash_of(engine_of(self)));
        if (makes_no_plan(engine_of(self))) {
            snprintf(last_error, sizeof last_error, "engine %ld makes no plan", engine);
            return CUDNN_STATUS_NOT_SUPPORTED;
        }
        put(self, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
            &(int64_t){engine * number_in("DOUBLE_WORKSPACE_UNIT", WORKSPACE_UNIT)});
    }
    self->is_final = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t source,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted,
                                       int64_t *out_count, void *out) {
    if (!((const descriptor *)source)->is_final) return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    const attribute *found = get(source, name);
    if (found->count && found->type != type) return CUDNN_STATUS_BAD_PARAM_ATTRIBUTE_TYPE;
    int64_t count = out && wanted && wanted < found->count ? wanted : found->count;
    if (out_count) *out_count = count;
    if (!out || !wanted) return CUDNN_STATUS_SUCCESS;
    if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR)
        memcpy(out, found->elements, count * element_size(type));
    else
        for (int64_t i = 0; i < count; i++)
            *((descriptor **)out)[i] = ((const descriptor *)found->elements)[i];
    return CUDNN_STATUS_SUCCESS;
}

enum { MAX_WORDS = 512 };

static const float *data_of(const descriptor *tensor, const descriptor *pack) {
    const attribute *ids = get(pack, CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    void *const *pointers = get(pack, CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)->elements;
    for (int64_t i = 0; i < ids->count; i++)
        if (((const int64_t *)ids->elements)[i] == FIRST(int64_t, tensor, TENSOR_UNIQUE_ID))
            return pointers[i];
    return NULL;
}

// Whether the pack has each tensor under `node`. Those passed by value are added to `words`.
static bool is_bound(const descriptor *node, const descriptor *pack, char *words) {
    if (node->type != CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
        for (const attribute *each = node->attributes; each; each = each->next)
            for (int64_t i = 0; each->type == CUDNN_TYPE_BACKEND_DESCRIPTOR && i < each->count; i++)
                if (!is_bound((const descriptor *)each->elements + i, pack, words)) return false;
        return true;
    }
    if (FIRST(bool, node, TENSOR_IS_VIRTUAL)) return true;
    const float *data = data_of(node, pack);
    if (!data || !FIRST(bool, node, TENSOR_IS_BY_VALUE)) return reach((CUdeviceptr)data, 1);
    size_t length = strlen(words);
    snprintf(words + length, MAX_WORDS - length, "%g,", *data);
    return true;
}

// The one graph that is computed is a row of float32 times a number that is passed by value.
static product product_of(const descriptor *graph, const descriptor *pack) {
    const descriptor *node = &FIRST(descriptor, graph, OPERATIONGRAPH_OPS);
    const descriptor *x = &FIRST(descriptor, node, OPERATION_POINTWISE_XDESC);
    const descriptor *factor = &FIRST(descriptor, node, OPERATION_POINTWISE_BDESC);
    if (get(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count != 1 ||
        !FIRST(bool, factor, TENSOR_IS_BY_VALUE))
        return (product){0};
    static void *one;
    if (!one) cuMemHostAlloc(&one, sizeof(float), 0);
    *(float *)one = 1;
    const int64_t count = FIRST(int64_t, x, TENSOR_STRIDES);
    return (product){.m = count,
                     .n = 1,
                     .k = 1,
                     .alpha = *data_of(factor, pack),
                     .a = data_of(x, pack),
                     .b = one,
                     .d = data_of(&FIRST(descriptor, node, OPERATION_POINTWISE_YDESC), pack)};
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
    if (!((descriptor *)plan)->is_final || !((descriptor *)pack)->is_final)
        return CUDNN_STATUS_BAD_PARAM_NOT_FINALIZED;
    const descriptor *graph = &FIRST(descriptor, engine_of(plan), ENGINE_OPERATION_GRAPH);
    char values[MAX_WORDS] = "";
    const int64_t needed = FIRST(int64_t, plan, EXECUTION_PLAN_WORKSPACE_SIZE);
    bool is_sound = is_bound(graph, pack, values) &&
                    (!needed || reach(FIRST(CUdeviceptr, pack, VARIANT_PACK_WORKSPACE), needed));
    NOTE("identity=%x engine=%ld operations=%ld values=%s stream=%d sound=%d",
         hash_of(engine_of(plan)), FIRST(int64_t, engine_of(plan), ENGINE_GLOBAL_INDEX),
         get(graph, CUDNN_ATTR_OPERATIONGRAPH_OPS)->count, values, stream_number(handle->stream),
         is_sound);
    if (!is_sound) return CUDNN_STATUS_BAD_PARAM;
    const product job = product_of(graph, pack);
    return submit(handle->stream, job.m ? multiply : NULL, &job, sizeof job)
               ? CUDNN_STATUS_EXECUTION_FAILED
               : CUDNN_STATUS_SUCCESS;
}

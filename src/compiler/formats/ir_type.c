// Types, such as `Float(2, 3, strides=[3, 1], requires_grad=0, device=cpu)`, `int[]` and `Tensor?`.
#include "compiler/formats/ir.h"

#include "support/base/numbers.h"

#include <stdio.h>

enum { LONGEST_TYPE = 1 << 16, SYMBOLIC = -1 };

static const declared_type anything = {.dtype = DTYPE_UNKNOWN, .rank = -1};

// A type's spelling while it is put together. Only ir_parse_type keeps a copy, so nested types
// cost no more than their text.
typedef struct type_reader {
    scanner *in;
    char *spelling;
    size_t length;
} type_reader;

static ir_type any_type(type_reader *reader);

static void spell(type_reader *reader, const char *part) {
    if (reader->length > LONGEST_TYPE)
        scanner_refuse(reader->in, scanner_place(reader->in), WICK_LIMIT,
                       "a type has at most %d characters", LONGEST_TYPE);
    for (; *part; part++) *ARENA_PUSH(reader->in->memory, reader->spelling, reader->length) = *part;
}

static bool accept(scanner *in, const char *symbol) {
    const bool found = scan_symbol(in, symbol);
    if (found) scan_blanks(in);
    return found;
}

static int64_t integer(scanner *in, const char *what) {
    wick_scalar number;
    scanner ahead = *in;
    if (!scan_number(&ahead, false, &number) || number.kind != WICK_INT) scanner_expected(in, what);
    *in = ahead;
    scan_blanks(in);
    return number.integer;
}

// A size or a stride. `*` and `SS(-2)` are not known until the graph is called.
static void add_extent(scanner *in, int64_t *extents, int *count) {
    if (*count == WICK_MAX_RANK)
        scanner_refuse(in, scanner_place(in), WICK_LIMIT, "a tensor has at most %d dimensions",
                       WICK_MAX_RANK);
    int64_t extent = SYMBOLIC;
    if (accept(in, "SS(-")) {
        integer(in, "a symbol's number");
        if (!accept(in, ")")) scanner_expected(in, "')'");
    } else if (!accept(in, "*")) {
        extent = integer(in, "a size or stride");
    }
    extents[(*count)++] = extent;
}

static void strides(scanner *in, declared_type *tensor) {
    const place where = scanner_place(in);
    int count = 0;
    while (!accept(in, "]")) {
        if (count > 0 && !accept(in, ",")) scanner_expected(in, "',' or ']'");
        add_extent(in, tensor->strides, &count);
    }
    if (count != tensor->rank)
        scanner_refuse(in, where, WICK_MALFORMED, "%d strides for %d sizes", count, tensor->rank);
    tensor->has_strides = true;
    for (int i = 0; i < count; i++)
        tensor->has_strides &= tensor->sizes[i] != SYMBOLIC && tensor->strides[i] != SYMBOLIC;
}

static const char *device(scanner *in) {
    const char *start = in->at;
    if (!scan_name(in)) scanner_expected(in, "a device");
    if (scan_symbol(in, ":")) integer(in, "the device's number");
    const char *name = arena_string(in->memory, start, strcspn(start, " \t\f#,)\n"));
    scan_blanks(in);
    return name;
}

static void check_overflow(scanner *in, place where, const declared_type *tensor) {
    // In bytes of the widest dtype, so that callers may multiply freely.
    int64_t dense = dtypes[DTYPE_C128].size, strided = dense, reach;
    bool overflows = false;
    for (int i = 0; i < tensor->rank; i++) {
        const int64_t size = max_i64(tensor->sizes[i], 1);
        overflows |= __builtin_mul_overflow(dense, size, &dense);
        if (!tensor->has_strides) continue;
        overflows |= __builtin_mul_overflow(size - 1, tensor->strides[i], &reach) ||
                     __builtin_mul_overflow(reach, dtypes[DTYPE_C128].size, &reach) ||
                     __builtin_add_overflow(strided, reach, &strided);
    }
    if (overflows) scanner_refuse(in, where, WICK_LIMIT, "this tensor's size overflows 64 bits");
}

static void spell_extents(type_reader *reader, const int64_t *extents, int count) {
    for (int i = 0; i < count; i++) {
        char digits[24];
        snprintf(digits, sizeof digits, "%lld", (long long)extents[i]);
        spell(reader, i ? ", " : "");
        spell(reader, extents[i] == SYMBOLIC ? "*" : digits);
    }
}

static void spell_details(type_reader *reader, const ir_type *type, const char *requires_grad) {
    const declared_type *tensor = &type->declared;
    spell(reader, "(");
    spell_extents(reader, tensor->sizes, tensor->rank);
    if (tensor->has_strides && tensor->rank > 0) {
        spell(reader, ", strides=[");
        spell_extents(reader, tensor->strides, tensor->rank);
        spell(reader, "]");
    }
    if (requires_grad) {
        spell(reader, tensor->rank > 0 ? ", " : "");
        spell(reader, requires_grad);
    }
    if (type->device) {
        spell(reader, tensor->rank > 0 || requires_grad ? ", device=" : "device=");
        spell(reader, type->device);
    }
    spell(reader, ")");
}

// What is in a tensor's brackets. PyTorch's parser takes none after a bare `Tensor`.
static void tensor_details(type_reader *reader, ir_type *type, bool is_bare) {
    scanner *in = reader->in;
    const place where = scanner_place(in);
    declared_type *tensor = &type->declared;
    const char *requires_grad = NULL;
    tensor->rank = 0;
    for (int count = 0; !accept(in, ")"); count++) {
        if (count > 0 && !accept(in, ",")) scanner_expected(in, "',' or ')'");
        if (accept(in, "strides=["))
            strides(in, tensor);
        else if (accept(in, "requires_grad="))
            requires_grad = integer(in, "0 or 1") ? "requires_grad=1" : "requires_grad=0";
        else if (accept(in, "device="))
            type->device = device(in);
        else if (count == tensor->rank)
            add_extent(in, tensor->sizes, &tensor->rank);
        else
            scanner_expected(in, "strides, requires_grad or device");
    }
    check_overflow(in, where, tensor);
    if (!is_bare) spell_details(reader, type, requires_grad);
    if (is_bare && tensor->rank == 0) tensor->rank = -1;
}

static _Noreturn void refuse_missing_element(scanner *in, const char *container) {
    scanner_refuse(in, scanner_place(in), WICK_MALFORMED, "a %s type's element type is missing",
                   container);
}

static void element_types(type_reader *reader, const char *container, const char *closing) {
    scanner *in = reader->in;
    for (;; spell(reader, ", ")) {
        if (strchr(",)]", *in->at)) refuse_missing_element(in, container);
        any_type(reader);
        if (!accept(in, ",")) break;
    }
    if (!accept(in, closing)) scanner_expected(in, "',' or a closing bracket");
}

// Python's spellings, `List[int]` and `Tuple[Tensor, int]`, become the IR's.
static void python_container(type_reader *reader, bool is_list) {
    const char *container = is_list ? "list" : "tuple";
    if (!accept(reader->in, "[")) refuse_missing_element(reader->in, container);
    spell(reader, is_list ? "" : "(");
    element_types(reader, container, "]");
    spell(reader, is_list ? "[]" : ")");
}

static ir_type plain_type(type_reader *reader, const char *name, place where) {
    static const char *const scalars[] = {[WICK_BOOL] = "bool",
                                          [WICK_INT] = "int SymInt",
                                          [WICK_FLOAT] = "float Scalar",
                                          [WICK_COMPLEX] = "complex"};
    ir_type type = {.declared = anything};
    spell(reader, strcmp(name, "None") == 0 ? "NoneType" : name);
    for (wick_scalar_kind kind = WICK_BOOL; kind <= WICK_COMPLEX; kind++) {
        if (!is_one_of(name, scalars[kind])) continue;
        type.declared.kind = DECLARED_SCALAR;
        type.declared.scalar_kind = kind;
        return type;
    }
    if (strcmp(name, "__torch__") == 0)
        scanner_refuse(reader->in, where, WICK_UNSUPPORTED,
                       "a module or class is not a tensor: freeze the module, and drop its `self`");
    if (!is_one_of(name, "None NoneType str Device Generator ScalarType Layout MemoryFormat Any"))
        scanner_refuse(reader->in, where, WICK_MALFORMED, "unknown type '%s'", name);
    return type;
}

static ir_type named_type(type_reader *reader) {
    scanner *in = reader->in;
    const place where = scanner_place(in);
    const char *name = scan_name(in);
    if (!name) scanner_expected(in, "a type");
    scan_blanks(in);
    ir_type type = {.declared = anything};
    if (is_one_of(name, "List list Tuple tuple")) {
        python_container(reader, is_one_of(name, "List list"));
        return type;
    }
    for (dtype known = 0; known < DTYPE_COUNT; known++)
        if (strcmp(name, dtypes[known].torchscript) == 0) type.declared.dtype = known;
    const bool is_bare = strcmp(name, "Tensor") == 0, has_details = accept(in, "(");
    if (!is_bare && type.declared.dtype == DTYPE_UNKNOWN) {
        if (!has_details) return plain_type(reader, name, where);
        type.foreign_dtype = name;
    }
    type.declared.kind = DECLARED_TENSOR;
    spell(reader, has_details ? name : "Tensor");
    if (has_details) tensor_details(reader, &type, is_bare);
    return type;
}

static ir_type any_type(type_reader *reader) {
    scanner *in = reader->in;
    ir_type type = {.declared = anything};
    scanner_enter(in);
    if (*in->at == '[') refuse_missing_element(in, "list");
    if (accept(in, "(")) {
        spell(reader, "(");
        element_types(reader, "tuple", ")");
        spell(reader, ")");
    } else {
        type = named_type(reader);
    }
    for (const char *suffix; (suffix = accept(in, "[]") ? "[]" : accept(in, "?") ? "?" : NULL);) {
        spell(reader, suffix);
        type = (ir_type){.declared = anything};
    }
    scanner_leave(in);
    return type;
}

const ir_type *ir_parse_type(scanner *in) {
    type_reader reader = {.in = in};
    ir_type type = any_type(&reader);
    type.spelling = arena_string(in->memory, reader.spelling, reader.length);
    return arena_copy(in->memory, &type, 1, sizeof type);
}

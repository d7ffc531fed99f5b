// A cubin is an ELF file. A kernel is a function symbol with a flag, and its facts are attributes
// in sections that name its code's section.
#include "fatbin/elf_file.h"
#include "fatbin/kernels.h"

#include <inttypes.h>

enum {
    SYMBOL_IS_KERNEL = 0x10, // In st_other.
    SECTION_INFO = 0x70000000,
    FIRST_NEW_ABI = 8,
    OLD_ABI_SUFFIX_A = 0x800, // In e_flags.
    EARLY_NEW_ABI_SUFFIX_A = 0x8,

    FORMAT_SIZED = 4, // The other formats have no payload.
    ATTRIBUTE_SUFFIX_A = 0x09,
    ATTRIBUTE_PARAMETER = 0x17,
    ATTRIBUTE_REGISTERS = 0x2f,
    ATTRIBUTE_LARGE_PARAMETER = 0x45, // When they total more than 4,352 bytes.
    PARAMETER_RECORD_SIZE = 12,
};

// ---- Attributes ----

typedef struct attribute {
    int code;
    uint16_t value;
    bytes payload;
} attribute;

// False at the end. If `rest` is not empty then, a record is cut off.
static bool next_attribute(bytes *rest, attribute *out) {
    enum { HEADER = 4 };
    const uint16_t value = bytes_number(*rest, 2, sizeof value);
    const uint64_t size = bytes_number(*rest, 0, 1) == FORMAT_SIZED ? value : 0;
    if (!bytes_hold(*rest, HEADER, size)) return false;
    *out = (attribute){rest->data[1], value, bytes_part(*rest, HEADER, size)};
    *rest = bytes_from(*rest, HEADER + size);
    return true;
}

// ---- The header ----

bool is_cubin(bytes whole) {
    return elf_starts(whole) &&
           bytes_number(whole, offsetof(Elf64_Ehdr, e_machine), 2) == ELF_MACHINE_CUDA;
}

code_version cubin_version(bytes whole) {
    return (code_version){1, bytes_number(whole, EI_ABIVERSION, 1)};
}

static bool says_suffix_a(const elf_file *file) {
    for (size_t i = 0; i < file->section_count; i++) {
        const Elf64_Shdr section = elf_section(file, i);
        if (!elf_name_starts_with(file, &section, ".nv.compat")) continue;
        bytes rest = elf_contents(file, &section);
        for (attribute each; next_attribute(&rest, &each);)
            if (each.code == ATTRIBUTE_SUFFIX_A) return (each.value & 0xff) == 1;
        break;
    }
    return file->header.e_flags & EARLY_NEW_ABI_SUFFIX_A;
}

wick_status cubin_target(bytes whole, wick_target *out) {
    elf_file file;
    TRY(elf_open(&file, whole));
    const uint32_t flags = file.header.e_flags;
    const bool is_new = file.header.e_ident[EI_ABIVERSION] >= FIRST_NEW_ABI;
    const bool has_suffix = is_new ? says_suffix_a(&file) : flags & OLD_ABI_SUFFIX_A;
    *out = (wick_target){(int)((is_new ? flags >> 8 : flags) & 0xff), has_suffix ? 'a' : '\0'};
    return WICK_OK;
}

// ---- Kernels ----

typedef struct reader {
    arena *memory;
    elf_file file;
    bytes symbols, names, large_indices;
    bytes general_info;
    struct code_section {
        uint32_t info, shared; // Sections, or 0.
    } * by_code;
    // A budget for what is copied. In a hostile file, all the symbols could share one long name or
    // list of parameters, and so take far more memory than the file.
    uint64_t bytes_left;
} reader;

static bytes contents_of(const reader *in, size_t index) {
    const Elf64_Shdr section = elf_section(&in->file, index);
    const bytes contents = elf_contents(&in->file, &section);
    if (contents.size < section.sh_size)
        arena_raise(in->memory, WICK_MALFORMED,
                    "its section %zu, at 0x%" PRIx64 " in it, is out of range", index,
                    section.sh_offset);
    return contents;
}

static void charge(reader *in, uint64_t size) {
    if (size > in->bytes_left)
        arena_raise(in->memory, WICK_MALFORMED, "its kernels overlap each other");
    in->bytes_left -= size;
}

static void index_sections(reader *in) {
    in->symbols = in->names = in->large_indices = in->general_info =
        bytes_part(in->file.whole, 0, 0);
    in->by_code = ARENA_NEW(in->memory, struct code_section, in->file.section_count);
    for (size_t i = 1; i < in->file.section_count; i++) {
        const Elf64_Shdr section = elf_section(&in->file, i);
        const bool names_code = section.sh_info > 0 && section.sh_info < in->file.section_count;
        if (section.sh_type == SHT_SYMTAB && in->symbols.size == 0) {
            in->symbols = contents_of(in, i);
            in->names = contents_of(in, section.sh_link);
        } else if (section.sh_type == SHT_SYMTAB_SHNDX && in->large_indices.size == 0)
            in->large_indices = contents_of(in, i);
        else if (section.sh_type == SECTION_INFO && names_code)
            in->by_code[section.sh_info].info = i;
        else if (section.sh_type == SECTION_INFO)
            in->general_info = contents_of(in, i);
        else if (names_code && elf_name_starts_with(&in->file, &section, ".nv.shared."))
            in->by_code[section.sh_info].shared = i;
    }
}

static bool is_parameter(const attribute *record) {
    return record->code == ATTRIBUTE_PARAMETER || record->code == ATTRIBUTE_LARGE_PARAMETER;
}

// The records come in any order, each with its ordinal.
static void read_parameters(reader *in, bytes info, wick_kernel *kernel) {
    charge(in, info.size);
    attribute record;
    bytes rest = info;
    while (next_attribute(&rest, &record)) kernel->parameter_count += is_parameter(&record);
    bool is_sound = rest.size == 0;
    wick_parameter *parameters = ARENA_NEW(in->memory, wick_parameter, kernel->parameter_count);
    for (size_t i = 0; i < kernel->parameter_count; i++) parameters[i].offset = UINT32_MAX;
    for (rest = info; is_sound && next_attribute(&rest, &record);) {
        if (!is_parameter(&record)) continue;
        const uint64_t ordinal = bytes_number(record.payload, 4, 2),
                       word = bytes_number(record.payload, 8, 4);
        is_sound = record.payload.size >= PARAMETER_RECORD_SIZE &&
                   ordinal < kernel->parameter_count && parameters[ordinal].offset == UINT32_MAX;
        if (is_sound)
            parameters[ordinal] =
                (wick_parameter){bytes_number(record.payload, 6, 2),
                                 record.code == ATTRIBUTE_PARAMETER ? word >> 18 : word & 0xffff};
    }
    if (!is_sound)
        arena_raise(in->memory, WICK_MALFORMED, "the attributes at 0x%tx in it are damaged",
                    info.data - in->file.whole.data);
    kernel->parameters = parameters;
}

static wick_kernel read_kernel(reader *in, const Elf64_Sym *symbol, size_t number) {
    // With very many sections, an index in the reserved range may be stored as it is.
    const size_t index = symbol->st_shndx == SHN_XINDEX
                             ? bytes_number(in->large_indices, 4 * number, 4)
                             : symbol->st_shndx;
    const char *name = elf_string(in->names, symbol->st_name);
    if (!name || index >= in->file.section_count)
        arena_raise(in->memory, WICK_MALFORMED, "the %s of its symbol %zu is out of range",
                    name ? "section" : "name", number);
    charge(in, strlen(name));
    const Elf64_Shdr code = elf_section(&in->file, index);
    const struct code_section others = in->by_code[index];
    const uint64_t shared = others.shared ? elf_section(&in->file, others.shared).sh_size : 0;
    wick_kernel kernel = {.name = arena_string(in->memory, name, strlen(name)),
                          .code_size = contents_of(in, index).size,
                          .registers = code.sh_info >> 24, // Unless an attribute says.
                          .shared_size = (int64_t)(shared & INT64_MAX)};
    if (others.info) read_parameters(in, contents_of(in, others.info), &kernel);
    return kernel;
}

void read_cubin(wick_kernels *out, bytes whole) {
    reader in = {.memory = &out->memory, .bytes_left = 2 * whole.size};
    if (!is_cubin(whole)) arena_raise(in.memory, WICK_MALFORMED, "it is no 64-bit cubin");
    arena_check(in.memory, elf_open(&in.file, whole));
    index_sections(&in);
    const size_t symbol_count = in.symbols.size / sizeof(Elf64_Sym);
    uint32_t *kernel_of = ARENA_NEW(in.memory, uint32_t, symbol_count); // Its place, plus 1.
    for (size_t number = 0; number < symbol_count; number++) {
        Elf64_Sym symbol;
        memcpy(&symbol, in.symbols.data + number * sizeof symbol, sizeof symbol);
        if (ELF64_ST_TYPE(symbol.st_info) != STT_FUNC || !(symbol.st_other & SYMBOL_IS_KERNEL) ||
            symbol.st_shndx == SHN_UNDEF)
            continue;
        const wick_kernel kernel = read_kernel(&in, &symbol, number);
        *ARENA_PUSH(in.memory, out->items, out->count) = kernel;
        kernel_of[number] = out->count;
    }
    for (attribute record; next_attribute(&in.general_info, &record);) {
        const uint64_t number = bytes_number(record.payload, 0, 4);
        if (record.code == ATTRIBUTE_REGISTERS && number < symbol_count && kernel_of[number])
            out->items[kernel_of[number] - 1].registers =
                (int64_t)bytes_number(record.payload, 4, 4);
    }
}

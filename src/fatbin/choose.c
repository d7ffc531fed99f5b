// Which of a fatbin's entries a GPU would use.
#include <wick/fatbin.h>

// Jetson's and Drive's GPUs share no cubins with others. Thor was 101 before CUDA 13.
static bool is_integrated(int sm) {
    return sm == 53 || sm == 62 || sm == 72 || sm == 87 || sm == 88 || sm == 101 || sm == 110;
}

static bool is_later_in_family(int sm, int gpu) {
    return sm == gpu ||
           (sm / 10 == gpu / 10 && sm < gpu && !is_integrated(sm) && !is_integrated(gpu));
}

static bool can_serve(const wick_entry *entry, int gpu) {
    const wick_target target = entry->target;
    if (entry->kind != WICK_ENTRY_ELF && entry->kind != WICK_ENTRY_PTX) return false;
    if (target.suffix == 'a') return target.sm == gpu;
    if (target.suffix == 'f' || entry->kind == WICK_ENTRY_ELF)
        return is_later_in_family(target.sm, gpu);
    return target.sm <= gpu;
}

// A cubin before PTX, then the later target, then the more specific.
static int64_t merit_of(const wick_entry *entry) {
    const char suffix = entry->target.suffix;
    return (int64_t)(entry->kind == WICK_ENTRY_ELF) << 40 | (int64_t)entry->target.sm << 2 |
           (suffix == 'a' ? 2 : suffix == 'f');
}

const wick_entry *wick_fatbin_choose(const wick_fatbin *fatbin, int gpu) {
    const wick_entry *best = NULL;
    for (size_t i = 0; fatbin && i < fatbin->entry_count; i++) {
        const wick_entry *entry = fatbin->entries[i];
        if (can_serve(entry, gpu) && (!best || merit_of(entry) > merit_of(best))) best = entry;
    }
    return best;
}

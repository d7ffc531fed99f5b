// A profile's events, added up by machine, kind and name.
#include "support/base/clock.h"
#include "support/base/escape.h"
#include "support/base/numbers.h"
#include "support/profile/recording.h"

#include <stdio.h>
#include <stdlib.h>

enum { SHOWN_KERNEL_SIZE = 72 };
enum { LONGEST_KERNELS = 1024 }; // A row lists no more of them once it has this many bytes.

static int longest_first(const void *a, const void *b) {
    const double left = ((const wick_profile_row *)a)->seconds,
                 right = ((const wick_profile_row *)b)->seconds;
    return (left < right) - (left > right);
}

// `slots` holds rows plus 1.
static wick_profile_row *row_of(wick_profile *profile, size_t *slots, size_t slot_count,
                                const wick_profile_row *blank) {
    size_t at = hash_word(hash_word(0, (uintptr_t)blank->name), (uintptr_t)blank->kind);
    for (; slots[at &= slot_count - 1]; at++) {
        wick_profile_row *row = &profile->rows[slots[at] - 1];
        if (row->name == blank->name && row->kind == blank->kind) return row;
    }
    wick_profile_row *row = ARENA_PUSH(&profile->memory, profile->rows, profile->row_count);
    slots[at] = profile->row_count;
    *row = *blank;
    return row;
}

static bool lists(const char *words, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = words; (at = strstr(at, word)); at++)
        if ((at == words || at[-1] == ' ') && (at[length] == ' ' || !at[length])) return true;
    return false;
}

static void add_kernel(wick_profile *profile, wick_profile_row *row, const char *kernel) {
    if (strlen(row->kernels) > LONGEST_KERNELS || lists(row->kernels, kernel)) return;
    row->kernels =
        arena_print(&profile->memory, "%s%s%s", row->kernels, *row->kernels ? " " : "", kernel);
}

static void add_up(void *context) {
    wick_profile *profile = context;
    const size_t slot_count = power_of_two_above((int64_t)profile->string_slots * EVENT_KIND_COUNT);
    size_t *slots = ARENA_NEW(&profile->memory, size_t, slot_count);
    for (size_t index = 0; index < profile->node_count; index++) {
        const size_t first = profile->row_count;
        memset(slots, 0, slot_count * sizeof *slots);
        for (size_t i = 0; i < profile->event_count; i++) {
            const event *each = &profile->events[i];
            if (!event_is_shown(each) || each->kind == EVENT_FLIGHT ||
                profile->tracks[each->track].node != index)
                continue;
            const wick_profile_row blank = {.node = profile->nodes[index].name,
                                            .kind = event_kind_names[each->kind],
                                            .name = each->name,
                                            .kernels = ""};
            wick_profile_row *row = row_of(profile, slots, slot_count, &blank);
            row->count++;
            if (each->kernel) add_kernel(profile, row, each->kernel);
            row->failures += each->error != NULL;
            row->seconds += (double)(each->end - each->start) / SECOND;
            row->bytes += each->error ? 0 : each->bytes;
        }
        if (profile->row_count > first)
            qsort(profile->rows + first, profile->row_count - first, sizeof *profile->rows,
                  longest_first);
    }
}

// The table shows only a row's first kernel, and a mark if there are others.
static const char *shown_kernel(char out[static SHOWN_KERNEL_SIZE], const wick_profile_row *row) {
    const int length = (int)min_i64((int64_t)strcspn(row->kernels, " "), SHOWN_KERNEL_SIZE - 2);
    snprintf(out, SHOWN_KERNEL_SIZE, "%.*s%s", length, row->kernels,
             row->kernels[length] ? "+" : "");
    return out;
}

static int width_of_kernels(const wick_profile *profile) {
    char kernel[SHOWN_KERNEL_SIZE];
    int64_t width = sizeof "kernel" - 1;
    for (size_t i = 0; i < profile->row_count; i++)
        width = max_i64(width, (int64_t)strlen(shown_kernel(kernel, &profile->rows[i])));
    return (int)width;
}

static void print_row(text *out, const wick_profile_row *row, int kernel_width) {
    text_print(out, "  %-7s %8llu %11.3f %10.1f", row->kind, (unsigned long long)row->count,
               1e3 * row->seconds, 1e6 * row->seconds / (double)row->count);
    if (row->bytes > 0 && row->seconds > 0)
        text_print(out, " %11.3f %8.1f  ", row->bytes / 1e6, row->bytes / row->seconds / 1e9);
    else
        text_print(out, " %11s %8s  ", "", "");
    char kernel[SHOWN_KERNEL_SIZE];
    add_shown(out, shown_kernel(kernel, row));
    text_print(out, "%*s  ", kernel_width - (int)strlen(kernel), "");
    add_shown(out, row->name);
    if (row->failures) text_print(out, " (%llu failed)", (unsigned long long)row->failures);
    text_print(out, "\n");
}

wick_status profile_summarise(wick_profile *profile) {
    TRY(arena_try(&profile->memory, add_up, profile));
    text *out = &profile->summary;
    const int kernel_width = width_of_kernels(profile);
    text_print(out, "  %-7s %8s %11s %10s %11s %8s  %-*s  name\n", "kind", "count", "total ms",
               "mean us", "MB", "GB/s", kernel_width, "kernel");
    for (size_t i = 0; i < profile->row_count; i++) {
        const wick_profile_row *row = &profile->rows[i];
        if (i == 0 || row->node != row[-1].node) {
            add_shown(out, row->node);
            text_print(out, "\n");
        }
        print_row(out, row, kernel_width);
    }
    return text_status(out);
}

const wick_profile_row *wick_profile_get_row(const wick_profile *profile, size_t index) {
    return profile && profile->has_stopped && index < profile->row_count ? &profile->rows[index]
                                                                         : NULL;
}

const char *wick_profile_warning(const wick_profile *profile, size_t index) {
    return profile && profile->has_stopped && index < profile->warning_count
               ? profile->warnings[index]
               : NULL;
}

const char *wick_profile_summary(const wick_profile *profile) {
    return profile && profile->has_stopped && profile->summary.data ? profile->summary.data : "";
}

// Loads and stores convert as they should, and touch only their own bytes.
#include "probes.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>

typedef struct vector {
    _Alignas(8) unsigned char bytes[MAX_LANES * 8];
} vector;

static bool is_named(const probe_storage *storage, const char *name) {
    return strcmp(storage->name, name) == 0;
}

static number decode_half(uint16_t bits, int fraction_bits) {
    const int top = 0x7fff >> fraction_bits, exponent = bits >> fraction_bits & top;
    const int one = 1 << fraction_bits, fraction = bits & (one - 1);
    const int scale = (exponent ? exponent : 1) - top / 2 - fraction_bits;
    const double magnitude = exponent < top ? ldexp(exponent ? one + fraction : fraction, scale)
                             : fraction     ? NAN
                                            : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

static number read_element(const probe_storage *storage, const unsigned char *element) {
    vector aligned = {0};
    memcpy(&aligned, element, storage->size);
    if (storage->size >= 4) return get_lane(&aligned, storage->type, 0);
    if (storage->size == 1) return is_named(storage, "u8") ? *element : (int8_t)*element;
    uint16_t bits;
    memcpy(&bits, element, sizeof bits);
    if (is_named(storage, "i16")) return (int16_t)bits;
    return decode_half(bits, is_named(storage, "f16") ? 10 : 7);
}

// What reads back after a store of that lane.
static number stored_value(const probe_storage *storage, const vector *lanes, int lane) {
    const number value = get_lane(lanes, storage->type, lane);
    if (storage->size >= 4) return value;
    if (is_float(storage->type)) return nearest_half(is_named(storage, "bf16"), (float)value);
    const int32_t integer = (int32_t)value;
    if (storage->size == 2) return (int16_t)integer;
    return is_named(storage, "u8") ? (uint8_t)integer : (int8_t)integer;
}

static void fill_randomly(unsigned char *bytes, size_t size, uint64_t *seed) {
    for (size_t at = 0; at < size; at++) bytes[at] = (unsigned char)next_random(seed);
}

typedef struct subject {
    const probe *owner;
    const probe_storage *storage;
} subject;

static void expect(subject tried, const char *what, int lane, number got, number wanted) {
    if (!same_number(got, wanted))
        fail_msg("%s: %s of %s has %La in lane %d, not %La", tried.owner->name, what,
                 tried.storage->name, got, lane, wanted);
}

static void expect_loaded(subject tried, const vector *lanes, const unsigned char *from,
                          long stride, int count) {
    const probe_storage *storage = tried.storage;
    for (int lane = 0; lane < tried.owner->lanes; lane++)
        expect(tried, "a load", lane, get_lane(lanes, storage->type, lane),
               lane < count ? read_element(storage, from + lane * stride * storage->size) : 0);
}

// Wipes the elements that it has checked.
static void expect_stored(subject tried, const vector *lanes, unsigned char *to, long stride,
                          int count) {
    const probe_storage *storage = tried.storage;
    for (int lane = stride == 0 ? count - 1 : 0; lane < count; lane++) {
        unsigned char *element = to + lane * stride * storage->size;
        expect(tried, "a store", lane, read_element(storage, element),
               stored_value(storage, lanes, lane));
        memset(element, 0, storage->size);
    }
}

static void expect_blank(guarded_page page) {
    assert_true(*page.start == 0 && !memcmp(page.start, page.start + 1, page.end - page.start - 1));
}

static void check_accesses(subject tried, guarded_page page, unsigned char *first, long stride,
                           int count, uint64_t *seed) {
    const probe_storage *storage = tried.storage;
    const bool whole = stride == 1 && count == tried.owner->lanes;
    vector lanes;
    fill_randomly(page.start, page.end - page.start, seed);
    for (int way = 0; way < 4; way++) {
        fill_randomly(lanes.bytes, sizeof lanes, seed);
        if (way == 1 && stride == 1)
            storage->load(&lanes, first, count);
        else if (way == 2 && whole)
            storage->load_all(&lanes, first);
        else if (way == 3 && stride == 0 && count == tried.owner->lanes)
            storage->broadcast(&lanes, first);
        else
            storage->load_strided(&lanes, first, stride, count);
        expect_loaded(tried, &lanes, first, stride, count);
    }
    memset(page.start, 0, page.end - page.start);
    for (int way = 0; way < 4; way++) {
        fill_randomly(lanes.bytes, sizeof lanes, seed);
        if (way == 1 && stride == 1)
            storage->store(first, &lanes, count);
        else if (way == 2 && whole)
            storage->store_all(first, &lanes);
        else if (way == 3 && whole && (uintptr_t)first % (count * storage->size) == 0)
            storage->stream(first, &lanes);
        else
            storage->store_strided(first, stride, &lanes, count);
        expect_stored(tried, &lanes, first, stride, count);
        expect_blank(page);
    }
}

static void for_each_subject(void (*check)(subject tried)) {
    for (const probe *const *each = usable_probes(); *each; each++)
        for (const probe_storage *storage = (*each)->storages; storage->name; storage++)
            check((subject){*each, storage});
}

static void check_beside_guard_pages(subject tried) {
    const guarded_page page = map_guarded_page();
    const long strides[] = {1, 0, -1, 2, 3, 4, 5, 6, 7, 8, 9, -7}, size = tried.storage->size;
    uint64_t seed = 1;
    for (int count = 1; count <= tried.owner->lanes; count++) {
        for (size_t index = 0; index < sizeof strides / sizeof *strides; index++) {
            const long stride = strides[index], reach = (count - 1) * stride * size;
            unsigned char *lowest = page.start - (reach < 0 ? reach : 0);
            unsigned char *highest = page.end - size - (reach > 0 ? reach : 0);
            check_accesses(tried, page, lowest, stride, count, &seed);
            check_accesses(tried, page, lowest + size, stride, count, &seed);
            check_accesses(tried, page, highest, stride, count, &seed);
        }
    }
    unmap_guarded_page(page);
}

static void accesses_touch_only_their_elements(void **state) {
    (void)state;
    for_each_subject(check_beside_guard_pages);
}

// Most often, lane 0 has the first element of a run of `span`, and the last lane its last.
// The lanes past `count` have indices that would fault.
static void check_indexed(subject tried, unsigned char *run, int span, int count, uint64_t *seed) {
    const probe_storage *storage = tried.storage;
    const long stride = (long)(next_random(seed) % 4) - 1;
    const bool is_wide = next_random(seed) % 2, in_any_order = next_random(seed) % 4 == 0;
    long indices[MAX_LANES], places[MAX_LANES];
    int mask[MAX_LANES];
    bool is_taken[4 * MAX_LANES] = {0};
    for (int lane = 0; lane < MAX_LANES; lane++) {
        places[lane] = (long)(next_random(seed) % span);
        if (!in_any_order && (lane == 0 || lane == count - 1)) places[lane] = lane ? span - 1 : 0;
        indices[lane] = lane < count ? places[lane] - lane * stride : 4096;
        mask[lane] = lane >= count || (!is_taken[places[lane]] && next_random(seed) % 4);
        is_taken[places[lane]] |= mask[lane];
    }
    vector lanes;
    fill_randomly(run, span * storage->size, seed);
    storage->load_indexed(&lanes, run, stride, indices, is_wide, count);
    for (int lane = 0; lane < count; lane++)
        expect(tried, "an indexed load", lane, get_lane(&lanes, storage->type, lane),
               read_element(storage, run + places[lane] * storage->size));

    memset(run, 0, span * storage->size);
    storage->store_indexed(run, stride, indices, is_wide, &lanes, mask, count);
    for (int lane = 0; lane < count; lane++) {
        unsigned char *element = run + places[lane] * storage->size;
        if (!mask[lane]) continue;
        expect(tried, "an indexed store", lane, read_element(storage, element),
               stored_value(storage, &lanes, lane));
        memset(element, 0, storage->size);
    }
}

static void check_runs_beside_guard_pages(subject tried) {
    const guarded_page page = map_guarded_page();
    uint64_t seed = 1;
    for (int count = 1; count <= tried.owner->lanes; count++) {
        for (int span = 1; span <= 2 * tried.owner->lanes + 2; span++) {
            check_indexed(tried, page.start, span, count, &seed);
            check_indexed(tried, page.end - span * tried.storage->size, span, count, &seed);
            expect_blank(page);
        }
    }
    unmap_guarded_page(page);
}

static void indexed_accesses_stay_between_their_elements(void **state) {
    (void)state;
    for_each_subject(check_runs_beside_guard_pages);
}

// The columns have a gap after each but the last, which ends at the guard.
static void check_panel(subject tried, guarded_page page, int rows, int columns, uint64_t *seed) {
    enum { PITCH = 2 * MAX_LANES };
    const probe_storage *storage = tried.storage;
    const long stride = rows + 1, size = storage->size, bytes = (columns * stride - 1) * size;
    unsigned char *first = page.end - bytes;
    static int64_t panel[PITCH * PITCH];
    fill_randomly(first, bytes, seed);
    storage->load_panel(panel, PITCH, first, stride, rows, columns);
    for (int at = 0; at < rows * columns; at++)
        expect(tried, "a panel", at, get_lane(panel, storage->type, at % rows * PITCH + at / rows),
               read_element(storage, first + (at + at / rows) * size));

    memset(first, 0, bytes);
    storage->store_panel(first, stride, panel, PITCH, rows, columns);
    for (int at = 0; at < rows * columns; at++) {
        unsigned char *element = first + (at + at / rows) * size;
        expect(tried, "a stored panel", at, read_element(storage, element),
               get_lane(panel, storage->type, at % rows * PITCH + at / rows));
        memset(element, 0, size);
    }
    expect_blank(page);
}

static void check_panels(subject tried) {
    const guarded_page page = map_guarded_page();
    const int sides[] = {1, 3, tried.owner->lanes, tried.owner->lanes + 1};
    uint64_t seed = 1;
    for (int i = 0; i < 16; i++) check_panel(tried, page, sides[i / 4], sides[i % 4], &seed);
    unmap_guarded_page(page);
}

static void panels_turn_over_only_their_elements(void **state) {
    (void)state;
    for_each_subject(check_panels);
}

static void check_a_huge_stride(subject tried) {
    const long stride = (1L << 32) + 1, reach = stride * tried.storage->size, page = 1 << 16;
    unsigned char *first = mmap(NULL, reach + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(first != MAP_FAILED);
    assert_int_equal(mprotect(first, page, PROT_READ | PROT_WRITE), 0);
    assert_int_equal(mprotect(first + reach / page * page, page, PROT_READ | PROT_WRITE), 0);
    vector lanes, again;
    fill_randomly(lanes.bytes, sizeof lanes, &(uint64_t){1});
    tried.storage->store_strided(first, stride, &lanes, 2);
    tried.storage->load_strided(&again, first + reach, -stride, 2);
    expect_loaded(tried, &again, first + reach, -stride, 2);
    expect_stored(tried, &lanes, first, stride, 2);
    munmap(first, reach + page);
}

static void strides_have_64_bits(void **state) {
    (void)state;
    for_each_subject(check_a_huge_stride);
}

// Every half, and every float that is on or beside a tie between two halves.
static void check_every_half(subject tried) {
    if (tried.storage->size != 2 || !is_float(tried.storage->type)) return;
    const int count = tried.owner->lanes;
    const int tie = is_named(tried.storage, "f16") ? 1 << 12 : 1 << 15;
    for (uint32_t start = 0; start < 0x10000; start += count) {
        uint16_t halves[MAX_LANES];
        vector lanes;
        for (int lane = 0; lane < count; lane++) halves[lane] = (uint16_t)(start + lane);
        tried.storage->load_all(&lanes, halves);
        expect_loaded(tried, &lanes, (unsigned char *)halves, 1, count);

        const int nudges[] = {0, 1, tie - 1, tie, tie + 1};
        for (int index = 0; index < 10; index++) {
            uint32_t floats[MAX_LANES];
            memcpy(floats, &lanes, sizeof floats);
            // The second five reach the ties between denormal halves, and the floats beyond them.
            for (int lane = 0; lane < count; lane++)
                floats[lane] =
                    (index < 5 ? floats[lane] : (start + lane) << 16) + nudges[index % 5];
            vector nudged;
            memcpy(&nudged, floats, sizeof floats);
            tried.storage->store_all(halves, &nudged);
            expect_stored(tried, &nudged, (unsigned char *)halves, 1, count);
        }
    }
}

static void halves_round_to_nearest_even(void **state) {
    (void)state;
    for_each_subject(check_every_half);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(accesses_touch_only_their_elements),
        cmocka_unit_test(indexed_accesses_stay_between_their_elements),
        cmocka_unit_test(panels_turn_over_only_their_elements),
        cmocka_unit_test(strides_have_64_bits),
        cmocka_unit_test(halves_round_to_nearest_even),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#include "probes.h"

#include "probe_list.h"

#include <math.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define DECLARE(name) extern const probe name;
PROBES(DECLARE)

static bool can_run(probe_isa isa) {
#ifdef __x86_64__
    if (isa == ISA_AVX2) return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (isa == ISA_AVX512)
        return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
               __builtin_cpu_supports("avx512vl");
#endif
    return isa == ISA_PORTABLE;
}

const probe *const *usable_probes(void) {
#define ADDRESS(name) &(name),
    static const probe *const all[] = {PROBES(ADDRESS) NULL};
    const probe *const *first = all;
    while (*first && !can_run((*first)->isa)) first++;
    return first;
}

const probe_primitive *find_primitive(const probe *owner, const char *name, lane_type type) {
    for (const probe_primitive *row = owner->primitives; row->name; row++) {
        if (strcmp(row->name, name) != 0 || row->type != type) continue;
        const bool is_stand_in = strstr(name, "64") && size_of_type(row->result_type) != 8;
        return is_stand_in ? NULL : row;
    }
    return NULL;
}

number get_lane(const void *lanes, lane_type type, int index) {
    switch (type) {
    case TYPE_i32: return ((const int32_t *)lanes)[index];
    case TYPE_f32: return ((const float *)lanes)[index];
    case TYPE_i64: return ((const int64_t *)lanes)[index];
    default: return ((const double *)lanes)[index];
    }
}

void set_lane(void *lanes, lane_type type, int index, number value) {
    switch (type) {
    case TYPE_i32: ((int32_t *)lanes)[index] = (int32_t)(int64_t)value; break;
    case TYPE_f32: ((float *)lanes)[index] = (float)value; break;
    case TYPE_i64: ((int64_t *)lanes)[index] = (int64_t)value; break;
    default: ((double *)lanes)[index] = (double)value;
    }
}

bool same_number(number a, number b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

double ulp_error(number got, number exact, lane_type type) {
    const number nearest = type == TYPE_f32 ? (float)exact : (double)exact;
    if (!isfinite(got) || !isfinite(nearest) || exact == 0 || !signbit(got) != !signbit(exact))
        return same_number(got, nearest) ? 0 : INFINITY;
    const int last_place = type == TYPE_f32 ? (int)fmax(ilogbl(exact) - 23, -149)
                                            : (int)fmax(ilogbl(exact) - 52, -1074);
    return (double)ldexpl(fabsl(got - exact), -last_place);
}

double nearest_half(bool is_bfloat, float value) {
    if (!isfinite(value) || value == 0) return value;
    const int last_place =
        is_bfloat ? (int)fmax(ilogbf(value) - 7, -133) : (int)fmax(ilogbf(value) - 10, -24);
    const double nearest = ldexp(rint(ldexp(value, -last_place)), last_place);
    return fabs(nearest) < (is_bfloat ? 0x1p128 : 0x1p16) ? nearest : copysignf(INFINITY, value);
}

guarded_page map_guarded_page(void) {
    const size_t size = sysconf(_SC_PAGESIZE);
    unsigned char *pages = mmap(NULL, 3 * size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_true(pages != MAP_FAILED);
    assert_int_equal(mprotect(pages + size, size, PROT_READ | PROT_WRITE), 0);
    return (guarded_page){pages + size, pages + 2 * size};
}

void unmap_guarded_page(guarded_page page) {
    const size_t size = page.end - page.start;
    munmap(page.start - size, 3 * size);
}

// Reductions against a scalar model of their order, so that the bits must match.
#include "probes.h"

#include <math.h>
#include <string.h>

enum { MAX_COUNT = 3 * MAX_LANES + 1 };

static bool is_named(const probe_reduction *reduction, const char *name) {
    return strcmp(reduction->name, name) == 0;
}

static number identity_of(const probe_reduction *reduction) {
    if (is_named(reduction, "sum") || is_named(reduction, "prod"))
        return is_named(reduction, "prod");
    const number highest = is_float(reduction->type)     ? (number)INFINITY
                           : reduction->type == TYPE_i32 ? INT32_MAX
                                                         : INT64_MAX;
    return is_named(reduction, "min") ? highest : -highest - 1;
}

static number combine(const probe_reduction *reduction, number total, number value) {
    if (is_named(reduction, "max")) return value > total || isnan(value) ? value : total;
    if (is_named(reduction, "min")) return value < total || isnan(value) ? value : total;
    const bool adds = is_named(reduction, "sum");
    if (is_float(reduction->type))
        return adds ? (double)total + (double)value : (double)total * (double)value;
    const uint64_t a = (int64_t)total, b = (int64_t)value, wrapped = adds ? a + b : a * b;
    return reduction->type == TYPE_i32 ? (int32_t)wrapped : (int64_t)wrapped;
}

static void expect(const probe *owner, const probe_reduction *reduction, const char *what,
                   number got, number wanted) {
    if (!same_number(got, wanted))
        fail_msg("%s: %s of %s, type %d, is %La, not %La", owner->name, what, reduction->name,
                 reduction->type, got, wanted);
}

static void check(const probe *owner, const probe_reduction *reduction, const void *values,
                  int count, int kept, guarded_page page) {
    const lane_type type = reduction->type, word_type = is_float(type) ? TYPE_f64 : TYPE_i64;
    _Alignas(8) unsigned char lanes[MAX_LANES * 8], totals[MAX_LANES * 8];
    void *words = page.end - kept * 8;
    reduction->run(values, count, words, kept, lanes, totals);

    number model[MAX_LANES] = {0};
    for (int lane = 0; lane < owner->lanes; lane++) {
        model[lane] = identity_of(reduction);
        for (int at = lane; at < count && lane < kept; at += owner->lanes)
            model[lane] = combine(reduction, model[lane], get_lane(values, type, at));
        if (lane < kept)
            expect(owner, reduction, "a word", get_lane(words, word_type, lane), model[lane]);
        expect(owner, reduction, "a lane", get_lane(lanes, type, lane),
               type == TYPE_f32 ? (float)model[lane] : model[lane]);
    }
    for (int distance = owner->lanes / 2; distance > 0; distance /= 2)
        for (int lane = 0; lane < distance; lane++)
            model[lane] = combine(reduction, model[lane], model[lane + distance]);
    for (int lane = 0; lane < owner->lanes; lane++)
        expect(owner, reduction, "the total", get_lane(totals, type, lane),
               type == TYPE_f32 ? (float)model[0] : model[0]);
}

static void check_values(number (*make)(lane_type type, uint64_t *seed)) {
    const guarded_page page = map_guarded_page();
    uint64_t seed = 1;
    for (const probe *const *each = usable_probes(); *each; each++) {
        for (const probe_reduction *reduction = (*each)->reductions; reduction->name; reduction++) {
            for (int count = 0; count <= MAX_COUNT; count++) {
                _Alignas(8) unsigned char values[(MAX_COUNT + MAX_LANES) * 8];
                for (int at = 0; at < MAX_COUNT + MAX_LANES; at++)
                    set_lane(values, reduction->type, at, make(reduction->type, &seed));
                check(*each, reduction, values, count, (*each)->lanes, page);
                check(*each, reduction, values, count, 1 + count % (*each)->lanes, page);
            }
        }
    }
    unmap_guarded_page(page);
}

// Odd integers, whose products never reach zero, and floats whose sum depends on the order.
static number spread_value(lane_type type, uint64_t *seed) {
    const int64_t bits = (int64_t)(next_random(seed) | 1);
    return is_float(type) ? ldexpl(bits, (int)(next_random(seed) % 60) - 90) : bits;
}

static void lanes_combine_in_a_fixed_order(void **state) {
    (void)state;
    check_values(spread_value);
}

static number special_value(lane_type type, uint64_t *seed) {
    const uint64_t choice = next_random(seed) % 64;
    if (!is_float(type)) return choice == 0 ? INT64_MIN : choice == 1 ? INT32_MIN : -1;
    const number rare[] = {NAN, INFINITY, -INFINITY, -1e-42};
    return choice < 4 ? rare[choice] : choice % 2 ? 0.0 : -0.0;
}

static void special_values_survive(void **state) {
    (void)state;
    check_values(special_value);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lanes_combine_in_a_fixed_order),
        cmocka_unit_test(special_values_survive),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

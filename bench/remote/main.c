// wick-remote-targets measures a worker on loopback, with TLS, beside the floors of a bare socket
// and of the cipher. docs/performance.md has the method.
#include "floors.h"
#include "support/base/numbers.h"
#include "tools/measure/samples.h"
#include "tools/measure/timing.h"
#include "tools/worker/private.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <wick/profile.h>

enum { ROUNDS = 11, CALLS = 20000, WAITS = 2000, SMALL = 1024, BULK_BYTES = 256 << 20 };

// The small call of wick-targets, on one device.
typedef struct site {
    wick_device *device;
    wick_function *function;
    sample x, r, y;
} site;

// A worker and an echo. Waking a process on another processor can take far longer than switching to
// it, and the scheduler goes from one to the other, so round trips are timed with each held in
// place.
typedef enum placement { ANYWHERE, TOGETHER, APART, PLACEMENTS } placement;

typedef struct peers {
    private_worker worker;
    site far;
    int echo;
    cpu_set_t ours; // The processors for this process meanwhile.
} peers;

typedef struct stage {
    site here;
    peers at[PLACEMENTS];
    char *host;
    void *bulk;
} stage;

static wick_status open_site(site *own, const char *name) {
    TRY(wick_device_open(name, &own->device));
    sample *const all[] = {&own->x, &own->r, &own->y};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        TRY(sample_create(all[i], own->device, DTYPE_F32, &(shape){1, {SMALL}}, NULL));
        TRY(sample_fill(all[i], (value_range){-1, 1}, (int64_t)i));
    }
    return compile_formula(own->device, "y = silu(x) * r + s", &own->function);
}

static wick_status call(const site *own, int turn) {
    const wick_arg args[] = {wick_tensor(&(turn % 2 ? &own->x : &own->r)->tensor),
                             wick_tensor(&(turn % 2 ? &own->r : &own->x)->tensor), wick_float(turn),
                             wick_tensor(&own->y.tensor)};
    return wick_call(own->function, args, COUNT_OF(args), NULL);
}

static wick_status many_calls(const site *own) {
    for (int i = 0; i < CALLS; i++) TRY(call(own, i));
    return wick_synchronize(own->device, NULL);
}

static wick_status profiled_calls(const site *own) {
    wick_profile *profile;
    TRY(wick_profile_start(WICK_PROFILE_ANY, &profile));
    const wick_status status = many_calls(own);
    wick_profile_destroy(profile);
    return status;
}

// ---- The contenders ----

static wick_status asynchronous(stage *s) {
    return many_calls(&s->at[ANYWHERE].far);
}

static wick_status asynchronous_profiled(stage *s) {
    return profiled_calls(&s->at[ANYWHERE].far);
}

static wick_status local(stage *s) {
    return many_calls(&s->here);
}

static wick_status local_profiled(stage *s) {
    return profiled_calls(&s->here);
}

static wick_status calls_and_fetches(const site *own) {
    float first;
    for (int i = 0; i < WAITS; i++) {
        TRY(call(own, i));
        TRY(wick_download(own->device, &first, own->y.tensor.data, sizeof first, NULL));
    }
    return WICK_OK;
}

static wick_status waiting_together(stage *s) {
    return calls_and_fetches(&s->at[TOGETHER].far);
}

static wick_status waiting_apart(stage *s) {
    return calls_and_fetches(&s->at[APART].far);
}

static wick_status bare_together(stage *s) {
    return ping_pong(s->at[TOGETHER].echo, WAITS);
}

static wick_status bare_apart(stage *s) {
    return ping_pong(s->at[APART].echo, WAITS);
}

static wick_status upload(stage *s) {
    TRY(wick_upload(s->at[ANYWHERE].far.device, s->bulk, s->host, BULK_BYTES, NULL));
    return wick_synchronize(s->at[ANYWHERE].far.device, NULL);
}

static wick_status download(stage *s) {
    return wick_download(s->at[ANYWHERE].far.device, s->host, s->bulk, BULK_BYTES, NULL);
}

static wick_status bare_bulk(stage *s) {
    return pour(s->at[ANYWHERE].echo, s->host, BULK_BYTES);
}

static wick_status cipher(stage *s) {
    (void)s;
    return encrypt_records(BULK_BYTES);
}

static wick_status idle_spans(stage *s) {
    (void)s;
    return mark_spans(100 * CALLS);
}

// clang-format off
#define CONTENDERS(X) \
    X(asynchronous, ANYWHERE) \
    X(asynchronous_profiled, ANYWHERE) \
    X(local, ANYWHERE) \
    X(local_profiled, ANYWHERE) \
    X(idle_spans, ANYWHERE) \
    X(bare_together, TOGETHER) \
    X(waiting_together, TOGETHER) \
    X(bare_apart, APART) \
    X(waiting_apart, APART) \
    X(cipher, ANYWHERE) \
    X(bare_bulk, ANYWHERE) \
    X(upload, ANYWHERE) \
    X(download, ANYWHERE)
// clang-format on

#define MEMBER(name, placed) double name;
typedef struct times {
    CONTENDERS(MEMBER)
} times;

static void move_to(const cpu_set_t *processors) {
    sched_setaffinity(0, sizeof *processors, processors);
}

// They take turns, after a round that warms everything up.
static wick_status race(stage *s, times *out) {
#define ROW(name, placed) {name, placed, &out->name, {0}},
    struct {
        wick_status (*run)(stage *s);
        placement placed;
        double *median, rounds[ROUNDS + 1];
    } all[] = {CONTENDERS(ROW)};
    for (int round = 0; round <= ROUNDS; round++) {
        for (size_t i = 0; i < COUNT_OF(all); i++) {
            move_to(&s->at[all[i].placed].ours);
            const double start = now_microseconds();
            TRY(all[i].run(s));
            all[i].rounds[round] = now_microseconds() - start;
        }
    }
    for (size_t i = 0; i < COUNT_OF(all); i++)
        *all[i].median = median_of(all[i].rounds + 1, ROUNDS);
    return WICK_OK;
}

static void print_row(const char *name, double value, const char *unit, const char *target,
                      bool is_met) {
    printf("%-34s %11.*f %-30s %s%s\n", name, value < 1000 ? 2 : 0, value, unit, target,
           !*target ? ""
           : is_met ? ": met"
                    : ": MISSED");
}

static void print_round_trip(const char *name, double waiting, double bare) {
    print_row(name, waiting / WAITS, "us", "", true);
    print_row("  A bare TCP ping-pong", bare / WAITS, "us", "", true);
    print_row("  Their ratio", waiting / bare, "", "2", waiting <= 2 * bare);
}

static void print_times(times t) {
    const double rate = 1e6 * CALLS / t.asynchronous;
    print_row("Asynchronous calls", rate, "a second", "200,000", rate >= 200000);
    print_row("  The same calls with no worker", 1e6 * CALLS / t.local, "a second", "", true);
    print_round_trip("A call and a fetch, on one core", t.waiting_together, t.bare_together);
    print_round_trip("A call and a fetch, on two", t.waiting_apart, t.bare_apart);
    print_row("AES-128-GCM on one core", BULK_BYTES / t.cipher / 1e3, "GB/s", "", true);
    print_row("  Upload", 100 * t.cipher / t.upload, "% of that", "70", t.cipher >= 0.7 * t.upload);
    print_row("  Download", 100 * t.cipher / t.download, "% of that", "70",
              t.cipher >= 0.7 * t.download);
    print_row("  Bare TCP, with no cipher", 100 * t.cipher / t.bare_bulk, "% of that", "", true);
    // A local call has two events, and a remote one has three.
    const double here = (t.local_profiled - t.local) / CALLS / 2,
                 far = (t.asynchronous_profiled - t.asynchronous) / CALLS / 3;
    print_row("Profiling, with stopping", here, "us an event", "1", here < 1);
    print_row("  With a worker", far, "us an event", "1", far < 1);
    print_row("  When it is off", 1e3 * t.idle_spans / (100 * CALLS), "ns an event", "", true);
}

// The lowest that this process may use, or the highest.
static cpu_set_t one_of(const cpu_set_t *allowed, bool is_highest) {
    cpu_set_t chosen;
    CPU_ZERO(&chosen);
    for (int i = 0; i < CPU_SETSIZE && CPU_COUNT(&chosen) == 0; i++) {
        const int processor = is_highest ? CPU_SETSIZE - 1 - i : i;
        if (CPU_ISSET(processor, allowed)) CPU_SET(processor, &chosen);
    }
    return chosen;
}

// Every fork comes before the first connection, which has a thread.
static wick_status start_peers(stage *s, const char *device) {
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    const cpu_set_t lowest = one_of(&allowed, false);
    for (placement i = 0; i < PLACEMENTS; i++) {
        s->at[i].ours = i == ANYWHERE ? allowed : one_of(&allowed, i == APART);
        move_to(i == ANYWHERE ? &allowed : &lowest);
        TRY(echo_start(&s->at[i].echo));
        TRY(private_worker_start(NULL, &s->at[i].worker));
    }
    for (peers *each = s->at; each < s->at + PLACEMENTS; each++) {
        char name[160];
        snprintf(name, sizeof name, "%s/%.32s", each->worker.name, device);
        move_to(&each->ours);
        TRY(open_site(&each->far, name));
    }
    move_to(&allowed);
    return WICK_OK;
}

static wick_status run(stage *s, const char *device) {
    TRY(start_peers(s, device));
    TRY(open_site(&s->here, device));
    TRY(wick_alloc(s->at[ANYWHERE].far.device, BULK_BYTES, &s->bulk));
    if (!(s->host = malloc(BULK_BYTES))) return FAIL_NO_MEMORY();
    memset(s->host, 1, BULK_BYTES);
    printf("%s\n\n", wick_device_description(s->here.device));
    times taken;
    TRY(race(s, &taken));
    print_times(taken);
    return WICK_OK;
}

int main(int argc, char **argv) {
    if (argc > 2 || (argc == 2 && argv[1][0] == '-')) {
        fputs("Usage: wick-remote-targets [cpu|cuda]\n", stderr);
        return 2;
    }
    static stage s;
    const wick_status status = run(&s, argc == 2 ? argv[1] : "cpu");
    if (status != WICK_OK) fprintf(stderr, "wick-remote-targets: %s\n", wick_error_message());
    for (placement i = 0; i < PLACEMENTS; i++) private_worker_stop(&s.at[i].worker);
    return status != WICK_OK;
}

#include "forward/smi/fields.h"

#include "support/base/numbers.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <time.h>

typedef bool reader(const field *own, const gpu *subject, reading *out);

struct field {
    const char *name, *other_name, *unit;
    reader *read;
    const char *function; // NVML's.
    int which;            // Its argument, or the part of its result.
    const char *const *choices;
};

static void *nvml;

// Calls a function of NVML's, and gives whether it succeeded.
#define ASK(name, parameters, ...)                                                                 \
    (dlsym(nvml, name) && ((int(*) parameters)dlsym(nvml, name))(__VA_ARGS__) == 0)

#define WRITE(out, ...) (snprintf((out)->text, sizeof((out)->text), __VA_ARGS__) >= 0)

wick_status nvml_start(unsigned *out_count) {
    nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    if (!nvml) return FAIL(WICK_UNAVAILABLE, "this nvidia-smi is for the guests of 'wick exec'");
    return ASK("nvmlInit_v2", (void)) && ASK("nvmlDeviceGetCount_v2", (unsigned *), out_count)
               ? WICK_OK
               : FAIL(WICK_UNAVAILABLE, "the worker's GPUs cannot be listed");
}

void *nvml_handle_of(unsigned index) {
    void *handle = NULL;
    return ASK("nvmlDeviceGetHandleByIndex_v2", (unsigned, void **), index, &handle) ? handle
                                                                                     : NULL;
}

// ---- Readers ----

static bool read_index(const field *own, const gpu *subject, reading *out) {
    return WRITE(out, "%d", own->which ? subject->count : subject->index);
}

static bool read_time(const field *own, const gpu *subject, reading *out) {
    (void)own;
    (void)subject;
    struct timeval now;
    char seconds[32];
    gettimeofday(&now, NULL);
    strftime(seconds, sizeof seconds, "%Y/%m/%d %T", localtime_r(&now.tv_sec, &(struct tm){0}));
    return WRITE(out, "%s.%03d", seconds, (int)(now.tv_usec / 1000));
}

static bool read_driver(const field *own, const gpu *subject, reading *out) {
    (void)subject;
    return ASK(own->function, (char *, unsigned), out->text, sizeof out->text - 1);
}

static bool read_text(const field *own, const gpu *subject, reading *out) {
    return ASK(own->function, (void *, char *, unsigned), subject->handle, out->text,
               sizeof out->text - 1);
}

static bool read_bus(const field *own, const gpu *subject, reading *out) {
    struct {
        char legacy_name[16];
        unsigned numbers[5];
        char name[32];
    } place = {0};
    return ASK(own->function, (void *, void *), subject->handle, &place) &&
           WRITE(out, "%.32s", place.name);
}

static bool ask_numbers(const field *own, const gpu *subject, unsigned out[2]) {
    return ASK(own->function, (void *, unsigned *), subject->handle, out);
}

static bool write_number(const field *own, unsigned number, reading *out) {
    if (!own->choices) return WRITE(out, "%u", number);
    for (unsigned i = 0; own->choices[i]; i++)
        if (i == number) return WRITE(out, "%s", own->choices[i]);
    return false;
}

static bool read_number(const field *own, const gpu *subject, reading *out) {
    unsigned numbers[2] = {0};
    return ask_numbers(own, subject, numbers) && write_number(own, numbers[own->which], out);
}

static bool read_watts(const field *own, const gpu *subject, reading *out) {
    unsigned milliwatts[2] = {0};
    return ask_numbers(own, subject, milliwatts) && WRITE(out, "%.2f", milliwatts[0] / 1e3);
}

static bool read_state(const field *own, const gpu *subject, reading *out) {
    unsigned state[2] = {0};
    return ask_numbers(own, subject, state) && WRITE(out, "P%u", state[0]);
}

static bool read_sensor(const field *own, const gpu *subject, reading *out) {
    unsigned number = 0;
    return ASK(own->function, (void *, int, unsigned *), subject->handle, own->which, &number) &&
           write_number(own, number, out);
}

static bool ask_pair(const field *own, const gpu *subject, unsigned out[2]) {
    return ASK(own->function, (void *, unsigned *, unsigned *), subject->handle, out, out + 1);
}

static bool read_capability(const field *own, const gpu *subject, reading *out) {
    unsigned parts[2] = {0};
    return ask_pair(own, subject, parts) && WRITE(out, "%u.%u", parts[0], parts[1]);
}

static bool read_mode(const field *own, const gpu *subject, reading *out) {
    unsigned modes[2] = {0}; // The current one, and the one after a reset.
    return ask_pair(own, subject, modes) && write_number(own, modes[own->which], out);
}

static bool read_memory(const field *own, const gpu *subject, reading *out) {
    struct {
        unsigned version;
        unsigned long long bytes[4];
    } memory = {.version = sizeof memory | 2 << 24};
    return ASK(own->function, (void *, void *), subject->handle, &memory) &&
           WRITE(out, "%llu", (memory.bytes[own->which] + (1 << 20) - 1) >> 20);
}

// ---- The table ----

enum { TOTAL, RESERVED, FREE, USED };
enum { GRAPHICS_CLOCK, SM_CLOCK, MEMORY_CLOCK };

static const char *const switches[] = {"Disabled", "Enabled", NULL};
static const char *const compute_modes[] = {"Default", "Exclusive_Thread", "Prohibited",
                                            "Exclusive_Process", NULL};

#define GET(name) "nvmlDeviceGet" #name
// clang-format off
static const field fields[] = {
    {"timestamp", "", NULL, read_time, NULL, 0, NULL},
    {"index", "", NULL, read_index, NULL, 0, NULL},
    {"count", "", NULL, read_index, NULL, 1, NULL},
    {"driver_version", "", NULL, read_driver, "nvmlSystemGetDriverVersion", 0, NULL},
    {"name", "gpu_name", NULL, read_text, GET(Name), 0, NULL},
    {"uuid", "gpu_uuid", NULL, read_text, GET(UUID), 0, NULL},
    {"serial", "gpu_serial", NULL, read_text, GET(Serial), 0, NULL},
    {"vbios_version", "", NULL, read_text, GET(VbiosVersion), 0, NULL},
    {"pci.bus_id", "gpu_bus_id", NULL, read_bus, GET(PciInfo_v3), 0, NULL},
    {"pcie.link.gen.current", "", NULL, read_number, GET(CurrPcieLinkGeneration), 0, NULL},
    {"pcie.link.gen.max", "", NULL, read_number, GET(MaxPcieLinkGeneration), 0, NULL},
    {"pcie.link.width.current", "", NULL, read_number, GET(CurrPcieLinkWidth), 0, NULL},
    {"pcie.link.width.max", "", NULL, read_number, GET(MaxPcieLinkWidth), 0, NULL},
    {"compute_cap", "", NULL, read_capability, GET(CudaComputeCapability), 0, NULL},
    {"compute_mode", "", NULL, read_number, GET(ComputeMode), 0, compute_modes},
    {"persistence_mode", "", NULL, read_number, GET(PersistenceMode), 0, switches},
    {"display_mode", "", NULL, read_number, GET(DisplayMode), 0, switches},
    {"display_active", "", NULL, read_number, GET(DisplayActive), 0, switches},
    {"mig.mode.current", "", NULL, read_mode, GET(MigMode), 0, switches},
    {"mig.mode.pending", "", NULL, read_mode, GET(MigMode), 1, switches},
    {"ecc.mode.current", "", NULL, read_mode, GET(EccMode), 0, switches},
    {"ecc.mode.pending", "", NULL, read_mode, GET(EccMode), 1, switches},
    {"pstate", "", NULL, read_state, GET(PerformanceState), 0, NULL},
    {"memory.total", "", "MiB", read_memory, GET(MemoryInfo_v2), TOTAL, NULL},
    {"memory.reserved", "", "MiB", read_memory, GET(MemoryInfo_v2), RESERVED, NULL},
    {"memory.used", "", "MiB", read_memory, GET(MemoryInfo_v2), USED, NULL},
    {"memory.free", "", "MiB", read_memory, GET(MemoryInfo_v2), FREE, NULL},
    {"utilization.gpu", "", "%", read_number, GET(UtilizationRates), 0, NULL},
    {"utilization.memory", "", "%", read_number, GET(UtilizationRates), 1, NULL},
    {"fan.speed", "", "%", read_number, GET(FanSpeed), 0, NULL},
    {"temperature.gpu", "", NULL, read_sensor, GET(Temperature), 0, NULL},
    {"power.draw", "", "W", read_watts, GET(PowerUsage), 0, NULL},
    {"power.limit", "", "W", read_watts, GET(PowerManagementLimit), 0, NULL},
    {"enforced.power.limit", "", "W", read_watts, GET(EnforcedPowerLimit), 0, NULL},
    {"clocks.current.graphics", "clocks.gr", "MHz", read_sensor, GET(ClockInfo), GRAPHICS_CLOCK, NULL},
    {"clocks.current.sm", "clocks.sm", "MHz", read_sensor, GET(ClockInfo), SM_CLOCK, NULL},
    {"clocks.current.memory", "clocks.mem", "MHz", read_sensor, GET(ClockInfo), MEMORY_CLOCK, NULL},
    {"clocks.max.graphics", "clocks.max.gr", "MHz", read_sensor, GET(MaxClockInfo), GRAPHICS_CLOCK, NULL},
    {"clocks.max.sm", "", "MHz", read_sensor, GET(MaxClockInfo), SM_CLOCK, NULL},
    {"clocks.max.memory", "clocks.max.mem", "MHz", read_sensor, GET(MaxClockInfo), MEMORY_CLOCK, NULL},
};
// clang-format on

const field *field_named(const char *name) {
    for (const field *each = fields; each < fields + COUNT_OF(fields); each++)
        if (strcmp(each->name, name) == 0 || (*name && strcmp(each->other_name, name) == 0))
            return each;
    return NULL;
}

const char *field_name(const field *own) {
    return own->name;
}

const char *field_unit(const field *own) {
    return own->unit;
}

void fields_print_names(void) {
    for (size_t i = 0; i < COUNT_OF(fields); i++) puts(fields[i].name);
}

reading field_read(const field *own, const gpu *subject) {
    reading found = {.exists = true};
    return own->read(own, subject, &found) ? found : (reading){"N/A", false};
}

reading cuda_version(void) {
    int version = 0;
    reading found = {"N/A", false};
    found.exists = ASK("nvmlSystemGetCudaDriverVersion_v2", (int *), &version) &&
                   WRITE(&found, "%d.%d", version / 1000, version % 1000 / 10);
    return found;
}

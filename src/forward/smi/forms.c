#include "forward/smi/forms.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void print_query_header(const query *wanted) {
    for (size_t i = 0; i < wanted->count; i++) {
        printf("%s%s", i ? ", " : "", field_name(wanted->columns[i]));
        if (field_unit(wanted->columns[i])) printf(" [%s]", field_unit(wanted->columns[i]));
    }
    puts("");
}

void print_query_row(const query *wanted, const gpu *subject) {
    for (size_t i = 0; i < wanted->count; i++) {
        const reading value = field_read(wanted->columns[i], subject);
        const char *unit = field_unit(wanted->columns[i]);
        printf(value.exists ? "%s%s" : "%s[%s]", i ? ", " : "", value.text);
        if (value.exists && unit && wanted->has_units) printf(" %s", unit);
    }
    puts("");
}

static reading value_of(const gpu *subject, const char *name) {
    return field_read(field_named(name), subject);
}

void print_listed(const gpu *subject) {
    printf("GPU %d: %s (UUID: %s)\n", subject->index, value_of(subject, "name").text,
           value_of(subject, "uuid").text);
}

// ---- The plain form ----

#define RULE                                                                                       \
    "+-----------------------------------------+------------------------+----------------------+"

// A whole number, with its unit.
static reading rounded(const gpu *subject, const char *name, const char *unit) {
    reading value = value_of(subject, name);
    if (value.exists)
        snprintf(value.text, sizeof value.text, "%.0f%s", strtod(value.text, NULL), unit);
    return value;
}

static const char *on_or_off(const gpu *subject, const char *name) {
    const reading value = value_of(subject, name);
    return !value.exists ? "N/A" : strcmp(value.text, "Enabled") == 0 ? "On" : "Off";
}

void print_table_header(const char *worker) {
    const reading driver = value_of(&(gpu){0}, "driver_version");
    printf("The GPUs of wick's worker %s. 'wick info --worker' shows who is using them.\n", worker);
    puts(RULE);
    printf("| NVIDIA-SMI %-22s Driver Version: %-14s CUDA Version: %-8s |\n", driver.text,
           driver.text, cuda_version().text);
    puts(RULE);
    puts("| GPU  Name                 Persistence-M | Bus-Id          Disp.A |                  "
         "ECC |");
    puts("| Fan  Temp   Perf          Pwr:Usage/Cap |           Memory-Usage | GPU-Util  Compute "
         "M. |");
    puts("|=========================================+========================+====================="
         "=|");
}

void print_table_row(const gpu *subject) {
    printf("| %3d  %-29.29s %4s | %18s %3s | %20s |\n", subject->index,
           value_of(subject, "name").text, on_or_off(subject, "persistence_mode"),
           value_of(subject, "pci.bus_id").text, on_or_off(subject, "display_active"),
           on_or_off(subject, "ecc.mode.current"));
    printf("|%4s %5s %5s %14s / %6s | %10s / %9s | %7s %12.12s |\n",
           rounded(subject, "fan.speed", "%").text, rounded(subject, "temperature.gpu", "C").text,
           value_of(subject, "pstate").text, rounded(subject, "power.draw", "W").text,
           rounded(subject, "enforced.power.limit", "W").text,
           rounded(subject, "memory.used", "MiB").text,
           rounded(subject, "memory.total", "MiB").text,
           rounded(subject, "utilization.gpu", "%").text, value_of(subject, "compute_mode").text);
    puts(RULE);
}

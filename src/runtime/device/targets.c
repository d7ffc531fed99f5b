// The target descriptions are here, and not with their devices, because a remote device and a call
// that only infers layouts must plan for hardware that this process never opens.
#include "runtime/device/device.h"

static const target_description cpu = {
    .lanes = 16,
    .has_cheap_shuffles = true,
    .tile_side = 32,
    .thin_tile_length = 256,
    .split_rows = {{1 << 18, 64}, {1 << 22, INT64_MAX}},
    .split_columns = {{1 << 13, 8192}, {1 << 16, INT64_MAX}},
    .sort_tile_length = 1 << 15,
    .sort_digit_bits = 11,
    .eager = {.checks_integer_division = true,
              .variance_in_double = true,
              .rms_norm_keeps_format = true,
              .widens_threshold = true,
              .widens_exponent = true,
              .unchecked_half_fills = true},
};

// A GPU takes hundreds of blocks to fill, so it splits rows sooner.
static const target_description cuda = {
    .lanes = 16,
    .vectors_span_rows = true,
    .tile_side = 32,
    .thin_tile_length = 256,
    .split_rows = {{1 << 16, 256}, {1 << 22, INT64_MAX}},
    .split_columns = {{1 << 11, 1024}, {1 << 13, 8192}, {1 << 16, INT64_MAX}},
    .sort_tile_length = 4096,
    .sort_digit_bits = 9,
    .eager = {.widens_statistics = true,
              .inference_statistics = true,
              .widens_coefficients = true,
              .widens_addcmul_integers = true},
};

const target_description *target_of(DLDeviceType kind) {
    return kind == kDLCPU ? &cpu : &cuda;
}

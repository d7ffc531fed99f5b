// Small files, made byte by byte without the code under test.
#pragma once

#include "testing.h"

// A set-up that also makes the temporary folder the working directory.
int enter_temporary_folder(void **state);
#define FOLDER_TEST(test)                                                                          \
    cmocka_unit_test_setup_teardown(test, enter_temporary_folder, remove_temporary_folder)

// One entry of a safetensors header.
#define TENSOR(name, dtype, shape, offsets)                                                        \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

void put_bytes(const char *path, const void *bytes, size_t size);
void put_text(const char *path, const char *text);
// The data of both counts up from byte 0.
void put_npy(const char *path, int version, const char *header, size_t data_size);
void put_safetensors(const char *path, const char *header, size_t data_size);

// Both results last until the next call.
const char *text_of(const char *path);
const char *names_in(const char *folder); // Sorted, with a space between them.

// Text that came through a web page, a PDF or a word processor, which typeset its ASCII.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Puts back spaces, signs and quotes, and drops what is invisible. Returns the new length.
size_t pasted_to_ascii(char *data, size_t length);

// Reads one UTF-8 character, and returns its length. That is 0 for ASCII or a broken sequence.
size_t pasted_decode(const char *at, size_t available, uint32_t *out_code);

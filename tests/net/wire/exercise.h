// Runs circuits, greetings and joinings in this process, on any bytes. It is also the libFuzzer
// target.
#pragma once

#include <stddef.h>
#include <stdint.h>

// Two honest circuits, and the bytes choose when each writes, reads, and loses its socket with
// whatever was on the way. It aborts unless every byte arrives once, and gives the number of cuts.
size_t exercise_honest_circuits(const uint8_t *choices, size_t size);
// One circuit, whose peer sends any segments.
void exercise_lying_peer(const uint8_t *choices, size_t size);
// A worker is greeted with these fields, and the rest follows as segments.
void exercise_greeting(const uint8_t *fields, size_t size);
// The listener's answer to a client, and the client's claim to a worker.
void exercise_joining(const uint8_t *words, size_t size);

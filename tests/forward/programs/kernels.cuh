// The double knows these by name: see ../double/kernels.c.
#pragma once

#include <cassert>
#include <cstdio>
#include <cstring>

extern "C" __global__ void scale(float *values, float factor, int count);
__global__ void add(int *total, int amount);
__global__ void nap(int milliseconds);
__global__ void say(int number);
__global__ void insist(int truth);
__global__ void nothing();

// Writes its other arguments end to end.
template <class... Values> __global__ void echo(char *out, Values... values) {
    ((memcpy(out, &values, sizeof values), out += sizeof values), ...);
}

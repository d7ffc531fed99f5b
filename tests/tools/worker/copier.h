// A client that copies random bytes to a worker's CPU, and back.
#pragma once

#include "tools/worker/private.h"

enum { COPIER_BYTES = (9 << 20) + 700001 };

typedef struct copier {
    wick_device *device;
    char *there, *sent, *fetched;
    uint64_t seed;
} copier;

copier copier_on(wick_device *device, uint64_t seed);
copier connect_to(const private_worker *far);
// These make round trips until one goes by stripes.
void await_stripes(copier *own);
copier striped_to(const private_worker *far);
void hang_up(copier *own);

wick_status upload(copier *own, size_t bytes);
bool fetches_what_was_sent(copier *own, size_t bytes);
bool round_trip(copier *own, size_t bytes);

int first_socket(const copier *own);
uint64_t carried_by(int socket);
uint64_t unstriped_in_a_round_trip(copier *own);

// A test of that worker, whose clients ask for three stripes.
int wish_for_three(void **state);
#define WITH(far, test) cmocka_unit_test_prestate_setup_teardown(test, wish_for_three, NULL, &(far))

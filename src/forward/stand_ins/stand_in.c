// One of NVIDIA's libraries, as a program finds it. It is built once for each, with LIBRARY as its
// id and NAMES as a file that has NAME(...) for every function in its list.
//
// The loader binds each name straight to the core's function if there is one, so a call costs
// nothing here.
#include "forward/stand_ins/stand_in.h"

typedef int any_function(void);

#define NAME(name)                                                                                 \
    EXPORTED __attribute__((weak)) any_function wick_guest_##name;                                 \
    static int refuse_##name(void) {                                                               \
        static atomic_bool was_said;                                                               \
        return wick_guest_refuse(LIBRARY, #name, &was_said);                                       \
    }                                                                                              \
    __attribute__((used)) static any_function *choose_##name(void) {                               \
        return wick_guest_##name ? wick_guest_##name : refuse_##name;                              \
    }                                                                                              \
    EXPORTED __attribute__((ifunc("choose_" #name))) any_function name;
#include NAMES

// The descriptors of cuDNN's backend API, as both ends know them.
//
// A descriptor's digest is of the calls that made it. A call's key is the digest that it leads to,
// and an answer is filed under its call's key. The worker works out the same keys for the
// descriptors that it builds by itself, so its answers about those serve for the program's.
#pragma once

#include "forward/codes.h"
#include "forward/digest_map.h"

// FORWARD_DESCRIPTOR has a verb, the descriptor's number, the key, and flags. Then, by verb:
enum {
    VERB_CREATE,   // its type
    VERB_SET,      // a setting, and the number of each handle or descriptor in it
    VERB_FINALIZE, //
    VERB_GET,      // a query, and the number of each descriptor that is to be filled
    VERB_COUNT
};

enum {
    // The key is the same in every run that makes the same calls.
    KEY_IS_LASTING = 1,
    // The guest has answered the program already. The request ends with the digest of that answer.
    ANSWER_IS_KNOWN = 2,
};

// An answer is a status. After a failure come cuDNN's words for it. After a query's success come
// the count, or NO_COUNT if cuDNN wrote none, and the values. A reply has the size of the call's
// answer, that answer, and then records of the answers that the worker expects the program to want
// next.
#define NO_COUNT INT64_MIN
enum { MOST_ERROR_BYTES = 2048 };

// The arguments of cudnnBackendSetAttribute, with a digest in place of each handle or descriptor.
typedef struct setting {
    int32_t name, type;
    int64_t count;
    const char *values; // Or NULL. They are not aligned.
} setting;

// Those of cudnnBackendGetAttribute.
typedef struct query {
    int32_t name, type;
    int64_t most;
    int32_t has_room, has_count; // Whether each of the two pointers is given.
} query;

static inline bool is_object_type(int type) {
    return type == TYPE_HANDLE || type == TYPE_DESCRIPTOR;
}

// SIZE_MAX for a count that is negative or too large to send.
size_t size_of_setting(setting own);
size_t size_of_room(query own);

// A recipe is a descriptor's settings, one after another.
void put_setting(text *out, setting own);
bool get_setting(decoder *in, setting *out);
digest part_of(setting own, int64_t index);

digest key_of_new(int type, int device);
digest key_of_set(digest before, setting own);
digest key_of_final(digest before);
// A query that fills descriptors goes on with key_of_target, for each of them in turn.
digest key_of_query(digest source, query own);
digest key_of_target(digest key, digest target);
digest digest_of_filled(digest key, int64_t index);

// It leaves out the words for a failure, which may hold an address.
digest digest_of_answer(decoder answer);
// Whether cuDNN would give that status again for the same call. It may not after a lack of memory.
bool is_repeatable(int status);

// ---- The three operations of a convolution, which are made of the same parts ----

enum { PART_X, PART_W, PART_Y, PART_CONVOLUTION, CONVOLUTION_PARTS };
enum { CONVOLUTION_KINDS = 3 };

// Each is -1 for any other type of descriptor, or any other attribute.
int convolution_kind(int type);
int convolution_part(int type, int name);
bool is_convolution_factor(int type, int name); // Its alpha or its beta.

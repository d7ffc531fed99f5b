// Seeded damage to good text.
#include "testing.h"

#include "compiler/formats/exercise.h"

#include <string.h>

enum { ROUNDS = 20000, CAPACITY = 4096 };

static const char formula[] = "a, b = (x[..., 1:-1:2] ** -2.5e-3).chunk(2, dim=-1)  # halves\n"
                              "p -= F.gelu(a, approximate='tanh').to(torch.half) // 0x1f\n"
                              "return where(~(a >= b), p.T, \\\n float('inf')), [1j, None][0]\n";

static const char ir[] =
    "graph(%x.1 : Float(2, SS(-2), strides=[3, 1], requires_grad=0, device=cuda:0), %i : int):\n"
    "  %1 : int[] = prim::Constant[value=[2, -1]]()\n"
    "  %2 : Double(1, device=cpu) = prim::Constant[value={-2.5}](), scope: a/b # a.py:1:0\n"
    "  %3 : Half(3) = prim::Constant[value=<Tensor>]()\n"
    "  %4 : complex = prim::Constant[value=1.-2.j]()\n"
    "  %5 : Tensor, %6 : Tensor? = prim::ConstantChunk[chunks=2, dim=0](%x.1)\n"
    "  %7 : Tensor = aten::to(%5, %i, %i, %i, %i)\n"
    "  %8 : (Tensor, List[int]) = prim::TupleConstruct(%7, %1)\n"
    "  return (%8, %2)\n";

static const char log_text[] = "12:00:01 [rank0]:\x1b[1m[DEBUG a.cpp:1]\x1b[0m <GRAPH_EXPORT>\r\n"
                               "12:00:02 [rank0]:[DEBUG a.cpp:1] graph(%x : Float(2)):\n"
                               "12:00:02 [rank1]:[DEBUG a.cpp:1] <GRAPH_EXPORT>\n"
                               "12:00:03 [rank0]:[DEBUG a.cpp:1]   %y : Tensor = aten::neg(%x)\n"
                               "12:00:03 [rank0]:[DEBUG a.cpp:1]   return (%y)\n"
                               "12:00:04 [rank0]:[DEBUG a.cpp:1] </GRAPH_EXPORT>\n";

static size_t mutate(char *bytes, size_t length, uint64_t *seed) {
    static const char marks[] = "()[]{},:=%*-.'\"\\#?<>\n\r 019ej\x1b";
    const size_t at = next_random(seed) % length, from = next_random(seed) % length;
    const size_t span = 1 + next_random(seed) % 12;
    switch (next_random(seed) % 8) {
    case 0: bytes[at] = (char)next_random(seed); return length;
    case 1: return at + 1;
    case 2:
    case 3:
        if (at + span >= length) return length;
        memmove(bytes + at, bytes + at + span, length - at - span);
        return length - span;
    case 4:
    case 5:
        memmove(bytes + at + span, bytes + at, length - at);
        memmove(bytes + at, bytes + from, span);
        return length + span;
    default: bytes[at] = marks[next_random(seed) % sizeof marks]; return length;
    }
}

static void survives_damage(void **state) {
    const char *original = *state;
    uint64_t seed = 1;
    int built = 0;
    for (int round = 0; round < ROUNDS; round++) {
        char bytes[CAPACITY] = {0};
        size_t length = stpcpy(bytes, original) - bytes;
        for (int i = 0; i <= round % 3; i++) length = mutate(bytes, length, &seed);
        built += exercise(bytes, length);
    }
    // Both outcomes must be common, or the damage is testing little.
    assert_in_range(built, ROUNDS / 100, ROUNDS - ROUNDS / 100);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(survives_damage, (void *)formula),
        cmocka_unit_test_prestate(survives_damage, (void *)ir),
        cmocka_unit_test_prestate(survives_damage, (void *)log_text),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

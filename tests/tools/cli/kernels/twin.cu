// Compiled twice, this gives one name with two layouts.
struct Options {
    int words[WORDS];
};
static __global__ void twin(Options options, int *out) { *out = options.words[0]; }
void LAUNCH(int *out) { twin<<<1, 1>>>({}, out); }

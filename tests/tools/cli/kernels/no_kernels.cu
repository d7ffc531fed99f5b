__device__ int counter = 3;
__constant__ float table[4];
__device__ float lookup(int i) { return table[i] + counter; }
int main() { return 0; }

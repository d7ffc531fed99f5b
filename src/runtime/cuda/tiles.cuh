// What passes whole vectors between the threads of a block, in the shared memory at `shared.tile`.
// Every thread of the block must call these together.

// A team of threads holds Height x Length elements in two ways. For memory, each has vectors of W
// lanes that run across the tile. For arithmetic, each has vectors of V lanes that run along it,
// either all in one row of the tile or spread over its rows. Pitch elements of shared memory hold
// each group of V columns.
template <int Height, int Length, int Team, int Pitch, bool InOneRow, class S, int V, int W> struct tile {
    typedef typename S::bits bits;
    enum { GROUPS = Length / V, VECTORS = Height * GROUPS / Team, ACROSS_VECTORS = VECTORS * V / W };

    DEVICE bits *at(exchange &shared, u32 across, u32 along) {
        return (bits *)shared.tile + (threadIdx.x / Team * GROUPS + along / V) * Pitch + along % V * Height + across;
    }
    DEVICE bits *across_vector(exchange &shared, int j) {
        const u32 number = j * Team + threadIdx.x % Team;
        return at(shared, number % (Height / W) * W, number / (Height / W));
    }
    DEVICE bits *along_vector(exchange &shared, int u) {
        constexpr u32 ROW_THREADS = InOneRow ? Team / Height : GROUPS;
        const u32 number = (InOneRow ? 0 : u * Team) + threadIdx.x % Team;
        return at(shared, number / ROW_THREADS, (number % ROW_THREADS + (InOneRow ? u * ROW_THREADS : 0)) * V);
    }

    // Each of these passes as many tiles as it takes, one after another.
    template <int U, int J> DEVICE void read(pack<S, V> (&to)[U], const pack<S, W> (&from)[J], exchange &shared) {
        UNROLL for (int pass = 0; pass < U / VECTORS; pass++) {
            __syncthreads();
            UNROLL for (int j = 0; j < ACROSS_VECTORS; j++) from[pass * ACROSS_VECTORS + j].store(across_vector(shared, j));
            __syncthreads();
            UNROLL for (int u = 0; u < VECTORS; u++) to[pass * VECTORS + u].load_strided(along_vector(shared, u), Height, V);
        }
    }
    template <int J, int U> DEVICE void write(pack<S, W> (&to)[J], const pack<S, V> (&from)[U], exchange &shared) {
        UNROLL for (int pass = 0; pass < U / VECTORS; pass++) {
            __syncthreads();
            UNROLL for (int u = 0; u < VECTORS; u++) from[pass * VECTORS + u].store_strided(along_vector(shared, u), Height, V);
            __syncthreads();
            UNROLL for (int j = 0; j < ACROSS_VECTORS; j++) to[pass * ACROSS_VECTORS + j].load(across_vector(shared, j));
        }
    }
};

// Combines, lane by lane and for them all, the threads whose numbers are equal modulo `width`. That
// is Width, or if Width is 0, any number up to 32. Warp k then sees to lane k.
template <int R, int Width, int V, class T> DEVICE void down_columns(T (&lanes)[V], u32 width, exchange &shared) {
    if constexpr (Width < THREADS) {
        T *values = (T *)shared.tile;
        __syncthreads();
        UNROLL for (int k = 0; k < V; k++) values[k * THREADS + threadIdx.x] = lanes[k];
        __syncthreads();
        if constexpr (Width > 32) {
            UNROLL for (int k = 0; k < V; k++) {
                lanes[k] = values[k * THREADS + threadIdx.x % Width];
                UNROLL for (int other = Width; other < THREADS; other += Width)
                    lanes[k] = combine<R>(lanes[k], values[k * THREADS + threadIdx.x % Width + other]);
            }
        } else {
            T *results = (T *)shared.halves[shared.turn ^= 1];
            const u32 warp = threadIdx.x / 32, own = threadIdx.x % 32, used = 32 / width * width;
            if (warp < V) {
                T sum = identity<R, T>();
                _Pragma("unroll 4") for (u32 other = own; other < THREADS; other += used)
                    sum = combine<R>(sum, values[warp * THREADS + other]);
                _Pragma("unroll 1") for (u32 distance = width; distance < used; distance *= 2)
                    accumulate<R>(sum, own + distance < used, __shfl_down_sync(~0U, sum, distance));
                results[threadIdx.x] = sum;
            }
            __syncthreads();
            UNROLL for (int k = 0; k < V; k++) lanes[k] = results[k * 32 + threadIdx.x % width];
        }
    }
}

// A block's results for V columns, which another block will read.
template <class T, int V> struct partial : packed<T, V> {
    MEMBER void keep(const T (&lanes)[V]) {
        partial made;
        UNROLL for (int k = 0; k < V; k++) made.words[k] = lanes[k];
        *this = made;
    }
    // It reads past the first-level cache, which does not see other multiprocessors' stores.
    template <int R, class Wide> MEMBER void add_to(Wide (&sums)[V]) const {
        typedef typename either<(sizeof(partial) >= 16), uint4, T>::type piece;
        union { piece pieces[sizeof(partial) / sizeof(piece)]; T lanes[V]; } loaded;
        UNROLL for (int i = 0; i < sizeof(partial) / sizeof(piece); i++) loaded.pieces[i] = __ldcg((const piece *)this + i);
        UNROLL for (int k = 0; k < V; k++) sums[k] = combine<R>(sums[k], (Wide)loaded.lanes[k]);
    }
};

// Starts to bring the address into the second-level cache, which takes no register.
DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

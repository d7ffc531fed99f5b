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

// Starts to bring the address into the second-level cache, which takes no register. Each thread's
// request takes a cycle of its own, even if its neighbours name the same sector.
DEVICE void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

// Starts to copy a vector to shared memory, which from Ampere on takes no register either. The copies
// that a thread starts between two calls of close_stage are a stage.
template <class S, int V> DEVICE void copy_later(pack<S, V> &to, const typename S::bits *from, bool is_aligned) {
#if __CUDA_ARCH__ >= 800
    const u64 place = __cvta_generic_to_shared(&to), source = __cvta_generic_to_global(from);
    if (is_aligned) {
        if constexpr (sizeof to == 16) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"l"(place), "l"(source) : "memory");
        else asm volatile("cp.async.ca.shared.global [%0], [%1], %2;" ::"l"(place), "l"(source), "n"((int)sizeof to) : "memory");
        return;
    }
#endif
    pack<S, V> loaded;
    if (is_aligned) loaded.load(from);
    else loaded.load_strided(from, 1, V);
    to = loaded;
}

DEVICE void close_stage() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for the earliest of the thread's last so many stages.
template <int Stages> DEVICE void await_stage() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_group %0;" ::"n"(Stages - 1) : "memory");
#endif
}

// A prefetch that a warp makes as one request. It is a copy of an element to `spare`, in shared memory,
// that nothing reads. Only aligned words can be copied, so it takes the start of the element's word.
template <class T> DEVICE void touch(const T *address, u32 *spare) {
#if __CUDA_ARCH__ >= 800
    const u64 word = (u64)__cvta_generic_to_global(address) & (sizeof(T) < 4 ? ~3ULL : ~0ULL);
    asm volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 4, %2;" ::"l"((u64)__cvta_generic_to_shared(spare)), "l"(word),
                 "n"(sizeof(T) < 4 ? (int)sizeof(T) : 4));
#endif
}

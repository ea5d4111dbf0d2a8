// Fused multiply-adds on registers alone: the most float32 arithmetic that one thread can do.

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif

// Enough independent sums to hide the latency of every FMA unit, and few enough for the registers.
#if defined(__AVX512F__) || defined(__aarch64__)
#define CHAINS 24
#else
#define CHAINS 12
#endif

typedef float Vector __attribute__((ext_vector_type(LANES)));

long flops_per_step(void) { return 2 * LANES * CHAINS; }

float multiply_add(long steps, float scale, float shift) {
    // Lanes that start equal would let the compiler compute just one of them.
    Vector start;
    for (int lane = 0; lane < LANES; lane++) start[lane] = shift + lane;
    Vector sums[CHAINS];
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) sums[chain] = start * (float)(chain + 2);
    for (long step = 0; step < steps; step++) {
#pragma unroll
        for (int chain = 0; chain < CHAINS; chain++) sums[chain] = sums[chain] * scale + shift;
    }
    // Every lane reaches the result, so the compiler can drop none.
    Vector total = 0;
#pragma unroll
    for (int chain = 0; chain < CHAINS; chain++) total += sums[chain];
    float result = 0;
    for (int lane = 0; lane < LANES; lane++) result += total[lane];
    return result;
}

// Reads memory and does nothing else with it: the most bytes that one thread can take in.

typedef unsigned long Line __attribute__((ext_vector_type(8)));

static inline __attribute__((always_inline)) unsigned long
sum_streams(const Line *lines, long count, int streams, long ahead) {
    long length = count / streams;
    Line sum = 0;
    for (long line = 0; line < length; line++) {
#pragma unroll
        for (int stream = 0; stream < streams; stream++) {
            const Line *address = lines + stream * length + line;
            if (ahead) __builtin_prefetch(address + ahead);
            sum += *address;
        }
    }
    return __builtin_reduce_add(sum);
}

// The sum of `count` cache lines, read as 1, 2, 4 or 8 runs side by side. Each run is prefetched
// `ahead` lines early, unless that is 0.
unsigned long sum_lines(const Line *lines, long count, long streams, long ahead) {
#define CASE(n) \
    case n: return ahead ? sum_streams(lines, count, n, ahead) : sum_streams(lines, count, n, 0)
    switch (streams) {
        CASE(1);
        CASE(2);
        CASE(4);
        CASE(8);
    }
    return 0;
}

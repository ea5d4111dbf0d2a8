/* The bulk of a CRC-32 at the speed of memory. zlib's would add a tenth to the start of a model. */
#include <stdint.h>

#if defined(__x86_64__)
#include <immintrin.h>

/* Replaces `count` blocks of 64 bytes by one that leaves the same remainder, with CRC-32's first 32
 * bits already inverted. `count` is at least 1. */
__attribute__((target("pclmul"))) void tc_fold_crc(const __m128i *data, int64_t count,
                                                   __m128i *folded) {
  /* x^480 and x^544 modulo the polynomial, reflected and shifted by one: they carry the later and
   * the earlier half of a lane on by one block. */
  const __m128i powers = _mm_set_epi64x(0x1c6e41596, 0x154442bd4);
  __m128i lanes[4];
  for (int lane = 0; lane < 4; lane++) lanes[lane] = _mm_loadu_si128(data++);
  lanes[0] ^= _mm_cvtsi32_si128(-1);
  while (--count)
    for (int lane = 0; lane < 4; lane++)
      lanes[lane] = _mm_clmulepi64_si128(lanes[lane], powers, 0x00) ^
                    _mm_clmulepi64_si128(lanes[lane], powers, 0x11) ^ _mm_loadu_si128(data++);
  for (int lane = 0; lane < 4; lane++) _mm_storeu_si128(folded + lane, lanes[lane]);
}
#endif

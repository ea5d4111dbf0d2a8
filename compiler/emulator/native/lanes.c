/* Instructions that move values between the lanes of a warp. */
#include "device.h"

static void check_full_mask(uint32_t mask, const char *name) {
  if (mask != UINT32_MAX)
    fault(LAUNCH_FAILED, "%s names the lanes 0x%08x; only whole warps are modelled", name, mask);
}

/* The variants are in instructions.py, in this order. */
enum { BUTTERFLY, UP, DOWN, INDEX };

/* shfl.sync: operands are the member mask, the value, and the manual's b and c. */
static void shuffle(Registers *const *lanes, int mode) {
  for (int lane = 0; lane < 32; lane++) {
    const uint32_t *operands = lanes[lane]->in.words;
    int b = operands[2] & 31, clamp = operands[3] & 31, segment = operands[3] >> 8 & 31;
    int first = lane & segment, limit = first | (clamp & ~segment);
    int sources[] = {lane ^ b, lane - b, lane + b, first | (b & ~segment)};
    int source = sources[mode];
    bool in_range = mode == UP ? source >= limit : source <= limit;
    lanes[lane]->out[0] = lanes[in_range ? source : lane]->in.words[1];
    lanes[lane]->out[1] = in_range;
  }
}

INSTRUCTION(tc_shuffle) {
  check_full_mask(registers->in.words[0], "a shuffle");
  join_warp("a shuffle", shuffle, registers, variant, site);
}

/* ds_bpermute_b32: operands are four times the lane to read from, and the value. */
static void permute(Registers *const *lanes, int variant) {
  for (int lane = 0; lane < device.warp_size; lane++)
    lanes[lane]->out[0] = lanes[lanes[lane]->in.words[0] / 4 & (device.warp_size - 1)]->in.words[1];
}

INSTRUCTION(tc_permute) { join_warp("a shuffle", permute, registers, variant, site); }

/* ds_swizzle_b32 with bit masks, which act within 32 lanes. The variant holds and, or and xor. */
static void swizzle(Registers *const *lanes, int masks) {
  for (int lane = 0; lane < device.warp_size; lane++) {
    int source = (((lane & masks) | masks >> 5) ^ masks >> 10) & 31;
    lanes[lane]->out[0] = lanes[(lane & 32) | source]->in.words[0];
  }
}

INSTRUCTION(tc_swizzle) { join_warp("a shuffle", swizzle, registers, variant, site); }

/* v_mbcnt: adds the mask's bits below this lane to a base. The variant is the mask's first lane. */
INSTRUCTION(tc_count_lower_lanes) {
  uint64_t lower = (UINT64_C(1) << thread_index % device.warp_size) - 1;
  uint32_t mask = registers->in.words[0] & (uint32_t)(lower >> variant);
  registers->out[0] = registers->in.words[1] + __builtin_popcount(mask);
}

static void synchronize(Registers *const *lanes, int variant) { order_warp_accesses(); }

/* The variant says whether there is a member mask. */
INSTRUCTION(tc_warp_barrier) {
  if (variant) check_full_mask(registers->in.words[0], "a warp barrier");
  join_warp("a warp barrier", synchronize, registers, variant, site);
}

/* Matrix instructions. docs/emulator.md names the source of each layout.
 *
 * Each gathers its operands from the lanes into whole matrices, multiplies those, and hands the
 * result out again. B is kept with its depth first.
 */
#include <string.h>

#include "device.h"

/* The variants are in instructions.py, in this order. */
typedef enum { F16, BF16, TF32, F32 } Element;

typedef struct {
  float a[32][16], b[16][32], c[32][32];
} Product;

INLINE float from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

INLINE int size_of(Element type) { return type == F16 || type == BF16 ? 2 : 4; }

/* The operands' element number `index`, counted from the first of A. */
INLINE float element(const Registers *lane, Element type, int index) {
  if (type == F32) return from_bits(lane->in.words[index]);
  /* The unit ignores the low 13 bits of a tf32 operand. */
  if (type == TF32) return from_bits(lane->in.words[index] & 0xFFFFE000);
  uint16_t bits;
  memcpy(&bits, lane->in.bytes + 2 * index, sizeof bits);
  if (type == BF16) return from_bits((uint32_t)bits << 16);
  _Float16 half;
  memcpy(&half, &bits, sizeof half);
  return half;
}

typedef float Floats __attribute__((ext_vector_type(8), aligned(4)));

INLINE void multiply(Product *product, int rows, int columns, int depth) {
  for (int row = 0; row < rows; row++)
    for (int column = 0; column < columns; column += 8) {
      Floats *sums = (Floats *)&product->c[row][column];
      for (int k = 0; k < depth; k++)
        *sums = __builtin_elementwise_fma((Floats)product->a[row][k],
                                          *(Floats *)&product->b[k][column], *sums);
    }
}

INLINE void give(Registers *lane, int index, float value) {
  memcpy(&lane->out[index], &value, sizeof value);
}

/* mma.sync m16n8k16 on halves, and m16n8k8 on tf32: four registers of A, two of B, four of C.
 * Four lanes form a group, and a register holds `packed` neighbours along the depth. */
INLINE void mma(Registers *const *lanes, Element type) {
  Product product;
  int packed = 4 / size_of(type), half_depth = 4 * packed;
  for (int lane = 0; lane < 32; lane++) {
    int group = lane / 4, member = lane % 4;
    for (int part = 0; part < packed; part++) {
      int k = member * packed + part;
      for (int r = 0; r < 4; r++)
        product.a[group + r % 2 * 8][k + r / 2 * half_depth] =
            element(lanes[lane], type, r * packed + part);
      for (int r = 0; r < 2; r++)
        product.b[k + r * half_depth][group] = element(lanes[lane], type, (4 + r) * packed + part);
    }
    for (int r = 0; r < 4; r++)
      product.c[group + r / 2 * 8][2 * member + r % 2] = element(lanes[lane], F32, 6 + r);
  }
  multiply(&product, 16, 8, 2 * half_depth);
  for (int lane = 0; lane < 32; lane++)
    for (int r = 0; r < 4; r++)
      give(lanes[lane], r, product.c[lane / 4 + r / 2 * 8][2 * (lane % 4) + r % 2]);
}

static void any_mma(Registers *const *lanes, int type) {
  type == F16 ? mma(lanes, F16) : type == BF16 ? mma(lanes, BF16) : mma(lanes, TF32);
}

INSTRUCTION(tc_mma) { join_warp("mma.sync", any_mma, registers, variant, site); }

/* Lane 8m + r gives the address of row r of matrix m. Register m of a lane then gets two
 * neighbours in a row of that matrix, or in a column if the variant, their count, is negative. */
static void load_matrices(Registers *const *lanes, int variant) {
  for (int matrix = 0; matrix < (variant < 0 ? -variant : variant); matrix++) {
    uint16_t rows[8][8];
    for (int row = 0; row < 8; row++) {
      act_as_lane(8 * matrix + row);
      memcpy(rows[row], warp_shared_load(lanes[8 * matrix + row]->in.pointers[0], 16), 16);
    }
    for (int lane = 0; lane < 32; lane++) {
      int group = lane / 4, pair = 2 * (lane % 4);
      uint32_t low = variant < 0 ? rows[pair][group] : rows[group][pair];
      uint32_t high = variant < 0 ? rows[pair + 1][group] : rows[group][pair + 1];
      lanes[lane]->out[matrix] = high << 16 | low;
    }
  }
}

INSTRUCTION(tc_load_matrices) { join_warp("ldmatrix", load_matrices, registers, variant, site); }

/* Results come in runs of four rows, which go round the groups of `size` lanes. */
INLINE int mfma_row(int size, int lane, int r) {
  return r / 4 * 4 * (64 / size) + lane / size * 4 + r % 4;
}

/* A square MFMA of one block. A lane holds `packed` neighbours along the depth of A and of B. */
INLINE void mfma(Registers *const *lanes, Element type, int size) {
  Product product;
  int packed = type == F32 ? 1 : 4, results = size * size / 64;
  int first_of_c = 2 * packed * size_of(type) / 4;
  for (int lane = 0; lane < 64; lane++) {
    for (int part = 0; part < packed; part++) {
      int k = lane / size * packed + part;
      product.a[lane % size][k] = element(lanes[lane], type, part);
      product.b[k][lane % size] = element(lanes[lane], type, packed + part);
    }
    for (int r = 0; r < results; r++)
      product.c[mfma_row(size, lane, r)][lane % size] = element(lanes[lane], F32, first_of_c + r);
  }
  multiply(&product, size, size, 64 / size * packed);
  for (int lane = 0; lane < 64; lane++)
    for (int r = 0; r < results; r++)
      give(lanes[lane], r, product.c[mfma_row(size, lane, r)][lane % size]);
}

INLINE void sized_mfma(Registers *const *lanes, int type, int size) {
  type == F16    ? mfma(lanes, F16, size)
  : type == BF16 ? mfma(lanes, BF16, size)
                 : mfma(lanes, F32, size);
}

static void mfma_16(Registers *const *lanes, int type) { sized_mfma(lanes, type, 16); }
static void mfma_32(Registers *const *lanes, int type) { sized_mfma(lanes, type, 32); }

INSTRUCTION(tc_mfma_16) { join_warp("an MFMA", mfma_16, registers, variant, site); }
INSTRUCTION(tc_mfma_32) { join_warp("an MFMA", mfma_32, registers, variant, site); }

/* RDNA 3, in waves of 32. A lane holds a whole row of A and a whole column of B, and the halves of
 * the wave take the even and the odd rows of the result. */
INLINE void wmma(Registers *const *lanes, Element type) {
  Product product;
  for (int lane = 0; lane < 16; lane++) {
    if (memcmp(lanes[lane]->in.bytes, lanes[lane + 16]->in.bytes, 64)) {
      act_as_lane(lane + 16);
      fault(LAUNCH_FAILED, "a WMMA needs the same A and B in lanes %d and %d", lane, lane + 16);
    }
    for (int k = 0; k < 16; k++) {
      product.a[lane][k] = element(lanes[lane], type, k);
      product.b[k][lane] = element(lanes[lane], type, 16 + k);
    }
  }
  for (int lane = 0; lane < 32; lane++)
    for (int r = 0; r < 8; r++)
      product.c[2 * r + lane / 16][lane % 16] = element(lanes[lane], F32, 16 + r);
  multiply(&product, 16, 16, 16);
  for (int lane = 0; lane < 32; lane++)
    for (int r = 0; r < 8; r++) give(lanes[lane], r, product.c[2 * r + lane / 16][lane % 16]);
}

static void any_wmma(Registers *const *lanes, int type) {
  type == F16 ? wmma(lanes, F16) : wmma(lanes, BF16);
}

INSTRUCTION(tc_wmma) { join_warp("a WMMA", any_wmma, registers, variant, site); }

/* Arithmetic that the host lacks, or on which it would trap. */
#include <string.h>

#include "device.h"

EXPORT void tc_check_division(int is_undefined) {
  if (is_undefined) fault(LAUNCH_FAILED, "an integer division by zero, or one that overflows");
}

EXPORT _Noreturn void tc_trap(void) { fault(LAUNCH_FAILED, "a trap, or unreachable code"); }

/* ex2.approx.ftz and v_exp_f32, which give zero in place of a subnormal number. */
INSTRUCTION(tc_flushing_exp2) {
  float value;
  memcpy(&value, registers->in.words, sizeof value);
  value = value < -126 ? 0 : __builtin_exp2f(value);
  memcpy(registers->out, &value, sizeof value);
}

/* cvt to tf32. The variants are in instructions.py, in this order. */
enum { TIES_AWAY, TIES_TO_EVEN, TOWARDS_ZERO };

INSTRUCTION(tc_round_to_tf32) {
  uint32_t bits = registers->in.words[0];
  uint32_t increments[] = {0x1000, 0xFFF + (bits >> 13 & 1), 0};
  bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  registers->out[0] = (is_nan ? 0x7FFFFFFF : bits + increments[variant]) & 0xFFFFE000;
}

/* The nearest 16-bit float with that many bits of fraction, ties to even. */
static uint16_t narrow(double value, int fraction_bits) {
  uint64_t bits;
  memcpy(&bits, &value, sizeof bits);
  uint16_t sign = bits >> 48 & 0x8000, infinity = 0x7FFF >> fraction_bits << fraction_bits;
  if (value != value) return sign | 0x7FFF;
  int bias = (1 << (14 - fraction_bits)) - 1;
  int exponent = (int)(bits >> 52 & 0x7FF) - 1023 + bias;
  int dropped = 52 - fraction_bits + (exponent < 1 ? 1 - exponent : 0);
  if (dropped > 53) return sign;
  uint64_t one = UINT64_C(1), significand = bits % (one << 52) + (one << 52);
  uint64_t is_odd = significand >> dropped & 1;
  uint64_t kept = (significand + (one << (dropped - 1)) - 1 + is_odd) >> dropped;
  /* The significand's leading bit, and any carry out of it, add to the exponent. */
  uint64_t magnitude = kept + ((uint64_t)(exponent < 1 ? 0 : exponent - 1) << fraction_bits);
  return sign | (magnitude < infinity ? magnitude : infinity);
}

/* Both hosts pass a bfloat16 in the register in which they pass a _Float16. */
static _Float16 in_float_register(uint16_t bits) {
  _Float16 value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* What LLVM calls for conversions that the host has no instruction for. */
EXPORT _Float16 __truncdfhf2(double value) { return in_float_register(narrow(value, 10)); }
EXPORT _Float16 __truncsfhf2(float value) { return in_float_register(narrow(value, 10)); }
EXPORT _Float16 __truncdfbf2(double value) { return in_float_register(narrow(value, 7)); }
EXPORT _Float16 __truncsfbf2(float value) { return in_float_register(narrow(value, 7)); }

EXPORT float __extendhfsf2(_Float16 half) {
  uint16_t bits;
  memcpy(&bits, &half, sizeof bits);
  int exponent = bits >> 10 & 31, fraction = bits & 0x3FF;
  float magnitude = (1024 + fraction) * 0x1p-25f * (1u << exponent);
  if (exponent == 0) magnitude = fraction * 0x1p-24f;
  if (exponent == 31) magnitude = fraction ? __builtin_nanf("") : __builtin_inff();
  return bits & 0x8000 ? -magnitude : magnitude;
}

EXPORT double __extendhfdf2(_Float16 half) { return __extendhfsf2(half); }

// Elementary functions on all lanes. float32 uses inlined polynomials (Chebyshev fits, good to a few
// units in the last place); float64 is for accuracy, not speed, and calls the C library per lane.
#pragma once

#include "lanes.h"

namespace gesr::GESR_ISA {

constexpr float kInfinity = __builtin_inff(), kNan = __builtin_nanf("");
constexpr float kHalfPi = 1.57079637f, kInversePi = 0.318309873f;
constexpr float kLn2High = 0x1.62e4p-1f, kLn2Low = 0x1.7f7d1cp-20f;
constexpr float kRounder = 0x1.8p23f;  // adding it leaves the nearest integer in the low bits
constexpr float kMaxAngle = 2e4f;      // the range reduction of sin and cos is exact up to here
constexpr uint32_t kSignBit = 0x80000000u;

// Two terms to each of Horner's steps, which halves the chain of instructions that wait for one another.
GESR_INLINE Floats polynomial(Floats, float first) { return splat(first); }

template <class... Rest>
GESR_INLINE Floats polynomial(Floats x, float first, float second, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) return second * x + first;
  else return polynomial(x, rest...) * (x * x) + (second * x + first);
}

GESR_INLINE Floats abs(Floats x) { return from_bits(bits(x) & ~kSignBit); }
GESR_INLINE Floats times_sign_of(Floats x, Floats sign) { return from_bits(bits(x) ^ (bits(sign) & kSignBit)); }

GESR_INLINE Floats exp(Floats x) {
  // Past these limits the result is 0 or infinite anyway. NaN passes through both.
  x = lesser(splat(89.f), greater(splat(-104.f), x));
  Floats shifted = x * 1.44269502f + kRounder, n = shifted - kRounder;
  Floats r = x - n * kLn2High - n * kLn2Low;
  Floats e = polynomial(r, 1.f, 1.f, 0.5f, 0.166665763f, 0.0416665561f, 0.00836319476f, 0.00139262038f);
#if defined(__AVX512F__) && GESR_VECTOR_BYTES == 64
  return GESR_X86(scalef, e, n);
#else
  // 2^n goes on in two halves, since it may itself be out of range where the product is not.
  Bits whole = bits(shifted) << 22, half = whole & 0xff800000u;
  return e * from_bits(half + 0x3f800000u) * from_bits(whole + whole - half + 0x3f800000u);
#endif
}

GESR_INLINE Floats log(Floats x) {
  Ints exponent = Ints(bits(x) - 0x3f3504f3u) >> 23;  // leaves a mantissa in [sqrt(1/2), sqrt(2))
  Floats r = from_bits(bits(x) - (Bits(exponent) << 23)) - 1.f;
  Floats n = to_floats(exponent);
  Floats tail = polynomial(r, -0.49999997f, 0.333336711f, -0.250011474f, 0.199720502f,
                           -0.165884882f, 0.14834787f, -0.141596466f, 0.0878726542f);
  Floats result = tail * (r * r) + n * kLn2Low + r + n * kLn2High;
  result = x < kInfinity ? result : x;
  return x > 0.f ? result : (x == 0.f ? splat(-kInfinity) : splat(kNan));
}

// sin(r) for r within pi/2 of 0, negated where `odd` is.
GESR_INLINE Floats small_sine(Floats r, Bits odd) {
  r = from_bits(bits(r) ^ (odd << 31));
  Floats u = r * r;
  return polynomial(u, -0.166666657f, 0.00833324064f, -0.000198225927f, 2.63428251e-06f) * (u * r) + r;
}

GESR_INLINE Floats reduced_sine(Floats x, Floats turns, Bits odd) {
  return small_sine(x - turns * 0x1.92p+1f - turns * 0x1.fb4p-11f - turns * 0x1.444p-23f - turns * 0x1.68c234p-38f, odd);
}

// The `near_` functions need |x| <= kMaxAngle.
GESR_INLINE Floats near_sin(Floats x) {
  Floats shifted = x * kInversePi + kRounder;
  return reduced_sine(x, shifted - kRounder, bits(shifted));
}

GESR_INLINE Floats near_cos(Floats x) {
  Floats shifted = (x * kInversePi + 0.5f) + kRounder;
  return reduced_sine(x, (shifted - kRounder) - 0.5f, bits(shifted));
}

// sin(|x| + phase * pi) for any x, by Payne and Hanek's reduction: 1 / pi is split into parts of 28
// bits, whose products with a float are exact in a double, and each product loses its even part.
GESR_APART Floats far_sine(Floats x, double phase) {
  const Floats size = abs(x);
  WideDoubles turns = WideDoubles{} + phase;
  auto add = [&](Floats factor, double part) GESR_LAMBDA {
    const WideDoubles product = GESR_CONVERT(factor, WideDoubles) * part;
    turns += product - ((product + 0x1p53) - 0x1p53);
  };
  // Beyond these sizes the product is all even, and too large to be rounded like that.
  add(size < 0x1p52f ? size : Floats{}, 0x517cc1bp-28);
  add(size < 0x1p80f ? size : Floats{}, 0x727220ap-56);
  add(size < 0x1p108f ? size : Floats{}, 0x94fe13ap-84);
  add(size, 0xbe8fa9ap-112), add(size, 0x6ee06dbp-140), add(size, 0x14acc9ep-168), add(size, 0x21c820fp-196);
  const WideDoubles whole = (turns + 0x1.8p52) - 0x1.8p52;
  return small_sine(GESR_CONVERT((turns - whole) * 3.141592653589793, Floats), bits(GESR_CONVERT(whole, Floats) + kRounder));
}

GESR_INLINE Floats far_sin(Floats x) { return times_sign_of(far_sine(x, 0), x); }
GESR_INLINE Floats far_cos(Floats x) { return far_sine(x, 0.5); }

GESR_INLINE Floats pow(Floats a, Floats b) {
  Floats magnitude = a == 1.f ? a : exp(b * log(abs(a)));
  // A negative base needs a whole exponent. From 2^23 on, every float is whole.
  Floats size = abs(b), shifted = size < 0x1p23f ? size + 0x1p23f : size;
  Floats fraction = size < 0x1p23f ? (shifted - 0x1p23f) - size : Floats{};
  Floats odd = size < 0x1p24f ? from_bits(bits(shifted) << 31) : Floats{};
  Floats negative = fraction == 0.f ? times_sign_of(magnitude, odd) : splat(kNan);
  return b == 0.f ? splat(1.f) : (a < 0.f ? negative : magnitude);
}

GESR_INLINE Floats tanh(Floats x) {
  Floats size = abs(x), u = x * x;
  Floats small = polynomial(u, -0.333333105f, 0.13330476f, -0.0533871092f, 0.0179887451f) * (u * x) + x;
  return size < 0.5f ? small : times_sign_of(1.f - 2.f / (exp(size + size) + 1.f), x);
}

// asin(|x|) up to 1/2; beyond it asin(sqrt((1 - |x|) / 2)), which is half of acos(|x|).
GESR_INLINE Floats folded_asin(Floats size) {
  Floats u = size > 0.5f ? 0.5f - 0.5f * size : size * size;
  Floats s = size > 0.5f ? sqrt(u) : size;
  return polynomial(u, 0.166666731f, 0.0749885514f, 0.0450013801f, 0.0265545417f, 0.0380850248f) * (u * s) + s;
}

GESR_INLINE Floats asin(Floats x) {
  Floats size = abs(x), angle = folded_asin(size);
  return times_sign_of(size > 0.5f ? kHalfPi - 2.f * angle : angle, x);
}

GESR_INLINE Floats acos(Floats x) {
  Floats size = abs(x), angle = times_sign_of(folded_asin(size), x);
  return size > 0.5f ? (x < 0.f ? 2.f * (angle + kHalfPi) : 2.f * angle) : kHalfPi - angle;
}

GESR_INLINE Floats atan(Floats x) {
  Floats size = abs(x), s = size > 1.f ? 1.f / size : size, u = s * s;
  Floats angle = polynomial(u, -0.333333224f, 0.199986815f, -0.142570451f, 0.108657591f,
                            -0.0800968185f, 0.0489143208f, -0.0200267471f, 0.00386673887f) * (u * s) + s;
  return times_sign_of(size > 1.f ? kHalfPi - angle : angle, x);
}

GESR_INLINE Floats erf(Floats x) {
  Floats size = lesser(splat(4.f), abs(x));
  Floats small = x * polynomial(x * x, 1.12837911f, -0.37612626f, 0.112835944f, -0.0268542115f,
                                0.00518908724f, -0.00080168643f, 7.87587487e-05f);
  Floats log_erfc = polynomial(size - 1.f, -1.8496058f, -2.63895345f, -0.843204141f, -0.0413113348f,
                               0.0097325379f, -0.00180944882f, 0.000224030489f, -1.32723617e-05f);
  return size < 1.f ? small : times_sign_of(1.f - exp(log_erfc), x);
}

// Half of exp(|x|), which is finite for a little longer than exp(|x|) is.
GESR_INLINE Floats half_exp(Floats x) {
  Floats root = exp(0.5f * abs(x));
  return (0.5f * root) * root;
}

GESR_INLINE Floats sinh(Floats x) {
  Floats half = half_exp(x), u = x * x;
  Floats small = polynomial(u, 1.f / 6, 1.f / 120, 1.f / 5040, 1.f / 362880) * (u * x) + x;
  return u < 1.f ? small : times_sign_of(half - 0.25f / half, x);
}

GESR_INLINE Floats cosh(Floats x) {
  Floats half = half_exp(x);
  return half + 0.25f / half;
}

GESR_INLINE Floats log10(Floats x) { return log(x) * 0.434294482f; }

GESR_INLINE Floats cbrt(Floats x) {
  Floats size = abs(x), root = exp(log(size) * (1.f / 3));
  Floats newton = root + (size / (root * root) - root) * (1.f / 3);  // NaN at 0 and infinity
  return times_sign_of(newton == newton ? newton : root, x);
}

GESR_INLINE Floats atan2(Floats y, Floats x) {
  Floats ratio = abs(y) == abs(x) ? (y == 0.f ? Floats{} : splat(1.f)) : abs(y / x), angle = atan(ratio);
  return times_sign_of(times_sign_of(splat(1.f), x) < 0.f ? 2.f * kHalfPi - angle : angle, y);
}

// As a multiple of the longer side, so that no square overflows.
GESR_INLINE Floats hypot(Floats a, Floats b) {
  Floats x = abs(a), y = abs(b), longer = x > y ? x : y, ratio = x == y ? splat(1.f) : (x > y ? y : x) / longer;
  return x == kInfinity ? x : (y == kInfinity ? y : longer * sqrt(1.f + ratio * ratio));
}

#define GESR_PER_LANE(name, function) \
  GESR_INLINE Doubles name(Doubles x) { return each_lane(x, [](double a) { return GESR_LIBM(function)(a); }); }
GESR_PER_LANE(abs, fabs) GESR_PER_LANE(sqrt, sqrt) GESR_PER_LANE(exp, exp) GESR_PER_LANE(log, log)
GESR_PER_LANE(near_sin, sin) GESR_PER_LANE(near_cos, cos) GESR_PER_LANE(far_sin, sin) GESR_PER_LANE(far_cos, cos)
GESR_PER_LANE(tanh, tanh) GESR_PER_LANE(asin, asin) GESR_PER_LANE(acos, acos) GESR_PER_LANE(atan, atan)
GESR_PER_LANE(erf, erf) GESR_PER_LANE(sinh, sinh) GESR_PER_LANE(cosh, cosh) GESR_PER_LANE(log10, log10)
GESR_PER_LANE(cbrt, cbrt)
#undef GESR_PER_LANE

#define GESR_PER_LANE(name) \
  GESR_INLINE Doubles name(Doubles a, Doubles b) { \
    return each_lane(a, b, [](double x, double y) { return GESR_LIBM(name)(x, y); }); \
  }
GESR_PER_LANE(pow) GESR_PER_LANE(atan2) GESR_PER_LANE(hypot)
#undef GESR_PER_LANE

}  // namespace gesr::GESR_ISA

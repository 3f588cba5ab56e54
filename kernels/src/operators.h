// The value and the derivatives of each operator.
#pragma once

#include "maths.h"

namespace gesr::GESR_ISA {

// X(name, id, arity, the value v of arguments a and b, dv/da, dv/db). tests/test_operators.py checks
// the rows against gesr_jax/language/operators.py.
#define GESR_OPERATORS(X) \
  X(kAdd, 3, 2, a + b, one, one) \
  X(kSub, 4, 2, a - b, one, -one) \
  X(kMul, 5, 2, a * b, b, a) \
  X(kDiv, 6, 2, a / b, one / b, -v / b) \
  X(kPow, 7, 2, pow(a, b), a == zero ? (b == one ? one : zero) : b * v / a, a == zero ? zero : v * log(a)) \
  X(kMin, 8, 2, a == a ? lesser(a, b) : a, v == a ? one : zero, v == a ? zero : one) \
  X(kMax, 9, 2, a == a ? greater(a, b) : a, v == a ? one : zero, v == a ? zero : one) \
  X(kSquare, 10, 1, a * a, a + a, zero) \
  X(kCube, 11, 1, a * a * a, T(3) * a * a, zero) \
  X(kSqrt, 12, 1, sqrt(a), T(0.5) / v, zero) \
  X(kExp, 13, 1, exp(a), v, zero) \
  X(kExpNeg, 14, 1, exp(-a), -v, zero) \
  X(kLog, 15, 1, log(a), one / a, zero) \
  X(kSin, 16, 1, sin<kFar>(a), cos<kFar>(a), zero) \
  X(kCos, 17, 1, cos<kFar>(a), -sin<kFar>(a), zero) \
  X(kTan, 18, 1, sin<kFar>(a) / cos<kFar>(a), one + v * v, zero) \
  X(kTanh, 19, 1, tanh(a), one - v * v, zero) \
  X(kAbs, 20, 1, abs(a), a > zero ? one : (a < zero ? -one : zero), zero) \
  X(kAsin, 21, 1, asin(a), one / sqrt(one - a * a), zero) \
  X(kAcos, 22, 1, acos(a), -one / sqrt(one - a * a), zero) \
  X(kAtan, 23, 1, atan(a), one / (one + a * a), zero) \
  X(kErf, 24, 1, erf(a), T(1.1283791670955126) * exp(-a * a), zero) \
  X(kStep, 25, 1, a > zero ? one : greater(zero, a), zero, zero) \
  X(kRelu, 26, 1, greater(zero, a), a > zero ? one : zero, zero) \
  X(kSinh, 27, 1, sinh(a), cosh(a), zero) \
  X(kCosh, 28, 1, cosh(a), sinh(a), zero) \
  X(kLog10, 29, 1, log10(a), T(0.4342944819032518) / a, zero) \
  X(kSigmoid, 30, 1, one / (one + exp(-a)), v * (one - v), zero) \
  X(kCbrt, 31, 1, cbrt(a), one / (T(3) * v * v), zero) \
  X(kInv, 46, 1, one / a, -v * v, zero) \
  X(kNeg, 47, 1, -a, -one, zero) \
  X(kHypot, 62, 2, hypot(a, b), a / v, b / v) \
  X(kAtan2, 63, 2, atan2(a, b), b / (a * a + b * b), -a / (a * a + b * b))

#define GESR_ID(name, id, ...) name = id,
#define GESR_BIT(name, id, ...) | uint64_t(1) << id
#define GESR_BINARY_BIT(name, id, arity, ...) | uint64_t(arity == 2) << id
enum Operator : int32_t { GESR_OPERATORS(GESR_ID) };
constexpr uint64_t kOperatorBits = 0 GESR_OPERATORS(GESR_BIT);
constexpr uint64_t kBinaryBits = ~uint64_t(0) << kFirstBinaryCustom GESR_OPERATORS(GESR_BINARY_BIT);

GESR_INLINE bool is_operator(int32_t token) { return uint32_t(token) < 64 && (kOperatorBits >> token & 1); }
GESR_INLINE int arity(int32_t token) { return 1 + int(kBinaryBits >> token & 1); }
GESR_ANYWHERE constexpr bool is_periodic(int32_t token) { return token >= kSin && token <= kTan; }

// kFar says that an angle is past kMaxAngle.
template <bool kFar, class V> GESR_INLINE V sin(V a) { return kFar ? far_sin(a) : near_sin(a); }
template <bool kFar, class V> GESR_INLINE V cos(V a) { return kFar ? far_cos(a) : near_cos(a); }

#define GESR_RETURN(name, id, arity, value, by_a, by_b) \
  if constexpr (kToken == name) { \
    if constexpr (kPart == kValue) return value; \
    else if constexpr (kPart == kByFirst) return by_a; \
    else return by_b; \
  } else

enum Part { kValue, kByFirst, kBySecond };

// An operator's value, for which `v` may be anything, or one of its derivatives.
template <class T, int kToken, int kPart, bool kFar = false>
GESR_INLINE Vector<T> compute([[maybe_unused]] Vector<T> v, [[maybe_unused]] Vector<T> a, [[maybe_unused]] Vector<T> b) {
  [[maybe_unused]] const Vector<T> zero{}, one = splat(T(1));
  GESR_OPERATORS(GESR_RETURN) return zero;
}

#define GESR_LOOP(name, part, far) \
  return loop([](V v, V a, V b) GESR_LAMBDA { return compute<T, name, part, far>(v, a, b); });
#define GESR_CASE(name, id, arity, ...) \
  case name: \
    if constexpr (kIsDerivative && arity == 2) { if (side) GESR_LOOP(name, kBySecond, false) } \
    if constexpr (is_periodic(name)) { if (far) GESR_LOOP(name, kPart, true) } \
    GESR_LOOP(name, kPart, false)

// loop(f) with f(value, a, b) -> the value, or the derivative in argument `side`. It picks the
// operator once, so that a whole tile of rows runs without a branch.
template <class T, bool kIsDerivative, class Loop>
GESR_INLINE void with_operator(int32_t token, [[maybe_unused]] int side, bool far, Loop loop) {
  using V = Vector<T>;
  constexpr int kPart = kIsDerivative ? kByFirst : kValue;
  switch (token) { GESR_OPERATORS(GESR_CASE) }
}

}  // namespace gesr::GESR_ISA

// The lanes of a warp. Each runs the machine's code on its own rows, and all take the same branches.
#pragma once

#include <math.h>
#include <string.h>

#include "../contract.h"

#define GESR_LIBM(name) ::name
#define GESR_CONVERT(x, Type) Type(x)

namespace gesr::GESR_ISA {

// All that the device provides: cuda.cu for a GPU, emulator.cc for the tests.
GESR_CODE int lane();
GESR_CODE void meet();  // waits for all lanes, and lets each see what the others wrote
template <class Value> GESR_CODE Value from_lane(Value value, int other);
template <class Value> GESR_CODE Value from_partner(Value value, int gap);  // the lane whose number differs in these bits
GESR_CODE bool in_any_lane(bool holds);
GESR_CODE int64_t take_ticket(int64_t* counter);

using Floats = float;
using Doubles = double;
using WideDoubles = double;
using Bits = uint32_t;
using Ints = int32_t;
template <class T> using Vector = T;

constexpr int kWarpLanes = 32;
constexpr int kBlockRows = kTileRows;
constexpr int kSumBlocks = 1;
constexpr int kMostUnrolledParameters = 0;
template <class T> constexpr int kLanes = kWarpLanes;

// 32 neighbouring rows, of which a lane only ever touches its own. So they need no `meet`.
template <class T>
struct Stored {
  T rows[kWarpLanes];

  Stored(const Stored&) = delete;
  GESR_INLINE operator T() const { return rows[lane()]; }
  GESR_INLINE T operator=(T value) { return rows[lane()] = value; }
  GESR_INLINE void operator+=(T value) { rows[lane()] += value; }
  GESR_INLINE void operator-=(T value) { rows[lane()] -= value; }
};

template <class To, class From>
GESR_INLINE To reread(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

GESR_INLINE Bits bits(float x) { return reread<Bits>(x); }
GESR_INLINE float from_bits(Bits x) { return reread<float>(x); }
GESR_INLINE float to_floats(Ints x) { return float(x); }
GESR_INLINE float sqrt(float x) { return ::sqrtf(x); }

// For the C library's functions, which are long and seldom needed.
template <class T, class F> GESR_APART T each_lane(T x, F f) { return f(x); }
template <class F> GESR_APART double each_lane(double x, double y, F f) { return f(x, y); }

// Pairs add the same two numbers, so all lanes end with the same bits.
template <class T>
GESR_INLINE double total(T x) {
  for (int gap = kWarpLanes / 2; gap; gap /= 2) x += from_partner(x, gap);
  return x;
}

// Transposing as it adds, it takes the shuffles of two totals.
template <class T>
GESR_INLINE void four_totals(const T (&x)[4], double (&totals)[4]) {
  auto fold = [](T even, T odd, int gap) { return (lane() & gap ? odd : even) + from_partner(lane() & gap ? even : odd, gap); };
  const T low = fold(x[0], x[1], 1), high = fold(x[2], x[3], 1);
  T sum = fold(low, high, 2);
  for (int gap = 4; gap < kWarpLanes; gap *= 2) sum += from_partner(sum, gap);
  for (int k = 0; k < 4; ++k) totals[k] = from_lane(sum, k);
}

template <class Value> GESR_INLINE void share(Value& value) { value = from_lane(value, 0); }

template <class F>
GESR_INLINE void once(F f) {
  meet();
  if (lane() == 0) f();
  meet();
}

template <class F>
GESR_INLINE bool ask_once(F f) {
  int answer = 0;
  once([&] { answer = f(); });
  return from_lane(answer, 0);
}

template <class Count, class F>
GESR_INLINE void each(Count count, F f) {
  meet();
  GESR_NO_UNROLL for (Count i = lane(); i < count; i += kWarpLanes) f(i);
  meet();
}

GESR_INLINE int count_nonzero(const int32_t* values, int count) {
  int nonzero = 0;
  GESR_NO_UNROLL for (int at = 0; at < count; ++at) nonzero += values[at] != 0;
  return nonzero;
}

template <class T>
GESR_INLINE void copy(T* to, const T* from, int count) { each(count, [&](int i) { to[i] = from[i]; }); }

// The first `count` rows of a block.
template <class T>
GESR_INLINE void copy_rows(T* to, const Stored<T>* block, int64_t count) {
  for (int u = 0; u < kBlockRows / kWarpLanes; ++u)
    if (const int row = u * kWarpLanes + lane(); row < count) to[row] = block[u];
}

}  // namespace gesr::GESR_ISA

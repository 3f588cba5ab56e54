// Vector types of the width that this translation unit is compiled for.
//
// The machine is compiled once per instruction set, into the namespace GESR_ISA. Code in that
// namespace uses no template or inline function of the standard library: the linker keeps one copy
// of each, and could hand the AVX-512 copy to a processor without it.
#pragma once

#include "machine.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

#define GESR_LIBM(name) __builtin_##name
#define GESR_CONVERT(x, Type) __builtin_convertvector(x, Type)

namespace gesr::GESR_ISA {

#ifndef GESR_VECTOR_BYTES
#define GESR_VECTOR_BYTES 16
#endif

// An instruction on floats. Without the mask, GCC 12 warns about its own AVX-512 header.
#if defined(__AVX512F__) && GESR_VECTOR_BYTES == 64
#define GESR_X86(name, ...) _mm512_maskz_##name##_ps(0xffff, __VA_ARGS__)
#elif defined(__AVX__) && GESR_VECTOR_BYTES == 32
#define GESR_X86(name, ...) _mm256_##name##_ps(__VA_ARGS__)
#elif defined(__x86_64__) && GESR_VECTOR_BYTES == 16
#define GESR_X86(name, ...) _mm_##name##_ps(__VA_ARGS__)
#endif

typedef float Floats __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef double WideDoubles __attribute__((vector_size(2 * GESR_VECTOR_BYTES)));  // one for each float
typedef uint32_t Bits __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(GESR_VECTOR_BYTES)));

template <class T> struct VectorOf;
template <> struct VectorOf<float> { typedef float type __attribute__((vector_size(GESR_VECTOR_BYTES))); };
template <> struct VectorOf<double> { typedef double type __attribute__((vector_size(GESR_VECTOR_BYTES))); };
template <class T> using Vector = typename VectorOf<T>::type;
template <class T> using Stored = Vector<T>;

constexpr int kBlockRows = kCpuBlockRows;
constexpr int kSumBlocks = 2;  // independent sums hide the latency of addition
constexpr int kMostUnrolledParameters = 6;
template <class T> constexpr int kLanes = GESR_VECTOR_BYTES / sizeof(T);

GESR_INLINE Bits bits(Floats x) { return Bits(x); }
GESR_INLINE Floats from_bits(Bits x) { return Floats(x); }
GESR_INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }

template <class F> GESR_INLINE void once(F f) { f(); }
template <class F> GESR_INLINE auto ask_once(F f) { return f(); }
template <class Value> GESR_INLINE void share(Value&) {}

template <class F>
GESR_INLINE void each(int64_t count, F f) {
  for (int64_t i = 0; i < count; ++i) f(i);
}

GESR_INLINE int count_nonzero(const int32_t* values, int count) {
  typedef int32_t FourInts __attribute__((vector_size(16)));
  FourInts four, zeros = {};
  int at = 0, nonzero = count;
  for (; at + 4 <= count; at += 4) __builtin_memcpy(&four, values + at, sizeof four), zeros -= four == 0;
  for (; at < count; ++at) nonzero -= values[at] == 0;
  return nonzero - (zeros[0] + zeros[1] + zeros[2] + zeros[3]);
}

template <class T>
GESR_INLINE void copy(T* to, const T* from, int count) { __builtin_memcpy(to, from, count * sizeof(T)); }

// The first `count` rows of a block.
template <class T>
GESR_INLINE void copy_rows(T* to, const Stored<T>* block, int64_t count) {
  if (count < kBlockRows) return void(__builtin_memcpy(to, block, count * sizeof(T)));
  for (int u = 0; u < kBlockRows / kLanes<T>; ++u) __builtin_memcpy(to + u * kLanes<T>, block + u, sizeof *block);
}

template <class F>
GESR_INLINE Doubles each_lane(Doubles x, Doubles y, F f) {
  for (int lane = 0; lane < kLanes<double>; ++lane) x[lane] = f(x[lane], y[lane]);
  return x;
}

template <class V, class F>
GESR_INLINE V each_lane(V x, F f) {
  for (size_t lane = 0; lane < sizeof(V) / sizeof(x[0]); ++lane) x[lane] = f(x[lane]);
  return x;
}

GESR_INLINE double total(Doubles x) {
  double sum = 0;
  for (int lane = 0; lane < kLanes<double>; ++lane) sum += x[lane];
  return sum;
}

typedef float FourFloats __attribute__((vector_size(16)));

// The sums of every fourth lane.
GESR_INLINE FourFloats folded(Floats x) {
  FourFloats parts[sizeof(Floats) / sizeof(FourFloats)];
  __builtin_memcpy(parts, &x, sizeof x);
  if constexpr (sizeof x == 64) return (parts[0] + parts[2]) + (parts[1] + parts[3]);
  else return sizeof x == 32 ? parts[0] + parts[sizeof x / 32] : parts[0];
}

GESR_INLINE double total(Floats x) {
  const FourFloats sum = folded(x);
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

template <class V>
GESR_INLINE void four_totals(const V (&x)[4], double (&totals)[4]) {
  for (int k = 0; k < 4; ++k) totals[k] = total(x[k]);
}

#ifdef GESR_X86
// Transposing as it adds, it takes little longer than one total.
GESR_INLINE void four_totals(const Floats (&x)[4], double (&totals)[4]) {
  const Floats low = GESR_X86(unpacklo, x[0], x[1]) + GESR_X86(unpackhi, x[0], x[1]);
  const Floats high = GESR_X86(unpacklo, x[2], x[3]) + GESR_X86(unpackhi, x[2], x[3]);
  const FourFloats sums = folded(GESR_X86(shuffle, low, high, 0x44) + GESR_X86(shuffle, low, high, 0xee));
  for (int k = 0; k < 4; ++k) totals[k] = sums[k];
}

// The same as the templates of lanes.h, NaN included, for which GCC takes two instructions.
GESR_INLINE Floats lesser(Floats a, Floats b) { return GESR_X86(min, a, b); }
GESR_INLINE Floats greater(Floats a, Floats b) { return GESR_X86(max, a, b); }
#endif

#if defined(__AVX512F__) && GESR_VECTOR_BYTES == 64
GESR_INLINE bool any_above(Floats x, float limit) { return _mm512_cmp_ps_mask(x, _mm512_set1_ps(limit), _CMP_GT_OQ); }
#endif

GESR_INLINE Floats sqrt(Floats x) {
#ifdef GESR_X86
  return GESR_X86(sqrt, x);
#elif defined(__aarch64__) && GESR_VECTOR_BYTES == 16
  return vsqrtq_f32(x);
#else
  return each_lane(x, [](float lane) { return __builtin_sqrtf(lane); });
#endif
}

}  // namespace gesr::GESR_ISA

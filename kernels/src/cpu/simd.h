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

namespace gesr::GESR_ISA {

#ifndef GESR_VECTOR_BYTES
#define GESR_VECTOR_BYTES 16
#endif

typedef float Floats __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef double Doubles __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef uint32_t Bits __attribute__((vector_size(GESR_VECTOR_BYTES)));
typedef int32_t Ints __attribute__((vector_size(GESR_VECTOR_BYTES)));

template <class T> struct VectorOf;
template <> struct VectorOf<float> { typedef float type __attribute__((vector_size(GESR_VECTOR_BYTES))); };
template <> struct VectorOf<double> { typedef double type __attribute__((vector_size(GESR_VECTOR_BYTES))); };
template <class T> using Vector = typename VectorOf<T>::type;
template <class T> using Stored = Vector<T>;

constexpr int kBlockRows = kCpuBlockRows;
constexpr int kSumBlocks = 2;  // independent sums hide the latency of addition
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

GESR_INLINE double total(Floats x) {
  typedef float Four __attribute__((vector_size(16)));
  Four parts[sizeof(Floats) / sizeof(Four)];
  __builtin_memcpy(parts, &x, sizeof x);
  Four sum = parts[0];
  for (size_t i = 1; i < sizeof(Floats) / sizeof(Four); ++i) sum += parts[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

GESR_INLINE Floats sqrt(Floats x) {
#if defined(__AVX512F__) && GESR_VECTOR_BYTES == 64
  return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX__) && GESR_VECTOR_BYTES == 32
  return _mm256_sqrt_ps(x);
#elif defined(__x86_64__) && GESR_VECTOR_BYTES == 16
  return _mm_sqrt_ps(x);
#elif defined(__aarch64__) && GESR_VECTOR_BYTES == 16
  return vsqrtq_f32(x);
#else
  return each_lane(x, [](float lane) { return __builtin_sqrtf(lane); });
#endif
}

}  // namespace gesr::GESR_ISA

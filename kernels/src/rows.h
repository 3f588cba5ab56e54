// The rows of one tile, and an operator applied to them.
#pragma once

#include "operators.h"

namespace gesr::GESR_ISA {

// A number is a single block that is read again and again.
template <class T>
struct TileRows {
  const Stored<T>* data;
  int32_t block_stride;
};

// Reads all of a block before it writes any, so that the reads need not wait for one another.
template <class T, class F>
GESR_INLINE void fill_block(Stored<T>* block, F f) {
  Vector<T> values[kBlock<T>];
  for (int u = 0; u < kBlock<T>; ++u) values[u] = f(u);
  for (int u = 0; u < kBlock<T>; ++u) block[u] = values[u];
}

template <class T>
GESR_INLINE bool has_far_angle(TileRows<T> angles, int count) {
  Vector<T> largest[kBlock<T>] = {};
  for (int at = 0; at < count; at += kBlock<T>, angles.data += angles.block_stride)
    for (int u = 0; u < kBlock<T>; ++u) largest[u] = greater(abs(angles.data[u]), largest[u]);
  for (int u = 1; u < kBlock<T>; ++u) largest[0] = greater(largest[0], largest[u]);
  return any_above(largest[0], T(kMaxAngle));
}

template <class T>
GESR_OUTLINED void apply(int32_t token, TileRows<T> left, TileRows<T> right, Stored<T>* out, int count) {
  with_operator<T, false>(token, 0, is_periodic(token) && has_far_angle(left, count), [&](auto f) GESR_LAMBDA {
    const Stored<T>*a = left.data, *b = right.data;
    GESR_NO_UNROLL for (int at = 0; at < count; at += kBlock<T>, a += left.block_stride, b += right.block_stride)
      fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return f(Vector<T>{}, a[u], b[u]); });
  });
}

// `adjoint` times the derivative in argument `side`.
template <class T>
GESR_OUTLINED void apply_chain_rule(int32_t token, int side, TileRows<T> left, TileRows<T> right, TileRows<T> value,
                                    const Stored<T>* adjoint, Stored<T>* out, int count) {
  with_operator<T, true>(token, side, is_periodic(token) && has_far_angle(left, count), [&](auto f) GESR_LAMBDA {
    const Stored<T>*a = left.data, *b = right.data, *v = value.data;
    GESR_NO_UNROLL for (int at = 0; at < count; at += kBlock<T>, a += left.block_stride, b += right.block_stride, v += value.block_stride)
      fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return adjoint[at + u] * f(v[u], a[u], b[u]); });
  });
}

}  // namespace gesr::GESR_ISA

// Runs a list of operations on one tile of rows, on a GPU.
//
// Every warp is at another operator, and all share a small instruction cache. So each operator's code
// stands once, whatever its operands are. With a copy for each form, warps mostly wait for instructions.
#pragma once

#include "../operation.h"

namespace gesr::GESR_ISA {

template <class T>
class Interpreter {
  using M = Stored<T>;
  static constexpr int kCount = kTile<T>;
  static_assert(kCount == kBlock<T>, "a number must fill a tile");

 public:
  static GESR_OUTLINED void run(const Operation* operation, const Subroutines<T> custom, Tile tile) {
    T accumulator[kCount] = {};
    for (int32_t code; (code = operation->code) != Operation::kEnd; ++operation) {
      const int token = uint32_t(code) / kForms, side = code & kSide ? 1 : 0;
      if (code & kReloads) load(accumulator, code & kIsChainRule ? operation->adjoint : operation->argument[side], tile);
      const bool is_done = !custom.defines(token) && (code & kIsChainRule ? times_derivative(accumulator, *operation, token, side, tile)
                                                                          : to_value(accumulator, *operation, token, side, tile));
      if (is_done) {
        M* out = operation->out.at<T>(tile.first);
        GESR_UNROLL for (int u = 0; u < kCount; ++u) out[u] = accumulator[u];
      } else {
        in_memory<T>(*operation, Subroutines<T>(custom), tile);
        load(accumulator, operation->out, tile);
      }
    }
  }

 private:
  static GESR_INLINE void load(T (&to)[kCount], Source source, Tile tile) {
    const M* from = source.at<T>(tile.first);
    GESR_UNROLL for (int u = 0; u < kCount; ++u) to[u] = from[u];
  }

  static GESR_INLINE bool is_far(const T (&angles)[kCount]) {
    bool is_far = false;
    GESR_UNROLL for (int u = 0; u < kCount; ++u) is_far |= abs(angles[u]) > T(kMaxAngle);
    return in_any_lane(is_far);
  }

  // These two return false to leave a far angle to `in_memory`.
  static GESR_INLINE bool to_value(T (&accumulator)[kCount], const Operation& operation, int token, int side, Tile tile) {
    T second[kCount] = {};
    if (arity(token) == 2) {
      load(second, operation.argument[1 - side], tile);
      GESR_UNROLL for (int u = 0; u < kCount; ++u) {
        const T other = second[u];
        if (side) second[u] = accumulator[u], accumulator[u] = other;
      }
    } else if (is_periodic(token) && is_far(accumulator)) {
      return false;
    }
    with_operator<T, false>(token, 0, false, [&](auto f) GESR_LAMBDA {
      GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = f(T{}, accumulator[u], second[u]);
    });
    return true;
  }

  static GESR_INLINE bool times_derivative(T (&accumulator)[kCount], const Operation& operation, int token, int side, Tile tile) {
    const M *first = operation.argument[0].at<T>(tile.first), *second = operation.argument[1].at<T>(tile.first);
    const M* value = operation.value.at<T>(tile.first);
    if (T angles[kCount]; is_periodic(token) && (load(angles, operation.argument[0], tile), is_far(angles))) return false;
    // The compiler drops the loads that a derivative has no use for.
    with_operator<T, true>(token, side, false, [&](auto f) GESR_LAMBDA {
      T v[kCount], a[kCount], b[kCount];
      GESR_UNROLL for (int u = 0; u < kCount; ++u) v[u] = value[u], a[u] = first[u], b[u] = second[u];
      GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] *= f(v[u], a[u], b[u]);
    });
    return true;
  }
};

}  // namespace gesr::GESR_ISA

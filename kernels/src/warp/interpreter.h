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
  using Lanes = T[kCount];

 public:
  static GESR_CODE void forward(const Operation* list, const Subroutines<T>& custom, Tile tile) { run<false>(list, custom, tile); }
  static GESR_CODE void backward(const Operation* list, const Subroutines<T>& custom, Tile tile) { run<true>(list, custom, tile); }

 private:
  template <bool kIsDerivative>
  static GESR_CODE void run(const Operation* operation, const Subroutines<T> custom, Tile tile) {
    Lanes accumulator = {};
    GESR_NO_UNROLL for (int32_t code; (code = operation->code) != Operation::kEnd; ++operation) {
      const int token = uint32_t(code) / kForms, side = code & kSide ? 1 : 0;
      if (code & kReloads) load(accumulator, kIsDerivative ? operation->adjoint : operation->argument[side], tile);
      if (kIsDerivative ? times_derivative(accumulator, *operation, token, side, tile) : to_value(accumulator, *operation, token, side, tile)) {
        T* out = rows_of(operation->out, tile);
        GESR_UNROLL for (int u = 0; u < kCount; ++u) out[u * kWarpLanes] = accumulator[u];
      } else {
        in_memory<T>(*operation, Subroutines<T>(custom), tile);
        load(accumulator, operation->out, tile);
      }
    }
  }

  // This lane's first row. Its others follow at every kWarpLanes.
  static GESR_INLINE T* rows_of(Source source, Tile tile) {
    const int64_t in_first_tile = lane() * sizeof(T), in_this_tile = in_first_tile + tile.first * sizeof(M);
    return reinterpret_cast<T*>((source.bits & ~Source::kFlags) + (source.is(Source::kAdvances) ? in_this_tile : in_first_tile));
  }

  static GESR_INLINE void load(Lanes& to, Source source, Tile tile) {
    const T* from = rows_of(source, tile);
    GESR_UNROLL for (int u = 0; u < kCount; ++u) to[u] = from[u * kWarpLanes];
  }

  static GESR_INLINE bool is_far(const Lanes& angles) {
    bool is_far = false;
    GESR_UNROLL for (int u = 0; u < kCount; ++u) is_far |= abs(angles[u]) > T(kMaxAngle);
    return in_any_lane(is_far);
  }

  // These two return false to leave a far angle to `in_memory`, or an id that may be a custom one.
  static GESR_INLINE bool to_value(Lanes& accumulator, const Operation& operation, int token, int side, Tile tile) {
    Lanes second = {};
    if (token < kSquare) {
      load(second, operation.argument[1 - side], tile);
      GESR_UNROLL for (int u = 0; u < kCount; ++u) {
        const T other = second[u];
        if (side) second[u] = accumulator[u], accumulator[u] = other;
      }
    } else if (token >= kFirstCustom || (is_periodic(token) && is_far(accumulator))) {
      return false;
    }
    with_operator<T, false>(token, 0, false, [&](auto f) GESR_LAMBDA {
      GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = f(T{}, accumulator[u], second[u]);
    });
    return true;
  }

  static GESR_INLINE bool times_derivative(Lanes& accumulator, const Operation& operation, int token, int side, Tile tile) {
    Lanes value, first, second;
    load(value, operation.value, tile), load(first, operation.argument[0], tile), load(second, operation.argument[1], tile);
    if (token >= kFirstCustom || (is_periodic(token) && is_far(first))) return false;
    with_operator<T, true>(token, side, false, [&](auto f) GESR_LAMBDA {
      GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] *= f(value[u], first[u], second[u]);
    });
    return true;
  }
};

}  // namespace gesr::GESR_ISA

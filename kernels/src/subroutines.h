// Runs the user's own operators and loss, which gesr_jax/kernels/subroutines.py has turned into
// straight-line code. That file says how they are laid out.
#pragma once

#include "rows.h"

namespace gesr::GESR_ISA {

// X(name, id, the value of arguments a, b and c): what a step may do besides the operators.
// Truth is 1 or 0.
#define GESR_STEPS(X) \
  X(kLess, 64, a < b ? one : zero) \
  X(kAtMost, 65, a <= b ? one : zero) \
  X(kEqual, 66, a == b ? one : zero) \
  X(kUnequal, 67, a != b ? one : zero) \
  X(kSelect, 68, a != zero ? b : c) \
  X(kLog1p, 69, log_of_one_plus<T>(a)) \
  X(kFloor, 70, each_lane(a, [](T x) { return T(GESR_LIBM(floor)(double(x))); })) \
  X(kErfc, 71, each_lane(a, [](T x) { return T(GESR_LIBM(erfc)(double(x))); }))

enum StepOperation : int32_t { GESR_STEPS(GESR_ID) };

// Adds what the sum has rounded away, times the logarithm's slope. That matters only near 1, where
// 2 - sum is close enough to 1 / sum, and spares a division.
template <class T>
GESR_INLINE Vector<T> log_of_one_plus(Vector<T> x) {
  const Vector<T> sum = x + T(1), lost = x - (sum - T(1));
  return log(sum) + (sum < T(2) ? lost * (T(2) - sum) : Vector<T>{});
}

template <class T>
class Subroutines {
  using V = Vector<T>;
  using M = Stored<T>;
  using Rows = TileRows<T>;

 public:
  struct Values {
    Rows rows[kSubroutineValues];
  };

  GESR_ANYWHERE Subroutines(Arena& arena, const Job<T>& job)
      : steps_(job.subroutine_steps), numbers_(job.subroutine_numbers), length_(job.subroutine_length),
        results_(arena.take<M>(size_t(length_) * kTile<T>)) {}

  GESR_INLINE bool has(int index) const { return length_ && steps_[index * length_ * 4] != 0; }

  // Whether it is a custom operator, which may have the id of a built-in one.
  GESR_INLINE bool defines(int32_t token) const { return token >= kFirstCustom && token < kFirstVariable && has(of(token)); }

  // A bit for each operator, custom or not.
  GESR_CODE uint64_t operator_bits() const {
    uint64_t known = kOperatorBits;
    for (int32_t token = kFirstCustom; length_ && token < kFirstVariable; ++token) known |= uint64_t(defines(token)) << token;
    return known;
  }

  // An operator's value. Its derivatives follow.
  static GESR_INLINE int of(int32_t token) { return (token - kFirstCustom) * 3; }

  // The outputs last until the next call.
  GESR_INLINE Values run(int index, Values inputs, int count) const {
    return interpret(steps_ + index * length_ * 4, numbers_ + index * length_, length_, results_, inputs, count);
  }

 private:
  static GESR_OUTLINED Values interpret(const int32_t* steps, const T* numbers, int length, M* results, Values inputs, int count) {
    // Whatever the steps hold, they read only an input or an earlier result.
    auto operand = [&](int32_t row, int before) GESR_LAMBDA -> Rows {
      if (row < 0 || row >= before) row = 0;
      if (row < kSubroutineValues) return inputs.rows[row];
      return {results + row * kTile<T>, steps[4 * row] == kFrozen ? 0 : kBlock<T>};
    };
    const int end = lesser(steps[0], length);
    for (int row = kSubroutineValues; row < end; ++row) {
      const int32_t* step = steps + 4 * row;
      const Rows first = operand(step[1], row), second = operand(step[2], row);
      M* out = results + row * kTile<T>;
      if (step[0] == kFrozen) {
        for (int u = 0; u < kBlock<T>; ++u) out[u] = splat(numbers[row]);
      } else if (is_operator(step[0])) {
        apply<T>(step[0], first, second, out, count);
      } else {
        apply_step(step[0], first, second, operand(step[3], row), out, count);
      }
    }
    return {{operand(steps[1], end), operand(steps[2], end), operand(steps[3], end)}};
  }

  static GESR_INLINE void apply_step(int32_t operation, Rows first, Rows second, Rows third, M* out, int count) {
    const V zero{}, one = splat(T(1));
    auto loop = [&](auto f) GESR_LAMBDA {
      GESR_NO_UNROLL for (int at = 0; at < count; at += kBlock<T>) {
        fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return f(first.data[u], second.data[u], third.data[u]); });
        first.data += first.block_stride, second.data += second.block_stride, third.data += third.block_stride;
      }
    };
#define GESR_STEP(name, id, ...) \
  case name: return loop([=](V a, [[maybe_unused]] V b, [[maybe_unused]] V c) GESR_LAMBDA -> V { return __VA_ARGS__; });
    switch (operation) { GESR_STEPS(GESR_STEP) }
#undef GESR_STEP
  }

  const int32_t* const steps_;
  const T* const numbers_;
  const int32_t length_;
  M* const results_;  // a tile for each step
};

}  // namespace gesr::GESR_ISA

// Runs a list of operations on one tile of rows, on a CPU.
//
// One jump picks an operator's code for the kinds of its operands, and that code has no loop.
#pragma once

#include "../operation.h"

namespace gesr::GESR_ISA {

template <class T>
class Interpreter {
  using V = Vector<T>;
  using M = Stored<T>;

 public:
  static GESR_INLINE void forward(const Operation* list, const Subroutines<T>& custom, Tile tile) {
    with_width<T>(tile, [&](auto width) GESR_LAMBDA { run_tile<width.value>(list, custom, tile.first); });
  }

  static GESR_INLINE void backward(const Operation* list, const Subroutines<T>& custom, Tile tile) { forward(list, custom, tile); }

 private:
#define GESR_FORM(token, form) \
  case token * kForms + ((form) | kReloads): \
    load((form) & kIsChainRule ? operation->adjoint : operation->argument[(form) & kSide ? 1 : 0]); \
    [[fallthrough]]; \
  case token * kForms + (form): \
    if (in_registers<token, form>(accumulator, *operation, first)) break; \
    goto slow;
#define GESR_NUMBER(token) \
  case token * kForms + (kOnlyNumbers | kReloads): \
    if (find_number<token>(*operation)) continue; \
    goto slow;
#define GESR_VALUES(token) \
  GESR_FORM(token, 0) GESR_FORM(token, kSecondIsNumber) GESR_FORM(token, kSide) GESR_FORM(token, kSide | kFirstIsNumber) \
  GESR_NUMBER(token)
#define GESR_DERIVATIVES(token, side) \
  GESR_FORM(token, kIsChainRule | side) GESR_FORM(token, kIsChainRule | side | kFirstIsNumber) \
  GESR_FORM(token, kIsChainRule | side | kSecondIsNumber) GESR_FORM(token, kIsChainRule | side | kOnlyNumbers)
#define GESR_UNARY(token) \
  GESR_FORM(token, 0) GESR_NUMBER(token) GESR_FORM(token, kIsChainRule) GESR_FORM(token, kIsChainRule | kOnlyNumbers)

  template <int kCount>
  static GESR_OUTLINED void run_tile(const Operation* operation, const Subroutines<T>& custom, int64_t first) {
    V accumulator[kCount] = {};
    auto load = [&](Source source) GESR_LAMBDA {
      const M* from = source.at<T>(first);
      GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = from[u];
    };
    for (;; ++operation) {
      // Only the usual operators are here, since each is compiled for every form and width.
      switch (operation->code) {
        case Operation::kEnd: return;
        GESR_VALUES(kAdd) GESR_VALUES(kSub) GESR_VALUES(kMul) GESR_VALUES(kDiv) GESR_VALUES(kPow)
        GESR_DERIVATIVES(kSub, kSide) GESR_DERIVATIVES(kMul, 0) GESR_DERIVATIVES(kMul, kSide)
        GESR_DERIVATIVES(kDiv, 0) GESR_DERIVATIVES(kDiv, kSide) GESR_DERIVATIVES(kPow, 0) GESR_DERIVATIVES(kPow, kSide)
        GESR_UNARY(kSquare) GESR_UNARY(kCube) GESR_UNARY(kSqrt) GESR_UNARY(kTanh) GESR_UNARY(kExpNeg)
        GESR_UNARY(kExp) GESR_UNARY(kLog) GESR_UNARY(kSin) GESR_UNARY(kCos)
        default:
        slow:
          in_memory<T>(*operation, custom, {first, operation->out.is(Source::kHasRows) ? kCount : kBlock<T>});
          if (operation->out.is(Source::kHasRows)) {
            load(operation->out);
          } else {  // so that the accumulator need not outlast the call
            GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = V{};
          }
          continue;
      }
      M* out = operation->out.at<T>(first);
      GESR_UNROLL for (int u = 0; u < kCount; ++u) out[u] = accumulator[u];
    }
  }

#undef GESR_FORM
#undef GESR_NUMBER
#undef GESR_VALUES
#undef GESR_DERIVATIVES
#undef GESR_UNARY

  // A call to the C library would not keep the registers.
  template <int kToken> static constexpr bool kCallsLibrary = sizeof(T) == 8 && (kToken == kPow || kToken >= kSqrt);

  // These two return false to leave a rare case to `in_memory`.
  template <int kToken>
  static GESR_INLINE bool find_number(const Operation& operation) {
    if constexpr (kCallsLibrary<kToken>) {
      return false;
    } else {
      const V a = *operation.argument[0].at<T>(0), b = *operation.argument[1].at<T>(0);
      if (is_periodic(kToken) && any_above(abs(a), T(kMaxAngle))) return false;
      const V value = compute<T, kToken, kValue>(V{}, a, b);
      for (int u = 0; u < kBlock<T>; ++u) operation.out.at<T>(0)[u] = value;
      return true;
    }
  }

  template <int kToken, int kForm, int kCount>
  static GESR_INLINE bool in_registers(V (&accumulator)[kCount], const Operation& operation, int64_t first) {
    if constexpr (kCallsLibrary<kToken>) {
      return false;
    } else {
      const M* left = operation.argument[0].at<T>(kForm & kFirstIsNumber ? 0 : first);
      const M* right = operation.argument[1].at<T>(kForm & kSecondIsNumber ? 0 : first);
      auto a = [&](int u) GESR_LAMBDA { return kForm & (kIsChainRule | kSide) ? V(left[kForm & kFirstIsNumber ? 0 : u]) : accumulator[u]; };
      auto b = [&](int u) GESR_LAMBDA { return (kForm & (kIsChainRule | kSide)) != kSide ? V(right[kForm & kSecondIsNumber ? 0 : u]) : accumulator[u]; };
      constexpr int kDistinct = (kForm & kOnlyNumbers) == kOnlyNumbers ? 1 : kCount;
      if constexpr (is_periodic(kToken)) {
        V largest{};
        GESR_UNROLL for (int u = 0; u < kDistinct; ++u) largest = greater(abs(a(u)), largest);
        if (any_above(largest, T(kMaxAngle))) return false;
      }
      if constexpr (kForm & kIsChainRule) {
        const M* value = operation.value.at<T>(first);
        V slope{};
        GESR_UNROLL for (int u = 0; u < kCount; ++u) {
          if (u < kDistinct) slope = compute<T, kToken, kForm & kSide ? kBySecond : kByFirst>(value[u], a(u), b(u));
          accumulator[u] *= slope;
        }
      } else if constexpr (kToken == kPow) {
        // With a positive base there are no special cases, and the rows' logarithms can overlap in time.
        V poison{};
        GESR_UNROLL for (int u = 0; u < kCount; ++u) poison += (accumulator[u] = b(u) * log(a(u))) * T(0);
        if (total(poison) != 0) return false;
        GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = exp(accumulator[u]);
      } else {
        GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = compute<T, kToken, kValue>(V{}, a(u), b(u));
      }
      return true;
    }
  }
};

}  // namespace gesr::GESR_ISA

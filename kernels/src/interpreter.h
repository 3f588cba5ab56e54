// Runs a list of operations on one tile of rows.
//
// The latest result stays in registers, as the accumulator, and is usually the next one's operand.
// One jump picks an operator's code for the kinds of its operands, and that code has no loop.
#pragma once

#include "subroutines.h"

namespace gesr::GESR_ISA {

// Where an operand is. `mask` is -1 if all rows are there, and 0 if every tile uses the same memory.
template <class T>
struct Source {
  const Stored<T>* data;
  int32_t mask, block_stride;

  GESR_INLINE TileRows<T> rows(int64_t first) const { return {data + (first & mask), block_stride}; }
};

// The bits of an operation's code below its token.
enum Form { kSecondIsNumber = 1, kFirstIsNumber = 2, kSide = 4, kIsChainRule = 8, kForms = 16 };

// Either a node's value, with the accumulator as argument `kSide`, or the accumulator times the
// node's derivative in that argument. All but `code` and `reloads` are indices of sources.
struct Operation {
  int32_t code, reloads, accumulated, out, node, argument[2];
};

template <class T>
class Interpreter {
  using V = Vector<T>;
  using M = Stored<T>;
  using Rows = TileRows<T>;

 public:
  static GESR_INLINE void run(const Operation* begin, const Operation* end, const Source<T>* sources,
                              const Subroutines<T>& custom, Tile tile) {
    with_width<T>(tile, [&](auto width) GESR_LAMBDA { run_tile<width.value>(begin, end, sources, custom, tile.first); });
  }

 private:
#define GESR_FORM(token, form) \
  case token * kForms + (form): \
    if (in_registers<token, form>(accumulator, *operation, sources, first)) break; \
    goto slow;
#define GESR_VALUES(token) \
  GESR_FORM(token, 0) GESR_FORM(token, kSecondIsNumber) GESR_FORM(token, kSide) GESR_FORM(token, kSide | kFirstIsNumber)
#define GESR_DERIVATIVES(token, side) \
  GESR_FORM(token, kIsChainRule | side) GESR_FORM(token, kIsChainRule | side | kFirstIsNumber) \
  GESR_FORM(token, kIsChainRule | side | kSecondIsNumber)
#define GESR_UNARY(token) GESR_FORM(token, 0) GESR_FORM(token, kIsChainRule)

  template <int kCount>
  static GESR_OUTLINED void run_tile(const Operation* operation, const Operation* end, const Source<T>* sources,
                                     const Subroutines<T>& custom, int64_t first) {
    V accumulator[kCount] = {};
    for (; operation < end; ++operation) {
      M* out = const_cast<M*>(sources[operation->out].rows(first).data);
      if (operation->reloads) {
        const M* from = sources[operation->accumulated].rows(first).data;
        GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = from[u];
      }
      // Only the usual operators are here, since each is compiled for every form and width.
      switch (operation->code) {
        GESR_VALUES(kAdd) GESR_VALUES(kSub) GESR_VALUES(kMul) GESR_VALUES(kDiv) GESR_VALUES(kPow)
        GESR_DERIVATIVES(kSub, kSide) GESR_DERIVATIVES(kMul, 0) GESR_DERIVATIVES(kMul, kSide)
        GESR_DERIVATIVES(kDiv, 0) GESR_DERIVATIVES(kDiv, kSide) GESR_DERIVATIVES(kPow, 0) GESR_DERIVATIVES(kPow, kSide)
        GESR_UNARY(kSquare) GESR_UNARY(kCube) GESR_UNARY(kSqrt) GESR_UNARY(kTanh) GESR_UNARY(kExpNeg)
        GESR_UNARY(kExp) GESR_UNARY(kLog) GESR_UNARY(kSin) GESR_UNARY(kCos)
        default:
        slow:
          in_memory(*operation, sources, custom, {first, kCount}, out);
          GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] = out[u];
          continue;
      }
      GESR_UNROLL for (int u = 0; u < kCount; ++u) out[u] = accumulator[u];
    }
  }

#undef GESR_FORM
#undef GESR_VALUES
#undef GESR_DERIVATIVES
#undef GESR_UNARY

  // False leaves it to `in_memory`: a rare case, or calls to the C library, which would not keep the registers.
  template <int kToken, int kForm, int kCount>
  static GESR_INLINE bool in_registers(V (&accumulator)[kCount], const Operation& operation, const Source<T>* sources, int64_t first) {
    if constexpr (sizeof(T) == 8 && (kToken == kPow || kToken >= kSqrt)) {
      return false;
    } else {
      const M* value = sources[operation.node].rows(first).data;
      const M* left = sources[operation.argument[0]].rows(first).data;
      const M* right = sources[operation.argument[1]].rows(first).data;
      if constexpr (is_periodic(kToken)) {
        V largest{};
        GESR_UNROLL for (int u = 0; u < kCount; ++u) largest = greater(abs(kForm & kIsChainRule ? V(left[u]) : accumulator[u]), largest);
        if (any_above(largest, T(kMaxAngle))) return false;
      }
      auto a = [&](int u) GESR_LAMBDA { return kForm & (kIsChainRule | kSide) ? V(left[kForm & kFirstIsNumber ? 0 : u]) : accumulator[u]; };
      auto b = [&](int u) GESR_LAMBDA { return (kForm & (kIsChainRule | kSide)) != kSide ? V(right[kForm & kSecondIsNumber ? 0 : u]) : accumulator[u]; };
      if constexpr (kForm & kIsChainRule) {
        GESR_UNROLL for (int u = 0; u < kCount; ++u) accumulator[u] *= compute<T, kToken, kForm & kSide ? kBySecond : kByFirst>(value[u], a(u), b(u));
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

  static GESR_OUTLINED void in_memory(const Operation& operation, const Source<T>* sources, const Subroutines<T>& custom, Tile tile, M* out) {
    auto rows = [&](int index) GESR_LAMBDA { return sources[index].rows(tile.first); };
    const Rows left = rows(operation.argument[0]), right = rows(operation.argument[1]), value = rows(operation.node);
    const M* adjoint = rows(operation.accumulated).data;
    const int token = operation.code / kForms, side = operation.code & kSide ? 1 : 0;
    const bool is_chain_rule = operation.code & kIsChainRule;
    if (!custom.defines(token)) {
      if (is_chain_rule) return apply_chain_rule<T>(token, side, left, right, value.data, adjoint, out, tile.count);
      return apply<T>(token, left, right, out, tile.count);
    }
    const int subroutine = custom.of(token) + (is_chain_rule ? 1 + side : 0);
    Rows result = custom.run(subroutine, {{left, right, is_chain_rule ? value : left}}, tile.count).rows[0];
    for (int at = 0; at < tile.count; at += kBlock<T>, result.data += result.block_stride)
      fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return is_chain_rule ? adjoint[at + u] * result.data[u] : V(result.data[u]); });
  }
};

}  // namespace gesr::GESR_ISA

// One step of a planned pass over a tile of rows. Each kind of processor has its own interpreter of them.
//
// The latest result stays in registers, as the accumulator, and is usually the next one's operand.
// A node without a variable below it is computed for one block only, and is then a number like any other.
#pragma once

#include "subroutines.h"

namespace gesr::GESR_ISA {

// The address of a node's values. They are aligned, so the lowest bits are free to describe the node.
struct Source {
  enum Flag : uintptr_t {
    kAdvances = 1,  // all rows are there; otherwise every tile uses the same memory
    kHasRows = 2,   // a variable lies below; otherwise it is one number
    kComputed = 4,  // it is an operator's result
    kMoves = 8,     // a free constant lies below
    kFlags = 15,
  };
  uintptr_t bits;

  GESR_INLINE bool is(uintptr_t flags) const { return (bits & flags) == flags; }

  template <class T>
  GESR_INLINE Stored<T>* at(int64_t first) const {
    return reinterpret_cast<Stored<T>*>(bits & ~kFlags) + (first & -int64_t(bits & kAdvances));
  }

  template <class T>
  GESR_INLINE TileRows<T> rows(int64_t first) const { return {at<T>(first), is(kHasRows) ? kBlock<T> : 0}; }
};

// The bits of an operation's code below its token.
enum Form {
  kSecondIsNumber = 1, kFirstIsNumber = 2, kOnlyNumbers = 3, kSide = 4,
  kReloads = 8,  // the accumulator does not hold its operand yet
  kIsChainRule = 16, kForms = 32,
};

// Either a node's value, with the accumulator as argument `kSide`, or the node's adjoint, in the
// accumulator, times its derivative in that argument. A list of them ends with the code `kEnd`.
struct Operation {
  static constexpr int32_t kEnd = kAdd * kForms - 1;  // next to the operators' codes, in the same table of jumps
  int32_t code;
  int16_t slot, second_slot;  // for planning
  Source out, argument[2];
  Source value, adjoint;  // for the chain rule
};

// Runs any operation, with no use of the accumulator. The interpreters leave their rare cases to this.
template <class T>
GESR_OUTLINED void in_memory(const Operation& operation, const Subroutines<T>& custom, Tile tile) {
  using M = Stored<T>;
  using Rows = TileRows<T>;
  const int token = operation.code / kForms, side = operation.code & kSide ? 1 : 0;
  const bool is_chain_rule = operation.code & kIsChainRule;
  const Rows left = operation.argument[0].rows<T>(tile.first), right = operation.argument[1].rows<T>(tile.first);
  const Rows value = is_chain_rule ? operation.value.rows<T>(tile.first) : left;
  const M* adjoint = is_chain_rule ? operation.adjoint.at<T>(tile.first) : nullptr;
  M* out = operation.out.at<T>(tile.first);
  if (!custom.defines(token)) {
    if (is_chain_rule) return apply_chain_rule<T>(token, side, left, right, value, adjoint, out, tile.count);
    return apply<T>(token, left, right, out, tile.count);
  }
  const int subroutine = custom.of(token) + (is_chain_rule ? 1 + side : 0);
  Rows result = custom.run(subroutine, {{left, right, value}}, tile.count).rows[0];
  for (int at = 0; at < tile.count; at += kBlock<T>, result.data += result.block_stride)
    fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return is_chain_rule ? adjoint[at + u] * result.data[u] : Vector<T>(result.data[u]); });
}

}  // namespace gesr::GESR_ISA

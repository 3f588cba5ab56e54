// Runs one program over tiles of rows: forward for values, backward for derivatives in its constants.
// Each pass is planned once, as a list of operations, because a fit repeats it many times.
#pragma once

#include "program.h"

#ifdef GESR_WARP
#include "warp/interpreter.h"
#else
#include "cpu/interpreter.h"
#endif

namespace gesr::GESR_ISA {

template <class T>
class Tape {
  using M = Stored<T>;
  static constexpr int kKeptRows = 2048;  // beyond this the values would leave L2, so are recomputed
  static constexpr size_t kNumberBytes = kBlock<T> * sizeof(M);

 public:
  Program program;  // held, not referred to: an object that points into itself cannot live in registers
  const Subroutines<T> custom;

  // Without rows to keep it can only evaluate.
  GESR_ANYWHERE Tape(Scratch scratch, int slots, int64_t rows_to_keep, const Subroutines<T>& subroutines)
      : program(scratch.shared, slots), custom(subroutines),
        values_(scratch.rows.take<M>(size_t(slots) * spacing(lesser<int64_t>(kKeptRows, rows_to_keep) / kLanes<T>))),
        adjoints_(scratch.rows.take<M>(size_t(slots) * kTile<T>)), numbers_(scratch.rows.take<M>(size_t(slots) * kBlock<T>)),
        sources_(scratch.shared.take<Source>(slots)), adjoint_of_(scratch.shared.take<Source>(slots)),
        forward_(scratch.shared.take<Operation>(slots)), moving_(scratch.shared.take<Operation>(rows_to_keep ? slots : 0)),
        backward_(scratch.shared.take<Operation>(rows_to_keep ? slots : 0)) {}

  // Points the program at a table. Its values go to `output`, or without one to `last_output`.
  GESR_CODE void bind(const int32_t* tokens, const Table<T>& table, M* output) {
    const int64_t vectors = table.padded_rows / kLanes<T>;
    // One tile needs no room of its own to be kept.
    const bool keeps_rows = output && program.parameter_count && table.padded_rows <= kKeptRows;
    kept_ = keeps_rows || tile_at<T>(0, vectors).count == vectors;
    output_ = output;
    const uintptr_t columns = address(table.columns) | Source::kAdvances | Source::kHasRows, numbers = address(numbers_);
    each(program.length, [&](int slot) {  // an operator's is replaced by the plan
      const int64_t token = tokens[slot];
      sources_[slot] = {pick(token >= kFirstVariable, columns + (token - kFirstVariable) * vectors * sizeof(M),
                             numbers + slot * kNumberBytes + (token == kConstant) * Source::kMoves)};
    });
    once([&] {
      // Tied constants read the number of the first of them.
      GESR_NO_UNROLL for (int i = 0; program.use_count > program.parameter_count && i < program.use_count; ++i)
        sources_[program.uses[i].slot] = sources_[program.parameters[program.uses[i].parameter]];
      const uintptr_t values = address(values_) | keeps_rows * Source::kAdvances;
      const size_t value_bytes = (keeps_rows ? spacing(vectors) : kTile<T>) * sizeof(M);
      output ? plan_forward<true>(values, value_bytes) : plan_forward<false>(values, value_bytes);
    });
  }

  GESR_INLINE void set_number(int slot, T value) {
    for (int u = 0; u < kBlock<T>; ++u) numbers_[slot * kBlock<T> + u] = splat(value);
  }

  GESR_CODE void set_numbers(const T* constants) {
    GESR_NO_UNROLL for (int i = 0; i < program.number_count; ++i) set_number(program.numbers[i], constants[program.numbers[i]]);
  }

  // With `only_moving`, kept values that no free constant affects are not computed again.
  GESR_INLINE void forward(Tile tile, bool only_moving = false) {
    Interpreter<T>::forward(only_moving && kept_ ? moving_ : forward_, custom, tile);
    if (!output_ || sources_[0].is(Source::kComputed | Source::kHasRows)) return;
    const TileRows<T> leaf = last_output(tile);
    GESR_NO_UNROLL for (int i = 0; i < tile.count; ++i) output_[tile.first + i] = Vector<T>(leaf.data[leaf.block_stride ? i : 0]);
  }

  GESR_INLINE TileRows<T> last_output(Tile tile) const { return sources_[0].rows<T>(tile.first); }

  // Must come between `bind` and `backward`.
  GESR_INLINE void prepare_backward() { once([&] { plan_backward(); }); }

  // Finds factor * weights * d(output)/d(node) along the paths that lead to a free constant, at the
  // constants that `forward` last saw. `adjoint` says where.
  GESR_INLINE void backward(Tile tile, T factor, const M* weights) {
    if (!kept_) forward(tile);
    M* seed = adjoints_;
    with_width<T>(tile, [&](auto width) GESR_LAMBDA {
      GESR_UNROLL for (int at = 0; at < width.value; at += kBlock<T>)
        fill_block<T>(seed + at, [&](int u) GESR_LAMBDA { return factor * weights[tile.first + at + u]; });
    });
    Interpreter<T>::backward(backward_, custom, tile);
  }

  GESR_INLINE const M* adjoint(int slot) const { return adjoint_of_[slot].at<T>(0); }

 private:
  // An odd number of tiles, so that the nodes' values do not compete for the same lines of the cache.
  static GESR_ANYWHERE int64_t spacing(int64_t vectors) { return ((vectors + kTile<T> - 1) / kTile<T> | 1) * kTile<T>; }

  static GESR_INLINE uintptr_t address(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  // Without a branch, for the reason given at `Program`.
  static GESR_INLINE uintptr_t pick(bool condition, uintptr_t if_true, uintptr_t if_false) {
    return if_false ^ (-uintptr_t(condition) & (if_true ^ if_false));
  }

  // The form of a node's operation, from its arguments' flags. The first argument is computed last,
  // so the accumulator holds the second only if the first is not computed at all.
  static GESR_ANYWHERE constexpr uint64_t form_of(uintptr_t first, uintptr_t second) {
    const bool first_is_number = !(first & Source::kHasRows), second_is_number = !(second & Source::kHasRows);
    const bool holds_first = (first & Source::kComputed) && !first_is_number;
    const bool holds_second = !(first & Source::kComputed) && (second & Source::kComputed) && !second_is_number;
    return first_is_number * kFirstIsNumber + second_is_number * kSecondIsNumber +
           (holds_second || (first_is_number && !second_is_number)) * kSide + !(holds_first || holds_second) * kReloads;
  }

  // Where the four bits of that form lie in a table of all sixteen cases.
  static GESR_ANYWHERE constexpr int place_of(uintptr_t first, uintptr_t second) {
    constexpr uintptr_t kUsed = Source::kHasRows | Source::kComputed;
    static_assert(kUsed == 6);
    return (first & kUsed) * 8 + (second & kUsed) * 2;
  }

  static GESR_ANYWHERE constexpr uint64_t form_table() {
    uint64_t table = 0;
    for (int i = 0; i < 64; ++i) table |= form_of(i / 8, i % 8) << place_of(i / 8, i % 8);
    return table;
  }

  // In the list of moving nodes, any other counts as not computed.
  static GESR_INLINE uintptr_t flags_when_moving(Source source) {
    static_assert(Source::kMoves >> 1 == Source::kComputed);
    return source.bits & (source.bits >> 1 | Source::kHasRows);
  }

  template <bool kFits>
  GESR_INLINE void plan_forward(uintptr_t values, size_t value_bytes) {
    constexpr uint64_t kFormTable = form_table();
    Operation *operation = forward_, *moving = moving_;
    Source* const sources = sources_;
    const uintptr_t numbers = address(numbers_), output = address(output_) | Source::kAdvances;
    GESR_NO_UNROLL for (const Instruction *step = program.instructions, *end = step + program.instruction_count; step < end; ++step) {
      const int16_t slot = step->slot, second_slot = step->second;
      const int32_t code = step->token * kForms;
      const Source first = sources[slot + 1], second = sources[second_slot];
      const uintptr_t flags = ((first.bits | second.bits) & (Source::kHasRows | Source::kMoves)) | Source::kComputed;
      const uintptr_t rows = kFits ? pick(slot, values + slot * value_bytes, output) : values + slot * value_bytes;
      const Source out = sources[slot] = {pick(flags & Source::kHasRows, rows, numbers + slot * kNumberBytes) | flags};
      auto fill = [&](Operation& to, int place) GESR_LAMBDA {
        to.code = code + int(kFormTable >> place & 15), to.out = out, to.argument[0] = first, to.argument[1] = second;
      };
      fill(*operation++, place_of(first.bits, second.bits));
      if constexpr (kFits) {
        fill(*moving, place_of(flags_when_moving(first), flags_when_moving(second)));
        moving->slot = slot, moving->second_slot = second_slot;
        moving += out.is(Source::kMoves);
      }
    }
    operation->code = Operation::kEnd;
    if constexpr (kFits) moving->code = Operation::kEnd, moving_count_ = moving - moving_;
  }

  // A term of a sum shares the adjoint of the sum.
  GESR_CODE void plan_backward() {
    Operation* operation = backward_;
    Source* const adjoint_of = adjoint_of_;
    const uintptr_t seed = address(adjoints_) | Source::kHasRows;
    uintptr_t latest = seed;
    adjoint_of[0] = {seed};
    GESR_NO_UNROLL for (const Operation* node = moving_ + moving_count_; node-- != moving_;) {
      const int token = node->code / kForms, code = (node->code & ~(kSide | kReloads)) + kIsChainRule;
      const Source above = adjoint_of[node->slot], first = node->argument[0], second = node->argument[1], value = node->out;
      const int slots[] = {node->slot + 1, node->second_slot};
      GESR_UNROLL for (int side = 1; side >= 0; --side) {
        const bool is_needed = (side ? second : first).is(Source::kMoves) & (token > (side ? kAdd : kSub)) & (!side | (slots[0] != slots[1]));
        const uintptr_t out = latest + kTile<T> * sizeof(M);
        // Written in any case, to spare a branch, and overwritten unless it is needed.
        operation->code = code + side * kSide + ((above.bits != latest) | (latest == seed)) * kReloads;
        operation->out = {out}, operation->argument[0] = first, operation->argument[1] = second;
        operation->value = value, operation->adjoint = above;
        adjoint_of[slots[side]] = {pick(is_needed, out, above.bits)};
        operation += is_needed, latest += is_needed * kTile<T> * sizeof(M);
      }
    }
    operation->code = Operation::kEnd;
  }

  M *const values_, *const adjoints_, *const numbers_;
  Source *const sources_, *const adjoint_of_;  // by slot
  Operation *const forward_, *const moving_, *const backward_;  // `moving_` has the nodes above a free constant
  M* output_ = nullptr;
  int moving_count_ = 0;  // known only to the lane that plans
  bool kept_ = false;
};

}  // namespace gesr::GESR_ISA

// Runs one program over tiles of rows: forward for values, backward for derivatives in its constants.
// Each pass is planned once, as a list of operations, because a fit repeats it many times.
#pragma once

#include "interpreter.h"
#include "program.h"

namespace gesr::GESR_ISA {

template <class T>
class Tape {
  using M = Stored<T>;
  static constexpr int kKeptRows = 2048;  // beyond this the values would leave L2, so are recomputed

 public:
  Program program;  // held, not referred to: an object that points into itself cannot live in registers
  const Subroutines<T> custom;

  GESR_ANYWHERE Tape(Scratch scratch, int slots, int64_t rows_to_keep, const Subroutines<T>& subroutines)
      : program(scratch.shared, slots), custom(subroutines), slots_(slots),
        values_(scratch.rows.take<M>(size_t(slots) * spacing(lesser<int64_t>(kKeptRows, rows_to_keep) / kLanes<T>))),
        adjoints_(scratch.rows.take<M>(size_t(slots) * kTile<T>)), numbers_(scratch.rows.take<M>(size_t(slots) * kBlock<T>)),
        sources_(scratch.shared.take<Source<T>>(2 * slots + 1)), forward_(scratch.shared.take<Operation>(slots)),
        backward_(scratch.shared.take<Operation>(slots)), adjoint_of_(scratch.shared.take<int16_t>(slots)) {}

  // Points the program at a table. Its values go to `output`, or without one to `last_output`.
  GESR_CODE void bind(const int32_t* tokens, const Table<T>& table, M* output) {
    const int64_t vectors = table.padded_rows / kLanes<T>;
    // One tile needs no room of its own to be kept.
    const bool keeps_rows = output && program.parameter_count && table.padded_rows <= kKeptRows;
    kept_ = keeps_rows || tile_at<T>(0, vectors).count == vectors;
    output_ = output;
    const M* columns = reinterpret_cast<const M*>(table.columns);
    // For a number, an operator and a variable.
    const Source<T> kinds[] = {{numbers_, 0, 0}, {values_, -int(keeps_rows), kBlock<T>}, {columns, -1, kBlock<T>}};
    const int64_t spacings[] = {kBlock<T>, keeps_rows ? spacing(vectors) : kTile<T>, vectors};
    each(program.length, [&](int slot) {
      const int32_t token = tokens[slot];
      const int kind = (token > kFrozen) + (token >= kFirstVariable);
      const int64_t index = pick(kind == 2, token - kFirstVariable, slot);
      sources_[slot] = {kinds[kind].data + index * spacings[kind], kinds[kind].mask, kinds[kind].block_stride};
    });
    once([&] {
      if (output && program.instruction_count) sources_[0] = {output, -1, kBlock<T>};
      // Tied constants read the number of the first of them.
      for (int i = 0; program.use_count > program.parameter_count && i < program.use_count; ++i)
        sources_[program.uses[i].slot] = sources_[program.parameters[program.uses[i].parameter]];
      program.use_count ? plan_forward<true>() : plan_forward<false>();
    });
  }

  GESR_INLINE void set_number(int slot, T value) {
    for (int u = 0; u < kBlock<T>; ++u) numbers_[slot * kBlock<T> + u] = splat(value);
  }

  GESR_CODE void set_numbers(const T* constants) {
    for (int i = 0; i < program.number_count; ++i) set_number(program.numbers[i], constants[program.numbers[i]]);
  }

  // With `only_moving`, kept values that no free constant affects are not computed again.
  GESR_INLINE void forward(Tile tile, bool only_moving = false) {
    const Operation* begin = forward_ + (only_moving && kept_ ? program.still_count : 0);
    Interpreter<T>::run(begin, forward_ + program.instruction_count, sources_, custom, tile);
    if (program.instruction_count || !output_) return;
    const TileRows<T> leaf = last_output(tile);
    for (int i = 0; i < tile.count; ++i) output_[tile.first + i] = Vector<T>(leaf.data[leaf.block_stride ? i : 0]);
  }

  GESR_INLINE TileRows<T> last_output(Tile tile) const { return sources_[0].rows(tile.first); }

  // Must come between `bind` and `backward`.
  GESR_INLINE void prepare_backward() {
    once([&] { plan_backward(); });
    share(backward_count_);
  }

  // Finds factor * weights * d(output)/d(node) along the paths that lead to a free constant, at the
  // constants that `forward` last saw. `adjoint` says where.
  GESR_INLINE void backward(Tile tile, T factor, const M* weights) {
    if (!kept_) forward(tile);
    M* seed = adjoints_;
    with_width<T>(tile, [&](auto width) GESR_LAMBDA {
      GESR_UNROLL for (int u = 0; u < width.value; ++u) seed[u] = factor * weights[tile.first + u];
    });
    Interpreter<T>::run(backward_, backward_ + backward_count_, sources_, custom, tile);
  }

  GESR_INLINE const M* adjoint(int slot) const { return sources_[adjoint_of_[slot]].data; }

 private:
  // An odd number of tiles, so that the nodes' values do not compete for the same lines of the cache.
  static GESR_ANYWHERE int64_t spacing(int64_t vectors) { return ((vectors + kTile<T> - 1) / kTile<T> | 1) * kTile<T>; }

  // Without a branch, for the reason given at `Program`.
  static GESR_INLINE int pick(int condition, int if_one, int if_zero) { return if_zero ^ (-condition & (if_one ^ if_zero)); }

  GESR_INLINE int code_of(const Instruction& step) const {
    const int numbers = !sources_[step.argument[0]].block_stride * kFirstIsNumber + !sources_[step.argument[1]].block_stride * kSecondIsNumber;
    return step.token * kForms + numbers;
  }

  // The nodes without a free constant below them come first.
  template <bool kHasFreeConstants>
  GESR_INLINE void plan_forward() {
    int still = 0, moving = program.still_count, latest_still = -1, latest_moving = -1;
    for (int i = 0, count = program.instruction_count; i < count; ++i) {
      const Instruction step = program.instructions[i];
      const int moves = kHasFreeConstants && program.moves[step.slot];
      const int code = code_of(step), latest = pick(moves, latest_moving, latest_still);
      const int side = (step.argument[0] != step.argument[1]) & ((step.argument[1] == latest) | ((code & kFirstIsNumber) != 0));
      const int accumulated = pick(side, step.argument[1], step.argument[0]);
      const bool has_rows = (code & (kFirstIsNumber | kSecondIsNumber)) != (kFirstIsNumber | kSecondIsNumber);
      forward_[pick(moves, moving, still)] = {code + side * kSide, has_rows & (accumulated != latest),
                                              accumulated, step.slot, step.slot, {step.argument[0], step.argument[1]}};
      moving += moves, still += 1 - moves;
      latest_moving = pick(moves, step.slot, latest_moving), latest_still = pick(moves, latest_still, step.slot);
    }
  }

  // The sources from `slots_` on are adjoints. A term of a sum shares that of the sum.
  GESR_CODE void plan_backward() {
    int count = 0;
    sources_[adjoint_of_[0] = slots_] = {adjoints_, 0, kBlock<T>};
    for (int i = program.instruction_count - 1; i >= 0; --i) {
      const Instruction step = program.instructions[i];
      const int code = code_of(step) + kIsChainRule;
      const int above = adjoint_of_[step.slot];
      GESR_UNROLL for (int side = 1; side >= 0; --side) {
        const int child = step.argument[side];
        const int out = slots_ + count + 1;
        const bool is_needed = program.moves[child] & (step.token > (side ? kAdd : kSub)) & (side < arity(step.token));
        // Written in any case, to spare a branch, and overwritten unless it is needed.
        backward_[count] = {code + side * kSide, !count | (above != out - 1), above, out,
                            step.slot, {step.argument[0], step.argument[1]}};
        sources_[out] = {adjoints_ + (count + 1) * kTile<T>, 0, kBlock<T>};
        adjoint_of_[child] = pick(is_needed, out, above);
        count += is_needed;
      }
    }
    backward_count_ = count;
  }

  const int slots_;
  M *const values_, *const adjoints_, *const numbers_;
  Source<T>* const sources_;
  Operation *const forward_, *const backward_;
  int16_t* const adjoint_of_;  // by slot: an index of `sources_`
  M* output_ = nullptr;
  int backward_count_ = 0;
  bool kept_ = false;
};

}  // namespace gesr::GESR_ISA

// Runs one program over tiles of rows: forward for values, backward for derivatives in its constants.
#pragma once

#include "program.h"

namespace gesr::GESR_ISA {

template <class T>
class Tape {
  using V = Vector<T>;
  using M = Stored<T>;
  static constexpr int kUnroll = kBlock<T>;
  static constexpr int kKeptTiles = 16;  // beyond this the values would leave L2, so are recomputed

 public:
  using Rows = TileRows<T>;

  Program program;  // held, not referred to: an object that points into itself cannot live in registers
  const Subroutines<T> custom;

  GESR_ANYWHERE Tape(Scratch scratch, int slots, int64_t rows_to_keep, const Subroutines<T>& subroutines)
      : program(scratch.shared, slots), custom(subroutines),
        capacity_(greater<int64_t>(1, lesser<int64_t>(kKeptTiles, (rows_to_keep + kTileRows - 1) / kTileRows))),
        values_(scratch.rows.take<M>(size_t(capacity_) * slots * kTile<T>)),
        derivative_store_(scratch.rows.take<M>(size_t(slots) * kTile<T>)),
        blocks_(scratch.rows.take<M>(size_t(slots + 1) * kUnroll)),
        sources_(scratch.shared.take<Source>(slots)), derivatives_(scratch.shared.take<Rows>(slots)),
        signs_(scratch.shared.take<T>(slots)), far_(scratch.shared.take<bool>(size_t(capacity_) * slots)) {}

  GESR_CODE int64_t tiles() const { return tiles_; }
  GESR_CODE int vectors_in(int64_t tile) const { return int(lesser<int64_t>(kTile<T>, vectors_ - tile * kTile<T>)); }

  // Points the program at a table. `keep` holds on to every tile's values, if they fit.
  GESR_CODE void bind(const int32_t* tokens, const Table<T>& table, bool keep) {
    vectors_ = table.padded_rows / kLanes<T>;
    tiles_ = (vectors_ + kTile<T> - 1) / kTile<T>;
    kept_ = tiles_ == 1 || (keep && tiles_ <= capacity_);
    const M* columns = reinterpret_cast<const M*>(table.columns);
    each(program.variable_count, [&](int i) {
      const int slot = program.variables[i];
      sources_[slot] = {columns + (tokens[slot] - kFirstVariable) * vectors_, kTile<T>, kUnroll};
    });
    const int32_t tile_stride = kept_ ? program.instruction_count * kTile<T> : 0;
    each(program.instruction_count, [&](int i) {
      sources_[program.instructions[i].slot] = {values_ + i * kTile<T>, tile_stride, kUnroll};
    });
    each(program.number_count, [&](int i) { sources_[program.numbers[i]] = {block(program.numbers[i]), 0, 0}; });
  }

  GESR_CODE void set_number(int slot, T value) {
    for (int u = 0; u < kUnroll; ++u) block(slot)[u] = splat(value);
  }

  GESR_CODE void set_numbers(const T* constants) {
    for (int i = 0; i < program.number_count; ++i) set_number(program.numbers[i], constants[program.numbers[i]]);
  }

  // With `only_moving`, kept values that no free constant affects are not computed again.
  GESR_CODE Rows forward(int64_t tile, bool only_moving = false) {
    const int count = vectors_in(tile);
    const bool skip_still = only_moving && kept_;
    for (int i = 0; i < program.instruction_count; ++i) {
      const Instruction step = program.instructions[i];
      if (skip_still && !program.moves[step.slot]) continue;
      const Rows left = rows(step.argument[0], tile), right = rows(step.argument[1], tile);
      M* out = const_cast<M*>(rows(step.slot, tile).data);
      if (custom.defines(step.token)) {
        Rows value = custom.run(custom.of(step.token), {{left, right, left}}, count).rows[0];
        for (int at = 0; at < count; at += kUnroll, value.data += value.block_stride)
          fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return V(value.data[u]); });
        continue;
      }
      const bool is_far = is_periodic(step.token) && has_far_angle(left, count);
      if (is_periodic(step.token)) once([&] { far(i, tile) = is_far; });
      apply<T>(step.token, is_far, left, right, out, count);
    }
    return rows(0, tile);
  }

  // Finds d(output)/d(node) along the paths that lead to a free constant, at the constants that
  // `forward` last saw. Read the result with `derivative` and `sign`.
  GESR_CODE void backward(int64_t tile) {
    if (!kept_) forward(tile);
    const int count = vectors_in(tile);
    set_number(-1, 1);
    once([&] { derivatives_[0] = {block(-1), 0}, signs_[0] = 1; });
    for (int i = program.instruction_count - 1; i >= 0; --i) {
      const Instruction step = program.instructions[i];
      if (!program.moves[step.slot]) continue;
      for (int side = 0; side < arity(step.token); ++side) {
        const int child = side ? step.argument[1] : step.argument[0];
        if (!program.moves[child]) continue;
        const T sign = step.token == kSub && side ? -signs_[step.slot] : signs_[step.slot];
        const Rows derivative = step.token <= kSub ? derivatives_[step.slot] : chain(i, side, tile, count);
        once([&] { signs_[child] = sign, derivatives_[child] = derivative; });
      }
    }
  }

  GESR_CODE Rows derivative(int slot) const { return derivatives_[slot]; }
  GESR_CODE T sign(int slot) const { return signs_[slot]; }

 private:
  struct Source {
    const M* data;
    int32_t tile_stride, block_stride;
  };

  GESR_CODE M* block(int slot) const { return blocks_ + (slot + 1) * kUnroll; }  // slot -1 holds ones
  GESR_CODE bool& far(int instruction, int64_t tile) { return far_[instruction * capacity_ + (kept_ ? tile : 0)]; }

  GESR_CODE Rows rows(int slot, int64_t tile) const {
    return {sources_[slot].data + tile * sources_[slot].tile_stride, sources_[slot].block_stride};
  }

  GESR_INLINE Rows chain(int instruction, int side, int64_t tile, int count) {
    const Instruction step = program.instructions[instruction];
    const Rows left = rows(step.argument[0], tile), right = rows(step.argument[1], tile), above = derivatives_[step.slot];
    if (step.token == kMul && above.data == block(-1)) return side ? left : right;
    const M* value = rows(step.slot, tile).data;
    M* out = derivative_store_ + (side ? step.argument[1] : step.argument[0]) * kTile<T>;
    if (custom.defines(step.token)) {
      Rows partial = custom.run(custom.of(step.token) + 1 + side, {{left, right, {value, kUnroll}}}, count).rows[0];
      const M* g = above.data;
      for (int at = 0; at < count; at += kUnroll, partial.data += partial.block_stride, g += above.block_stride)
        fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return g[u] * partial.data[u]; });
      return {out, kUnroll};
    }
    with_derivative<T>(step.token, side, is_periodic(step.token) && far(instruction, tile), [&](auto f) GESR_LAMBDA {
      const M *a = left.data, *b = right.data, *g = above.data;
      for (int at = 0; at < count; at += kUnroll) {
        fill_block<T>(out + at, [&](int u) GESR_LAMBDA { return g[u] * f(value[at + u], a[u], b[u]); });
        a += left.block_stride, b += right.block_stride, g += above.block_stride;
      }
    });
    return {out, kUnroll};
  }

  const int64_t capacity_;  // in tiles
  M *const values_, *const derivative_store_, *const blocks_;
  Source* const sources_;
  Rows* const derivatives_;
  T* const signs_;
  bool* const far_;
  int64_t vectors_ = 0, tiles_ = 0;
  bool kept_ = false;
};

}  // namespace gesr::GESR_ISA

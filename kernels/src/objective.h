// The loss of `scale * values + offset`, with the scale and offset solved for.
//
// Every loss is handled as weighted least squares about the current prediction (iteratively
// reweighted least squares), so one Gauss-Newton step serves them all.
#pragma once

#include "tape.h"

namespace gesr::GESR_ISA {

constexpr int kReweightings = 8;

struct Outcome {
  double loss, scale, offset;
};

// Sums f(index) over kCount vectors, lane by lane.
template <class T, int kCount, class F>
GESR_INLINE Vector<T> tile_sum(F f, int64_t first) {
  if constexpr (kCount == 1) return f(first);
  else return tile_sum<T, kCount / 2>(f, first) + tile_sum<T, kCount / 2>(f, first + kCount / 2);
}

// Sums f(index) over vectors, carrying each tile's sum into a double.
template <class T, class F>
GESR_INLINE double sum_over(int64_t count, F f) {
  constexpr int kChains = kSumBlocks * kBlock<T>;
  double result = 0;
  GESR_NO_UNROLL for (int64_t start = 0; start < count; start += 8 * kTile<T>) {
    const int64_t end = lesser<int64_t>(count, start + 8 * kTile<T>);
    Vector<T> sums[kChains] = {};
    int64_t at = start;
    GESR_NO_UNROLL for (; at + kChains <= end; at += kChains)
      for (int u = 0; u < kChains; ++u) sums[u] += f(at + u);
    if (kSumBlocks > 1 && at < end)
      for (int u = 0; u < kBlock<T>; ++u) sums[u] += f(at + u);
    for (int u = 1; u < kChains; ++u) sums[0] += sums[u];
    result += total(sums[0]);
  }
  return result;
}

template <class T>
class Objective {
  using V = Vector<T>;
  using M = Stored<T>;

 public:
  // After `measure`, for the Gauss-Newton step: half the loss's gradient in a parameter is the sum
  // of root * residual * d(prediction), and half its curvature that of (root * d(prediction))^2.
  const M* root = nullptr;
  M* const centred;  // root * (values - their mean, where the offset is free)
  M* const residual;
  M* const values;  // of the program, which the tape writes
  double root_norm = 0, centred_norm = 0;  // sums of squares; 0 for a scale that is not fitted

  GESR_ANYWHERE Objective(Arena& arena, const Job<T>& job, int64_t rows, const Subroutines<T>& subroutines)
      : centred(arena.take<M>(rows / kLanes<T>)), residual(arena.take<M>(rows / kLanes<T>)),
        values(arena.take<M>(rows / kLanes<T>)), centred_target_(arena.take<M>(rows / kLanes<T>)),
        custom_(subroutines),
        working_root_(arena.take<M>(rows / kLanes<T>)), loss_(job.loss), delta_(job.huber_delta) {}

  GESR_CODE void bind(const Table<T>& table, int32_t scaling) {
    if (&table == table_ && scaling == scaling_) return;
    table_ = &table, scaling_ = scaling, count_ = table.padded_rows / kLanes<T>;
    target_ = reinterpret_cast<const M*>(table.target);
    root = weight_root_ = reinterpret_cast<const M*>(table.root_weight);
    quadratic_ = (loss_ == kSquared || loss_ == kRelative) && !custom_.has(kLossSubroutine);
    if (quadratic_) aim_at([&](int64_t i) GESR_LAMBDA { return V(target_[i]); });
  }

  // A loss that is not below `limit` may come back as infinite.
  GESR_INLINE Outcome measure(Tape<T>& tape, bool only_moving, double limit) {
    constexpr Outcome kUndefined = {kInfinity, 1, 0};
    if (quadratic_ && !scaling_) {
      const double loss = unscaled_loss(tape, only_moving, limit);
      return loss < limit && finite(T(loss)) ? Outcome{loss, 1, 0} : kUndefined;
    }
    GESR_NO_UNROLL for (Tile tile{0, 0}; tile.first < count_; tile.first += tile.count) {
      tape.forward(tile = tile_at<T>(tile.first, count_), only_moving);
      if (quadratic_ && tile.first + tile.count == count_) break;  // the loss will tell
      const M* f = values + tile.first;
      if (sum_over<T>(tile.count, [&](int64_t i) GESR_LAMBDA { return f[i] * T(0); }) != 0) return kUndefined;
    }
    const Outcome outcome = quadratic_ ? least_squares() : reweighted();
    return finite(T(outcome.loss)) && finite(T(outcome.scale)) && finite(T(outcome.offset)) ? outcome : kUndefined;
  }

 private:
  // Each tile only adds to the loss, so most bad steps are known after the first.
  GESR_INLINE double unscaled_loss(Tape<T>& tape, bool only_moving, double limit) {
    double loss = centred_norm = 0;
    GESR_NO_UNROLL for (Tile tile{0, 0}; tile.first < count_ && loss < limit; tile.first += tile.count) {
      tape.forward(tile = tile_at<T>(tile.first, count_), only_moving);
      const M *u = root + tile.first, *f = values + tile.first, *y = target_ + tile.first;
      M* r = residual + tile.first;
      with_width<T>(tile, [&](auto width) GESR_LAMBDA {
        loss += total(tile_sum<T, width.value>([&](int i) GESR_LAMBDA {
          const V value = r[i] = u[i] * (f[i] - y[i]);
          return value * value;
        }, 0));
      });
    }
    return loss;
  }

  template <class F>
  GESR_INLINE void aim_at(F target) {
    const M* u = root;
    root_norm = sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA { return u[i] * u[i]; });
    target_mean_ = mean_of(target);
    GESR_NO_UNROLL for (int64_t i = 0; i < count_; ++i) centred_target_[i] = u[i] * (target(i) - target_mean_);
  }

  template <class F>
  GESR_INLINE T mean_of(F f) const {
    if (!(scaling_ & kOffset)) return 0;
    const M* u = root;
    return sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA { return u[i] * u[i] * f(i); }) / root_norm;
  }

  // Most tables of a search are one tile, whose sums need no loop.
  GESR_CODE Outcome least_squares() {
    const Tile tile = tile_at<T>(0, count_);
    if (tile.count < count_) return least_squares([&](auto f) GESR_LAMBDA { return sum_over<T>(count_, f); });
    Outcome outcome;
    with_width<T>(tile, [&](auto width) GESR_LAMBDA {
      outcome = least_squares([](auto f) GESR_LAMBDA { return total(tile_sum<T, decltype(width)::value>(f, 0)); });
    });
    return outcome;
  }

  template <class Sum>
  GESR_INLINE Outcome least_squares(Sum sum) {
    const M *u = root, *f = values, *z = centred_target_;
    M *c = centred, *r = residual;
    const T mean = scaling_ & kOffset ? sum([&](int64_t i) GESR_LAMBDA { return u[i] * u[i] * f[i]; }) * (1 / root_norm) : 0;
    const double spread = sum([&](int64_t i) GESR_LAMBDA {
      const V value = c[i] = u[i] * (f[i] - mean);
      return value * value;
    });
    T scale = 1;
    centred_norm = 0;
    if (scaling_ & kScale) {
      // Values that differ only by rounding are a constant, and must not be scaled up into a fit.
      constexpr double kRounding = 16 * (sizeof(T) == 4 ? 0x1p-23 : 0x1p-52);
      const bool varies = spread > kRounding * kRounding * mean * mean * root_norm;
      if (!finite(spread)) return {kInfinity, 1, 0};
      scale = varies ? sum([&](int64_t i) GESR_LAMBDA { return c[i] * z[i]; }) / spread : 0;
      centred_norm = varies ? spread : 0;
    }
    const double loss = sum([&](int64_t i) GESR_LAMBDA {
      const V value = r[i] = scale * c[i] - z[i];
      return value * value;
    });
    return {loss, scale, double(target_mean_) - double(scale) * mean};
  }

  GESR_CODE Outcome reweighted() {
    Outcome outcome = {0, 1, 0};
    centred_norm = 0;  // unless a scale is fitted; the last program's may have been
    if (scaling_) {
      // For the logistic loss this first fit is Newton's step from a prediction of 0.
      root = weight_root_;
      aim_at([&](int64_t i) GESR_LAMBDA { return loss_ == kLogistic ? T(4) * target_[i] - T(2) : V(target_[i]); });
      outcome = least_squares();
    }
    GESR_NO_UNROLL for (int round = 0; scaling_ && round < kReweightings; ++round) {
      linearise(outcome);
      aim_at([&](int64_t i) GESR_LAMBDA { return predicted(outcome, i) - (root[i] > T(0) ? residual[i] / root[i] : V{}); });
      outcome = least_squares();
    }
    outcome.loss = linearise(outcome);
    // The step needs the columns of the scale and offset under the final weights.
    root_norm = sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA { return root[i] * root[i]; });
    const T mean = mean_of([&](int64_t i) GESR_LAMBDA { return V(values[i]); });
    GESR_NO_UNROLL for (int64_t i = 0; i < count_; ++i) centred[i] = root[i] * (values[i] - mean);
    if (centred_norm > 0) centred_norm = sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA { return centred[i] * centred[i]; });
    // Reweighting stops short of the best scaling. The constants must not be blamed for the rest.
    if (scaling_ & kOffset) remove_from_residual(root, root_norm);
    if (centred_norm > 0) remove_from_residual(centred, centred_norm);
    return outcome;
  }

  GESR_CODE void remove_from_residual(const M* column, double norm) {
    const T share = sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA { return column[i] * residual[i]; }) / norm;
    GESR_NO_UNROLL for (int64_t i = 0; i < count_; ++i) residual[i] -= share * column[i];
  }

  GESR_INLINE V predicted(const Outcome& at, int64_t i) const { return T(at.scale) * values[i] + T(at.offset); }

  // Sets `root` and `residual` about a prediction, and returns its loss.
  GESR_CODE double linearise(const Outcome& at) {
    const M* w = weight_root_;
    const V one = splat(T(1)), delta = splat(delta_);
    auto error = [&](int64_t i) GESR_LAMBDA { return predicted(at, i) - target_[i]; };
    // The absolute loss has no curvature; rows closer than this count as this close.
    const bool is_custom = custom_.has(kLossSubroutine);
    const V closest = splat(T(loss_ != kAbsolute && !is_custom ? 0 : 1e-30 + 1e-4 * sum_over<T>(count_, [&](int64_t i) GESR_LAMBDA {
      return w[i] * w[i] * abs(error(i));
    })));
    root = working_root_;
    if (is_custom) return linearise_custom(at, closest);
    return sum_over<T>(count_, [&](int64_t i) {
      const V r = error(i), size = abs(r);
      V loss, derivative, curvature;
      if (loss_ == kAbsolute) {
        loss = size, curvature = one / greater(size, closest), derivative = r * curvature;
      } else if (loss_ == kHuber) {
        loss = size <= delta ? T(0.5) * r * r : delta * (size - T(0.5) * delta);
        curvature = delta / greater(size, delta), derivative = r * curvature;
      } else {
        const V logit = predicted(at, i), odds = exp(-abs(logit)), chance = (logit > T(0) ? one : odds) / (one + odds);
        loss = greater(logit, V{}) - target_[i] * logit + log(one + odds);
        curvature = greater(chance * (one - chance), splat(T(1e-6))), derivative = chance - target_[i];
      }
      return linearise_row(i, loss, derivative, curvature);
    });
  }

  GESR_CODE double linearise_custom(const Outcome& at, V closest) {
    double loss = 0;
    for (int64_t first = 0; first < count_; first += kTile<T>) {
      const int count = int(lesser<int64_t>(kTile<T>, count_ - first));
      // The inputs lie where the results will go, each of which is written after its row is read.
      GESR_NO_UNROLL for (int64_t i = first; i < first + count; ++i) residual[i] = predicted(at, i), working_root_[i] = closest;
      auto tile = [&](const M* rows) GESR_LAMBDA { return TileRows<T>{rows + first, kBlock<T>}; };
      const auto terms = custom_.run(kLossSubroutine, {{tile(residual), tile(target_), tile(working_root_)}}, count);
      loss += sum_over<T>(count, [&](int64_t i) GESR_LAMBDA {
        auto term = [&](int k) GESR_LAMBDA {
          return V(terms.rows[k].data[i / kBlock<T> * terms.rows[k].block_stride + i % kBlock<T>]);
        };
        return linearise_row(first + i, term(0), term(1), term(2));
      });
    }
    return loss;
  }

  // Returns the row's share of the loss.
  GESR_INLINE V linearise_row(int64_t i, V loss, V derivative, V curvature) {
    const V w = weight_root_[i], half_root = sqrt(T(0.5) * curvature);
    working_root_[i] = w * half_root;
    residual[i] = w * T(0.5) * derivative / half_root;
    return w * w * loss;
  }

  M* const centred_target_;
  const Subroutines<T> custom_;
  M* const working_root_;
  const int32_t loss_;
  const T delta_;
  const Table<T>* table_ = nullptr;
  const M *target_ = nullptr, *weight_root_ = nullptr;
  bool quadratic_ = true;
  int32_t scaling_ = 0;
  int64_t count_ = 0;
  T target_mean_ = 0;
};

}  // namespace gesr::GESR_ISA

// The three tasks of the contract, one program at a time, on a CPU's thread or a GPU's warp.
#pragma once

#include "objective.h"
#include "step.h"

namespace gesr::GESR_ISA {

template <class T>
class Worker {
  using V = Vector<T>;
  using M = Stored<T>;

 public:
  GESR_ANYWHERE Worker(Scratch scratch, const Job<T>& job)
      : job_(job), tape_(scratch, job.slots, fitted_rows(job), Subroutines<T>(scratch.rows, job)),
        objective_(scratch.rows, job, fitted_rows(job), tape_.custom), equations_(scratch.shared, job.max_free),
        jacobian_(scratch.rows.take<M>(size_t(job.max_free) * kTile<T>)), trial_(scratch.shared.take<T>(job.max_free)),
        point_(scratch.shared.take<T>(job.max_free)), columns_(scratch.shared.take<const M*>(job.max_free + 3)) {}

  // The rows from `begin`, which starts a tile, up to `end`.
  GESR_CODE void evaluate(int64_t index, int64_t begin, int64_t end) {
    T* out = job_.out_values + index * job_.tables[0].rows;
    if (!load(index)) return each(end - begin, [&](int64_t row) { out[begin + row] = kNan; });
    tape_.set_numbers(job_.constants + index * job_.slots);
    for (int64_t row = begin; row < end;) {
      const Tile tile = tile_at<T>(row / kLanes<T>, vectors_);
      tape_.forward(tile);
      auto [from, stride] = tape_.last_output(tile);
      for (const int64_t last = lesser<int64_t>(end, row + tile.count * kLanes<T>); row < last; row += kBlockRows, from += stride)
        copy_rows<T>(out + row, from, last - row);
    }
  }

  GESR_CODE void score(int64_t index) {
    const bool loaded = load(index);
    if (loaded) tape_.set_numbers(job_.constants + index * job_.slots);
    bool has_values = false;  // of the subtrees without free constants, on every tile
    for (int64_t start = index * job_.starts; start < (index + 1) * job_.starts; ++start) {
      const int count = loaded ? program().parameter_count : 0;
      each(count, [&](int i) { trial_[i] = job_.points[start * job_.max_free + i]; });
      const Outcome outcome = loaded ? measure_trial(count, has_values, kInfinity) : Outcome{kInfinity, 1, 0};
      once([&] { job_.out_loss[start] = outcome.loss; });
      has_values |= finite(outcome.loss);
      if (!job_.out_gradient) continue;
      if (count && finite(outcome.loss)) differentiate(outcome, /*with_curvature=*/false);
      each(job_.max_free, [&](int i) {
        job_.out_gradient[start * job_.max_free + i] = i < count && finite(outcome.loss) ? 2 * equations_.row(count, i)[kGradient] : 0;
      });
    }
  }

  GESR_CODE void fit(int64_t index) {
    T* constants = job_.out_constants + index * job_.slots;
    copy(constants, job_.constants + index * job_.slots, job_.slots);
    to_beat_ = job_.to_beat[index];
    const Outcome outcome = load(index) ? fit_loaded(constants) : Outcome{kInfinity, 1, 0};
    once([&] {
      job_.out_loss[index] = outcome.loss;
      job_.out_scale[index] = outcome.scale;
      job_.out_offset[index] = outcome.offset;
    });
  }

 private:
  static GESR_ANYWHERE int64_t fitted_rows(const Job<T>& job) { return job.task == Task::kEvaluate ? 0 : job.max_padded_rows; }

  GESR_INLINE Program& program() { return tape_.program; }

  GESR_CODE bool load(int64_t index) {
    first_slot_ = index * job_.slots;
    const int32_t* tokens = job_.tokens + first_slot_;
    const int32_t dataset = job_.dataset[index];
    if (tokens[0] == kPad || dataset < 0 || dataset >= job_.table_count || job_.tables[dataset].rows == 0) return false;
    if (!knows_operators_) program().allow(tape_.custom.operator_bits()), knows_operators_ = true;
    if (!ask_once([&] { return program().read(tokens, job_.slots, job_.columns); })) return false;
    if (job_.task != Task::kEvaluate) {
      once([&] { program().find_parameters(tokens, job_.ties ? job_.ties + first_slot_ : nullptr, job_.max_free); });
      scaling_ = job_.scaling[index] & (kScale | kOffset);
      objective_.bind(job_.tables[dataset], scaling_);
    }
    program().share_counts();
    tape_.bind(tokens, job_.tables[dataset], job_.task == Task::kEvaluate ? nullptr : objective_.values);
    vectors_ = job_.tables[dataset].padded_rows / kLanes<T>;
    has_columns_ = false;
    return true;
  }

  GESR_CODE Outcome fit_loaded(T* constants) {
    tape_.set_numbers(job_.constants + first_slot_);
    const Outcome outcome = with_count(program().parameter_count, [&](auto count) GESR_LAMBDA { return levenberg_marquardt(count); });
    each(program().use_count, [&](int i) { constants[program().uses[i].slot] = point_[program().uses[i].parameter]; });
    return outcome;
  }

  // Each of its parts is called from one place, so that a GPU has one copy of their code.
  template <class Count>
  GESR_CODE Outcome levenberg_marquardt(Count count) {
    each(count, [&](int i) { point_[i] = trial_[i] = within_bounds(i, job_.constants[slot_of(i)]); });
    Outcome best = {kInfinity, 1, 0};
    double damping = kFirstDamping;
    GESR_NO_UNROLL for (int step = 0;; ++step) {
      const Outcome outcome = measure_trial(count, step > 0, best.loss);
      const bool moved = outcome.loss < best.loss;
      if (moved) best = outcome;
      if (step > 0) {
        if (moved) each(count, [&](int i) { point_[i] = trial_[i]; });
        damping = moved ? greater(damping / kDampingFactor, kLeastDamping<T>) : greater(damping * kDampingFactor, kFirstDamping);
      }
      if (step >= job_.steps || count == 0 || !finite(best.loss)) break;
      if (moved) {
        differentiate(best, /*with_curvature=*/true);
        once([&] {
          equations_.project_out_line(count, scaling_ & kOffset ? objective_.root_norm : 0, objective_.centred_norm);
          GESR_NO_UNROLL for (int i = 0; job_.lower && i < count; ++i)
            if (is_held_at_bound(i, equations_.row(count, i)[kGradient])) equations_.hold(i);
        });
      }
      double promised = 0;  // known only to the lane that solves
      auto is_promising = [&] {
        return ask_once([&] { return (promised = equations_.solve(count, damping)) > job_.tolerance * best.loss; });
      };
      if (!is_promising()) {
        // Damping may hide a long, shallow valley, so look once without it before giving up.
        damping = kLeastDamping<T>;
        if (!moved || !is_promising()) break;
      }
      if (ask_once([&] { return best.loss - kOptimism * promised > to_beat_; })) break;
      each(count, [&](int i) { trial_[i] = within_bounds(i, point_[i] + equations_.step[i]); });
    }
    return best;
  }

  GESR_CODE int64_t slot_of(int parameter) { return first_slot_ + program().parameters[parameter]; }

  GESR_CODE T within_bounds(int parameter, T value) {
    return job_.lower ? lesser(job_.upper[slot_of(parameter)], greater(job_.lower[slot_of(parameter)], value)) : value;
  }

  GESR_CODE bool is_held_at_bound(int parameter, double gradient) {
    const T lower = job_.lower[slot_of(parameter)], upper = job_.upper[slot_of(parameter)];
    return point_[parameter] == (gradient > 0 ? lower : upper);
  }

  template <class Count>
  GESR_INLINE Outcome measure_trial(Count count, bool only_moving, double limit) {
    GESR_NO_UNROLL for (int i = 0; i < count; ++i) tape_.set_number(program().parameters[i], trial_[i]);
    return objective_.measure(tape_, only_moving, limit);
  }

  // Fills the normal equations at the point that was last measured.
  GESR_CODE void differentiate(const Outcome& at, bool with_curvature) {
    if (!has_columns_) {
      tape_.prepare_backward();
      choose_columns(/*gathers=*/program().use_count > program().parameter_count);
    }
    for (;; choose_columns(/*gathers=*/true)) {
      double gradients = 0;
      GESR_NO_UNROLL for (Tile tile{0, 0}; tile.first < vectors_; tile.first += tile.count) {
        tape_.backward(tile = tile_at<T>(tile.first, vectors_), T(at.scale), objective_.root);
        if (gathers_) gather_jacobian(tile.count);
        with_width<T>(tile, [&](auto width) GESR_LAMBDA { gradients += add_products<width.value>(tile.first, with_curvature); });
      }
      if (gathers_ || finite(gradients)) return;
    }
  }

  GESR_INLINE void choose_columns(bool gathers) {
    const int count = program().parameter_count;
    gathers_ = gathers, has_columns_ = true;
    each(count + 3, [&](int i) {
      const int parameter = lesser(i, count - 1);
      columns_[i] = gathers ? jacobian_ + parameter * kTile<T> : tape_.adjoint(program().parameters[parameter]);
    });
  }

  // Returns the sum of the gradients, which is not finite if a column is not.
  template <int kCount>
  GESR_INLINE double add_products(int64_t first, bool with_curvature) {
    const M *root = objective_.root + first, *centred = objective_.centred + first, *residual = objective_.residual + first;
    const M* const* columns = columns_;
    const int count = program().parameter_count;
    double gradients = 0;
    GESR_NO_UNROLL for (int i = 0; i < count; ++i) {
      V column[kCount];
      GESR_UNROLL for (int u = 0; u < kCount; ++u) column[u] = columns[i][u];
      // Four products at a time. Without linear scaling its two are left out.
      GESR_NO_UNROLL for (int place = scaling_ ? kAlongOffset : kGradient; place <= (with_curvature ? kCurvature + i : kGradient); place += 4) {
        const M *a, *b, *c, *d;
        const int j = place - kCurvature;
        if (place == kAlongOffset) a = root, b = centred, c = residual, d = columns[0];
        else a = place == kGradient ? residual : columns[j], b = columns[j + 1], c = columns[j + 2], d = columns[j + 3];
        V sums[4] = {column[0] * a[0], column[0] * b[0], column[0] * c[0], column[0] * d[0]};
        GESR_UNROLL for (int u = 1; u < kCount; ++u)
          sums[0] += column[u] * a[u], sums[1] += column[u] * b[u], sums[2] += column[u] * c[u], sums[3] += column[u] * d[u];
        double totals[4], *to = equations_.row(count, i) + place;
        four_totals(sums, totals);
        if (place <= kGradient) gradients += place == kGradient ? totals[0] : totals[kGradient];
        once([&]() GESR_LAMBDA {
          if (first) for (int k = 0; k < 4; ++k) totals[k] += to[k];
          for (int k = 0; k < 4; ++k) to[k] = totals[k];
        });
      }
    }
    return gradients;
  }

  // Adds up tied constants. A row without a finite derivative, such as sqrt(c * x) at x = 0, says
  // nothing about c, so counts as 0.
  GESR_CODE void gather_jacobian(int count) {
    GESR_NO_UNROLL for (int i = 0; i < program().use_count; ++i) {
      const Use use = program().uses[i];
      M* column = jacobian_ + use.parameter * kTile<T>;
      const M* derivative = tape_.adjoint(use.slot);
      auto fill = [&](auto store) GESR_LAMBDA {
        GESR_NO_UNROLL for (int at = 0; at < count; ++at) store(column[at], abs(derivative[at]) < T(kInfinity) ? V(derivative[at]) : V{});
      };
      // Two loops: with the choice inside one, GCC 12's AVX-512 code gives tied constants a wrong sum.
      if (program().parameters[use.parameter] != use.slot) fill([](M& sum, V entry) GESR_LAMBDA { sum += entry; });
      else fill([](M& sum, V entry) GESR_LAMBDA { sum = entry; });
    }
  }

  const Job<T>& job_;
  Tape<T> tape_;
  Objective<T> objective_;
  NormalEquations equations_;
  M* const jacobian_;  // [max_free, one tile]
  T *const trial_, *const point_;  // [max_free]; the point is the best so far
  const M** const columns_;  // of the Jacobian; the last is repeated, to be read four at a time
  int64_t first_slot_ = 0, vectors_ = 0;
  T to_beat_ = 0;
  int32_t scaling_ = 0;
  bool knows_operators_ = false;  // not from the start, since a worker is also built just to be measured
  bool has_columns_ = false;
  bool gathers_ = false;  // whether the tape's adjoints will not do as the Jacobian
};

}  // namespace gesr::GESR_ISA

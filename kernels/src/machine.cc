// The three tasks of the contract, one program at a time. Compiled once per instruction set.
#include "objective.h"
#include "step.h"

namespace gesr::GESR_ISA {
namespace {

template <class T>
class Worker {
  using V = Vector<T>;

 public:
  Worker(Arena& arena, const Job<T>& job)
      : job_(job), program_(arena, job.slots), tape_(arena, program_, job.slots, job.max_padded_rows),
        objective_(arena, job), equations_(arena, job.max_free),
        jacobian_(arena.take<V>(size_t(job.max_free) * kTile<T>)), trial_(arena.take<T>(job.max_free)) {}

  void evaluate(int64_t index) {
    const int64_t rows = job_.table_count ? job_.tables[0].rows : 0;
    T* out = job_.out_values + index * rows;
    if (!load(index)) {
      for (int64_t row = 0; row < rows; ++row) out[row] = kNan;
      return;
    }
    tape_.set_numbers(job_.constants + index * job_.slots);
    for (int64_t tile = 0, row = 0; tile < tape_.tiles(); ++tile) {
      auto [from, stride] = tape_.forward(tile);
      const int64_t end = lesser(rows, row + kTileRows);
      for (; row + kBlockRows <= end; row += kBlockRows, from += stride)
        for (int u = 0; u < kBlock<T>; ++u) __builtin_memcpy(out + row + u * kLanes<T>, from + u, sizeof(V));
      if (row < end) __builtin_memcpy(out + row, from, (end - row) * sizeof(T));
    }
  }

  void score(int64_t index) {
    const bool loaded = load(index);
    if (loaded) tape_.set_numbers(job_.constants + index * job_.slots);
    bool has_values = false;  // of the subtrees without free constants, on every tile
    for (int64_t start = index * job_.starts; start < (index + 1) * job_.starts; ++start) {
      T* gradient = job_.out_gradient ? job_.out_gradient + start * job_.max_free : nullptr;
      if (gradient) __builtin_memset(gradient, 0, job_.max_free * sizeof(T));
      job_.out_loss[start] = kInfinity;
      if (!loaded) continue;
      for (int i = 0; i < program_.parameter_count; ++i) trial_[i] = job_.points[start * job_.max_free + i];
      const Outcome outcome = measure_trial(has_values);
      job_.out_loss[start] = outcome.loss;
      has_values |= finite(outcome.loss);
      if (!gradient || !finite(outcome.loss)) continue;
      differentiate</*curvature=*/false>(outcome);
      for (int i = 0; i < program_.parameter_count; ++i) gradient[i] = 2 * equations_.gradient[i];
    }
  }

  void fit(int64_t index) {
    T* constants = job_.out_constants + index * job_.slots;
    __builtin_memcpy(constants, job_.constants + index * job_.slots, job_.slots * sizeof(T));
    const Outcome outcome = load(index) ? levenberg_marquardt(constants) : Outcome{kInfinity, 1, 0};
    job_.out_loss[index] = outcome.loss;
    job_.out_scale[index] = outcome.scale;
    job_.out_offset[index] = outcome.offset;
  }

 private:
  bool load(int64_t index) {
    first_slot_ = index * job_.slots;
    const int32_t* tokens = job_.tokens + first_slot_;
    const int32_t dataset = job_.dataset[index];
    if (dataset < 0 || dataset >= job_.table_count || job_.tables[dataset].rows == 0) return false;
    if (!program_.read(tokens, job_.slots, job_.columns)) return false;
    if (job_.task != Task::kEvaluate) {
      program_.find_parameters(tokens, job_.ties ? job_.ties + first_slot_ : nullptr, job_.max_free);
      line_ = job_.line[index] & (kScale | kOffset);
      objective_.bind(job_.tables[dataset], line_);
    }
    tape_.bind(tokens, job_.tables[dataset], /*keep=*/program_.parameter_count > 0);
    return true;
  }

  Outcome levenberg_marquardt(T* constants) {
    const int count = program_.parameter_count;
    auto current = [&](int i) { return constants[program_.parameters[i]]; };
    auto accept_trial = [&] {
      for (int i = 0; i < program_.use_count; ++i) constants[program_.uses[i].slot] = trial_[program_.uses[i].parameter];
    };
    tape_.set_numbers(constants);
    for (int i = 0; i < count; ++i) trial_[i] = within_bounds(i, current(i));
    accept_trial();
    Outcome best = measure_trial(false);
    if (count == 0 || !finite(best.loss)) return best;

    double damping = kFirstDamping;
    bool moved = true;
    for (int step = 0; step < job_.steps; ++step) {
      if (moved) {
        differentiate</*curvature=*/true>(best);
        equations_.project_out_line(line_ & kOffset ? objective_.root_norm : 0, objective_.centred_norm);
        for (int i = 0; job_.lower && i < count; ++i)
          if (current(i) == (equations_.gradient[i] > 0 ? job_.lower : job_.upper)[slot_of(i)]) equations_.hold(i);
      }
      const double enough = job_.tolerance * best.loss;
      if (!(equations_.solve(damping) > enough)) {
        // Damping may hide a long, shallow valley, so look once without it before giving up.
        if (!moved || !(equations_.solve(damping = kLeastDamping<T>) > enough)) break;
      }
      for (int i = 0; i < count; ++i) trial_[i] = within_bounds(i, current(i) + equations_.step[i]);
      const Outcome outcome = measure_trial(true);
      moved = outcome.loss < best.loss;
      if (moved) best = outcome, accept_trial();
      damping = moved ? greater(damping / kDampingFactor, kLeastDamping<T>)
                      : greater(damping * kDampingFactor, kFirstDamping);
    }
    return best;
  }

  int64_t slot_of(int parameter) const { return first_slot_ + program_.parameters[parameter]; }

  T within_bounds(int parameter, T value) const {
    return job_.lower ? lesser(job_.upper[slot_of(parameter)], greater(job_.lower[slot_of(parameter)], value)) : value;
  }

  Outcome measure_trial(bool only_moving) {
    for (int i = 0; i < program_.use_count; ++i) tape_.set_number(program_.uses[i].slot, trial_[program_.uses[i].parameter]);
    return objective_.measure(tape_, only_moving);
  }

  // Fills the normal equations at the point that was last measured.
  template <bool kCurvature>
  void differentiate(const Outcome& at) {
    const int count = program_.parameter_count;
    equations_.clear(count);
    for (int64_t tile = 0; count && tile < tape_.tiles(); ++tile) {
      const int vectors = tape_.vectors_in(tile);
      const int64_t first = tile * kTile<T>;
      fill_jacobian(tile, T(at.scale));
      for (int i = 0; i < count; ++i) {
        const V* column = jacobian_ + i * kTile<T>;
        auto dot = [&](const V* other) GESR_LAMBDA {
          return sum_over<T>(vectors, [&](int64_t v) GESR_LAMBDA { return column[v] * other[v]; });
        };
        equations_.gradient[i] += dot(objective_.residual + first);
        if (!kCurvature) continue;
        if (line_ & kOffset) equations_.along_offset[i] += dot(objective_.root + first);
        if (line_ & kScale) equations_.along_scale[i] += dot(objective_.centred + first);
        for (int j = 0; j <= i; ++j) equations_.curvature[i * count + j] += dot(jacobian_ + j * kTile<T>);
      }
    }
  }

  void fill_jacobian(int64_t tile, T scale) {
    tape_.backward(tile);
    const V* root = objective_.root + tile * kTile<T>;
    const int vectors = tape_.vectors_in(tile);
    for (int i = 0; i < program_.use_count; ++i) {
      const Use use = program_.uses[i];
      V* column = jacobian_ + use.parameter * kTile<T>;
      const bool tied = program_.parameters[use.parameter] != use.slot;
      const T factor = scale * tape_.sign(use.slot);
      const auto rows = tape_.slope(use.slot);
      auto fill = [&](auto store) GESR_LAMBDA {
        const V* slope = rows.data;
        for (int at = 0; at < vectors; at += kBlock<T>, slope += rows.block_stride)
          for (int u = 0; u < kBlock<T>; ++u)
            // A row without a finite slope, such as sqrt(c * x) at x = 0, says nothing about c.
            store(column[at + u], abs(slope[u]) < T(kInfinity) ? slope[u] * factor * root[at + u] : V{});
      };
      // Two loops: with the choice inside one, GCC 12's AVX-512 code gives tied constants a wrong sum.
      if (tied) fill([](V& sum, V entry) GESR_LAMBDA { sum += entry; });
      else fill([](V& sum, V entry) GESR_LAMBDA { sum = entry; });
    }
  }

  const Job<T>& job_;
  Program program_;
  Tape<T> tape_;
  Objective<T> objective_;
  NormalEquations equations_;
  V* const jacobian_;  // [max_free, one tile]
  T* const trial_;     // [max_free]
  int64_t first_slot_ = 0;
  int32_t line_ = 0;
};

template <class T>
size_t scratch_bytes(const Job<T>& job) {
  Arena arena{nullptr};
  Worker<T> measured(arena, job);
  return arena.used;
}

template <class T>
void run(const Job<T>& job, int64_t begin, int64_t end, char* scratch) {
  Arena arena{scratch};
  Worker<T> worker(arena, job);
  for (int64_t index = begin; index < end; ++index) {
    switch (job.task) {
      case Task::kEvaluate: worker.evaluate(index); break;
      case Task::kScore: worker.score(index); break;
      case Task::kFit: worker.fit(index); break;
    }
  }
}

}  // namespace

const Machine kMachine = {{scratch_bytes<float>, run<float>}, {scratch_bytes<double>, run<double>}};

}  // namespace gesr::GESR_ISA

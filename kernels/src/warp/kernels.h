// The two kernels of a call, as what one warp does, and how a call is laid out for them.
//
// A `Device` has `resident_warps(kernel, shared_bytes)`, `allocate(bytes)` and
// `launch(kernel, warps, shared_bytes)`. None waits for the GPU, and each throws on failure.
#pragma once

#include <algorithm>

#include "../worker.h"

namespace gesr::GESR_ISA {

constexpr size_t kRowAlignment = 256, kSharedAlignment = 16;
constexpr size_t kMostSharedBytes = 12 << 10;    // a warp; four fit the 48 KB that any block may have
constexpr size_t kScratchBudget = 512 << 20;     // of all warps; very long tables get fewer warps
constexpr int64_t kSpanRows = 16 * kTileRows;    // evaluated by one warp, so that few programs still fill a GPU

// Pads the tables, a warp for each column, target or weights of each data set.
template <class T>
struct Prepare {
  Job<T> job;
  Inputs<T> inputs;
  Table<T>* tables;
  T* padded;  // [S, D + 2, max_padded_rows]
  int64_t* tickets;

  GESR_CODE void operator()(int64_t warp, int64_t /*warps*/, char* /*shared*/) const {
    const int64_t width = job.columns, set = warp / (width + 2), column = warp % (width + 2);
    const T* weights = inputs.weights ? inputs.weights + set * inputs.rows : nullptr;
    const T* target = inputs.target ? inputs.target + set * inputs.rows : nullptr;
    auto is_kept = [&](int64_t row) { return !weights || weights[row] > 0; };

    int64_t rows = weights ? 0 : inputs.rows;  // up to the last that is kept
    double sum = 0;
    for (int64_t row = lane(); weights && row < inputs.rows; row += kWarpLanes)
      if (is_kept(row)) rows = row + 1, sum += weights[row];
    for (int gap = kWarpLanes / 2; gap; gap /= 2) rows = greater(rows, from_partner(rows, gap));
    sum = total(sum);
    // The host cannot see the loss without waiting, so an unknown one leaves every program undefined.
    const int32_t loss = inputs.loss ? *inputs.loss : kSquared;
    if (loss < kSquared || loss > kLogistic) rows = 0;

    const int64_t length = (rows + kBlockRows - 1) / kBlockRows * kBlockRows;
    T* start = padded + set * (width + 2) * job.max_padded_rows;
    each(column < width || weights ? length : 0, [&](int64_t row) {
      const bool is_real = row < rows && is_kept(row);
      const int64_t from = is_real ? row : rows - 1;
      T& to = start[column * length + row];
      if (column < width) to = inputs.columns[(set * width + column) * inputs.rows + from];
      else if (column == width) to = target[from];
      else to = is_real ? sqrt(weights[row] / sum) / (loss == kRelative ? abs(target[row]) : 1) : 0;
    });
    once([&] {
      if (column == 0) tables[set] = {start, start + width * length, start + (width + 1) * length, rows, length};
      if (warp == 0) *tickets = 0;
    });
  }
};

// A warp for each program. Warps stay, and draw tickets for further programs, whose costs vary widely.
template <class T, Task kTask>
struct Work {
  Job<T> job;
  Inputs<T> inputs;
  int64_t spans;  // of rows, a program
  int64_t* tickets;
  char* memory;
  size_t row_bytes, spilt_bytes;  // a warp; the second is 0 if what lanes share fits the fast memory

  GESR_CODE void operator()(int64_t warp, int64_t warps, char* fast) const {
    Job<T> local = job;
    local.task = kTask;
    inputs.read_settings(local);
    Arena rows{memory + warp * (row_bytes + spilt_bytes), kRowAlignment};
    Arena shared{spilt_bytes ? rows.base + row_bytes : fast, kSharedAlignment};
    Worker<T> worker({shared, rows}, local);
    for (int64_t item = warp; item < inputs.programs * spans; share(item)) {
      if constexpr (kTask == Task::kEvaluate) {
        const int64_t begin = item % spans * kSpanRows;
        worker.evaluate(item / spans, begin, lesser(begin + kSpanRows, inputs.rows));
      } else if constexpr (kTask == Task::kScore) {
        worker.score(item);
      } else {
        worker.fit(item);
      }
      once([&] { item = warps + take_ticket(tickets); });
    }
  }
};

template <Task kTask, class T, class Device>
void launch_task(Device& device, Job<T> job, const Inputs<T>& inputs) {
  const int64_t spans = kTask == Task::kEvaluate ? (inputs.rows + kSpanRows - 1) / kSpanRows : 1;
  if (inputs.programs * spans == 0) return;
  job.max_padded_rows = (inputs.rows + kBlockRows - 1) / kBlockRows * kBlockRows;
  Arena shared{nullptr, kSharedAlignment}, rows{nullptr, kRowAlignment};
  Worker<T> measured({shared, rows}, job);
  const size_t fast_bytes = shared.used <= kMostSharedBytes ? shared.used : 0;
  const size_t spilt_bytes = (shared.used - fast_bytes + kRowAlignment - 1) / kRowAlignment * kRowAlignment;

  Prepare<T> prepare{job, inputs, nullptr, nullptr, nullptr};
  Work<T, kTask> work{job, inputs, spans, nullptr, nullptr, rows.used, spilt_bytes};
  const int64_t affordable = std::max<int64_t>(1, kScratchBudget / (rows.used + spilt_bytes));
  const int64_t warps = std::min({inputs.programs * spans, affordable, device.resident_warps(work, fast_bytes)});
  auto lay_out = [&](char* base) {
    Arena all{base, kRowAlignment};
    work.job.tables = prepare.tables = all.take<Table<T>>(job.table_count);
    work.tickets = prepare.tickets = all.take<int64_t>(1);
    prepare.padded = all.take<T>(job.table_count * (job.columns + 2) * job.max_padded_rows);
    work.memory = all.take<char>(warps * (rows.used + spilt_bytes));
    return all.used;
  };
  // XLA promises little alignment.
  const auto base = reinterpret_cast<uintptr_t>(device.allocate(lay_out(nullptr) + kRowAlignment));
  lay_out(reinterpret_cast<char*>((base + kRowAlignment - 1) / kRowAlignment * kRowAlignment));
  device.launch(prepare, job.table_count * (job.columns + 2), 0);
  device.launch(work, warps, fast_bytes);
}

template <class T, class Device>
void launch_call(Device& device, const Job<T>& job, const Inputs<T>& inputs) {
  switch (job.task) {
    case Task::kEvaluate: return launch_task<Task::kEvaluate>(device, job, inputs);
    case Task::kScore: return launch_task<Task::kScore>(device, job, inputs);
    case Task::kFit: return launch_task<Task::kFit>(device, job, inputs);
  }
}

}  // namespace gesr::GESR_ISA

// The custom calls on a CPU, which run on XLA's thread pool.
#include <chrono>

#include "../calls.h"
#include "dispatch.h"

namespace gesr {
namespace {

const InstructionSet& instruction_set() {
  static const InstructionSet chosen = chosen_instruction_set();
  return chosen;
}

std::atomic<int64_t> busy_nanoseconds{0};

struct OnThreads {
  using First = ffi::ThreadPool;
  using Second = int32_t;
  static auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<int32_t>("threads"); }

  ffi::ThreadPool& pool;
  int32_t most_threads;

  template <class T>
  void run(Job<T> job, const Inputs<T>& inputs) {
    const auto start = std::chrono::steady_clock::now();
    inputs.read_settings(job);
    require(job.loss >= kSquared && job.loss <= kLogistic, "loss");
    const Tables<T> tables(inputs.columns, inputs.target, inputs.weights, job.table_count, job.columns, inputs.rows,
                           job.loss == kRelative);
    tables.attach(job);
    run_job(*instruction_set().machine, job, inputs.programs, std::min<int64_t>(pool.num_threads(), most_threads),
            [&](auto task) { pool.Schedule(std::move(task)); });
    busy_nanoseconds += std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count();
  }
};

}  // namespace
}  // namespace gesr

GESR_DEFINE_CALLS(gesr::OnThreads)

#pragma GCC visibility push(default)
extern "C" const char* gesr_instruction_set() { return gesr::instruction_set().name; }
extern "C" double gesr_busy_seconds() { return 1e-9 * gesr::busy_nanoseconds; }
#pragma GCC visibility pop

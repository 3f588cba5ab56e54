// Picks the instruction set and shares a job among threads.
#pragma once

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <type_traits>

#include "subnormals.h"
#include "tables.h"

namespace gesr {

struct InstructionSet {
  const char* name;
  const Machine* machine;
};

// Those that this processor runs, best first.
inline std::vector<InstructionSet> supported_instruction_sets() {
  std::vector<InstructionSet> sets;
#ifdef GESR_X86_VARIANTS
  const bool has_avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  if (has_avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    sets.push_back({"avx512", &avx512::kMachine});
  if (has_avx2) sets.push_back({"avx2", &avx2::kMachine});
#endif
  sets.push_back({"baseline", &baseline::kMachine});
  return sets;
}

// The best one, unless GESR_CPU_ISA names another that is supported.
inline InstructionSet chosen_instruction_set() {
  const std::vector<InstructionSet> sets = supported_instruction_sets();
  const char* wanted = std::getenv("GESR_CPU_ISA");
  for (const InstructionSet& set : sets)
    if (wanted && std::strcmp(wanted, set.name) == 0) return set;
  return sets.front();
}

// Runs a job on the calling thread and on up to `threads - 1` helpers started by `schedule`.
//
// The caller waits only for work that a helper has begun, never for a helper to start, so a busy
// pool cannot deadlock it. Programs are independent, so the split never changes a result.
template <class T, class Schedule>
void run_job(const Machine& machine, const Job<T>& job, int64_t programs, int64_t threads, Schedule schedule) {
  Entry<T> entry;
  if constexpr (std::is_same_v<T, float>) entry = machine.f32;
  else entry = machine.f64;

  const int64_t rows_per_chunk = job.task == Task::kEvaluate ? 1 << 13 : 1 << 11;
  const int64_t chunk = std::max<int64_t>(1, rows_per_chunk / (std::max<int64_t>(job.max_padded_rows, kTileRows) * std::max(job.starts, 1)));
  threads = std::max<int64_t>(1, std::min(threads, (programs + chunk - 1) / chunk));
  const size_t bytes = entry.scratch_bytes(job);
  const AlignedBytes scratch = allocate(bytes * threads);

  struct Progress {
    std::atomic<int64_t> next{0}, done{0};
  };
  // A late helper outlives this call. It then finds no work, and touches only `progress`.
  const auto progress = std::make_shared<Progress>();
  auto work = [=, job = &job](char* own_scratch) {
    [[maybe_unused]] const FlushSubnormals flush;
    for (int64_t begin; (begin = progress->next.fetch_add(chunk)) < programs;) {
      const int64_t end = std::min(programs, begin + chunk);
      entry.run(*job, begin, end, own_scratch);
      progress->done.fetch_add(end - begin);
    }
  };
  for (int64_t helper = 1; helper < threads; ++helper)
    schedule([work, own_scratch = scratch.get() + helper * bytes] { work(own_scratch); });
  work(scratch.get());
  while (progress->done.load() < programs) std::this_thread::yield();
}

}  // namespace gesr

// The machine on a CPU's thread. Compiled once per instruction set.
#include "../worker.h"

namespace gesr::GESR_ISA {
namespace {

template <class T>
size_t scratch_bytes(const Job<T>& job) {
  Arena arena{nullptr, kCpuAlignment};
  Worker<T> measured({arena, arena}, job);
  return arena.used;
}

template <class T>
void run(const Job<T>& job, int64_t begin, int64_t end, char* scratch) {
  Arena arena{scratch, kCpuAlignment};
  Worker<T> worker({arena, arena}, job);
  for (int64_t index = begin; index < end; ++index) {
    switch (job.task) {
      case Task::kEvaluate: worker.evaluate(index, 0, job.tables[0].rows); break;
      case Task::kScore: worker.score(index); break;
      case Task::kFit: worker.fit(index); break;
    }
  }
}

}  // namespace

const Machine kMachine = {{scratch_bytes<float>, run<float>}, {scratch_bytes<double>, run<double>}};

}  // namespace gesr::GESR_ISA

// The builds of the machine for a CPU, one for each instruction set.
#pragma once

#include "../contract.h"

namespace gesr {

constexpr int kCpuBlockRows = 16;
constexpr int kCpuAlignment = 64;

// `run` does the programs [begin, end) in aligned scratch memory.
template <class T>
struct Entry {
  size_t (*scratch_bytes)(const Job<T>&);
  void (*run)(const Job<T>&, int64_t begin, int64_t end, char* scratch);
};

struct Machine {
  Entry<float> f32;
  Entry<double> f64;
};

namespace baseline { extern const Machine kMachine; }
namespace avx2 { extern const Machine kMachine; }
namespace avx512 { extern const Machine kMachine; }

}  // namespace gesr

// The custom calls on an NVIDIA GPU. This file is all that the tests cannot run without one.
#define GESR_WARP
#define GESR_ISA gpu

#include <cuda_runtime.h>

#include "../calls.h"
#include "kernels.h"

namespace gesr::gpu {

constexpr unsigned kAllLanes = 0xffffffffu;
constexpr int kBlockWarps = 4;
// Three leave each lane 168 registers, so that few are spilt. Evaluation needs no more than 128.
template <class Kernel> constexpr int kResidentBlocks = 3;
template <class T> constexpr int kResidentBlocks<Work<T, Task::kEvaluate>> = 4;

GESR_CODE int lane() { return threadIdx.x % kWarpLanes; }
GESR_CODE void meet() { __syncwarp(); }
template <class Value> GESR_CODE Value from_lane(Value own, int other) { return __shfl_sync(kAllLanes, own, other); }
template <class Value> GESR_CODE Value from_partner(Value own, int gap) { return __shfl_xor_sync(kAllLanes, own, gap); }
GESR_CODE bool in_any_lane(bool holds) { return __any_sync(kAllLanes, holds); }
GESR_CODE int64_t take_ticket(int64_t* counter) { return atomicAdd(reinterpret_cast<unsigned long long*>(counter), 1ull); }

template <class Kernel>
__global__ void __launch_bounds__(kBlockWarps * kWarpLanes, kResidentBlocks<Kernel>)
on_warps(const Kernel kernel, int64_t warps, size_t shared_bytes) {
  extern __shared__ __align__(kSharedAlignment) char shared[];
  const int in_block = threadIdx.x / kWarpLanes;
  const int64_t warp = int64_t(blockIdx.x) * kBlockWarps + in_block;
  if (warp < warps) kernel(warp, warps, shared + in_block * shared_bytes);
}

inline void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

struct OnGpu {
  using First = cudaStream_t;
  using Second = ffi::ScratchAllocator;
  static auto bind() { return ffi::Ffi::Bind().Ctx<ffi::PlatformStream<cudaStream_t>>().Ctx<ffi::ScratchAllocator>(); }

  cudaStream_t stream;
  ffi::ScratchAllocator& scratch;

  template <class T>
  void run(const Job<T>& job, const Inputs<T>& inputs) { launch_call(*this, job, inputs); }

  template <class Kernel>
  int64_t resident_warps(const Kernel&, size_t shared_bytes) {
    int device, processors, blocks;
    check(cudaGetDevice(&device));
    check(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, device));
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, on_warps<Kernel>, kBlockWarps * kWarpLanes, kBlockWarps * shared_bytes));
    return int64_t(processors) * std::max(blocks, 1) * kBlockWarps;
  }

  // XLA takes it back when the call returns, but hands it only to work that is later in the stream.
  void* allocate(size_t bytes) {
    if (const auto memory = scratch.Allocate(bytes)) return *memory;
    throw std::bad_alloc();
  }

  template <class Kernel>
  void launch(const Kernel& kernel, int64_t warps, size_t shared_bytes) {
    const unsigned blocks = (warps + kBlockWarps - 1) / kBlockWarps;
    on_warps<<<blocks, kBlockWarps * kWarpLanes, kBlockWarps * shared_bytes, stream>>>(kernel, warps, shared_bytes);
    check(cudaGetLastError());
  }
};

}  // namespace gesr::gpu

GESR_DEFINE_CALLS(gesr::gpu::OnGpu)

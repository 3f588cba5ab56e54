// Runs the GPU's kernels on the host, for the tests. Each lane is a coroutine that runs alone until
// it meets the others, and warps take turns, so a race gives the same wrong result every time.
// A shuffle counts as a barrier here, which CUDA does not promise; compute-sanitizer checks that.
#define GESR_WARP
#define GESR_ISA emulated
#undef _FORTIFY_SOURCE  // it takes a jump to another stack for a fault

#include <setjmp.h>
#include <ucontext.h>

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "../calls.h"
#include "../cpu/subnormals.h"
#include "kernels.h"

namespace gesr::emulated {

class Warp {
 public:
  static inline thread_local Warp* running;
  int lane = 0;
  uint64_t posted[2][kWarpLanes];  // in turns, so that a lane that is ahead does not overwrite them
  int turn[kWarpLanes];

  // Either order of the lanes hides half of the races.
  void begin(std::function<void()> kernel, bool backwards) {
    kernel_ = std::move(kernel), backwards_ = backwards;
    for (Lane& state : lanes_) state.is_started = state.is_done = false;
    std::fill_n(turn, kWarpLanes, 0);
  }

  // Takes every lane to its next `meet`. False once they have ended.
  bool advance() {
    running = this;
    for (int place = 0; place < kWarpLanes && !lanes_[backwards_ ? 0 : kWarpLanes - 1].is_done; ++place)
      resume(lanes_[lane = backwards_ ? kWarpLanes - 1 - place : place]);
    for (const Lane& state : lanes_)
      if (state.place != lanes_[0].place) throw std::runtime_error("the lanes of a warp took different branches");
    return !lanes_[0].is_done;
  }

  __attribute__((noinline)) void pause() {
    lanes_[lane].place = __builtin_return_address(0);
    if (!_setjmp(lanes_[lane].paused)) _longjmp(scheduler_, 1);
  }

 private:
  static constexpr size_t kStackBytes = 256 << 10;

  struct Lane {
    std::unique_ptr<char[]> stack{new char[kStackBytes]};
    jmp_buf paused;
    void* place;
    bool is_started, is_done;
  };

  static void start() {
    running->kernel_();
    running->lanes_[running->lane].is_done = true;
    running->pause();
  }

  // Only the start needs a context; a jump is much quicker, since it makes no system call.
  __attribute__((noinline)) void resume(Lane& state) {
    if (_setjmp(scheduler_)) return;
    if (state.is_started) _longjmp(state.paused, 1);
    state.is_started = true;
    getcontext(&context_);
    context_.uc_stack.ss_sp = state.stack.get(), context_.uc_stack.ss_size = kStackBytes;
    makecontext(&context_, start, 0);
    setcontext(&context_);
  }

  std::function<void()> kernel_;
  bool backwards_;
  Lane lanes_[kWarpLanes];
  jmp_buf scheduler_;
  ucontext_t context_;
};

GESR_CODE int lane() { return Warp::running->lane; }
GESR_INLINE void meet() { Warp::running->pause(); }
GESR_CODE int64_t take_ticket(int64_t* counter) { return (*counter)++; }

template <class Value>
GESR_CODE Value from_lane(Value value, int other) {
  uint64_t* posted = Warp::running->posted[Warp::running->turn[lane()] ^= 1];
  memcpy(posted + lane(), &value, sizeof value);
  meet();
  memcpy(&value, posted + other, sizeof value);
  return value;
}

template <class Value> GESR_CODE Value from_partner(Value value, int gap) { return from_lane(value, lane() ^ gap); }
GESR_CODE bool in_any_lane(bool holds) { return total(int(holds)) > 0; }

struct OnHost {
  static constexpr int64_t kResidentWarps = 4;
  using First = ffi::ThreadPool;
  using Second = int32_t;
  static auto bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<int32_t>("threads"); }

  OnHost(ffi::ThreadPool&, int32_t) {}

  template <class T>
  void run(const Job<T>& job, const Inputs<T>& inputs) {
    [[maybe_unused]] const FlushSubnormals flush;
    launch_call(*this, job, inputs);
  }

  template <class Kernel>
  int64_t resident_warps(const Kernel&, size_t) { return kResidentWarps; }

  // Filled with NaN, so that reading what was never written shows.
  void* allocate(size_t bytes) { return memory_.emplace_back(bytes, char(0xff)).data(); }

  template <class Kernel>
  void launch(const Kernel& kernel, int64_t warps, size_t shared_bytes) {
    std::vector<Warp> resident(kResidentWarps);
    for (int64_t first = 0; first < warps; first += kResidentWarps) {
      const int64_t count = std::min(kResidentWarps, warps - first);
      std::vector<char> shared(count * shared_bytes, char(0xff));
      for (int64_t index = 0; index < count; ++index)
        resident[index].begin([&, index] { kernel(first + index, warps, shared.data() + index * shared_bytes); }, (index + warps) % 2);
      for (bool is_running = true; std::exchange(is_running, false);)
        for (int64_t index = 0; index < count; ++index) is_running |= resident[index].advance();
    }
  }

 private:
  std::vector<std::vector<char>> memory_;
};

}  // namespace gesr::emulated

GESR_DEFINE_CALLS(gesr::emulated::OnHost)

// The machine works on many rows at once, a lane each: of a CPU's vector, or of a GPU's warp.
// Either header gives it:
//
//   Vector<T>, Stored<T>  the lanes' values, in registers and in memory
//   total                 the sum over the lanes
//   once, ask_once, each  the only ways to write what all lanes share
//
// On a GPU every lane runs the machine's code, so `x += 1` on shared memory would add 32.
#pragma once

#ifdef GESR_WARP
#include "warp/warp.h"
#else
#include "cpu/simd.h"
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace gesr::GESR_ISA {

template <class T> constexpr int kBlock = kBlockRows / kLanes<T>;  // vectors per block
template <class T> constexpr int kTile = kTileRows / kLanes<T>;    // vectors per tile

template <class T> GESR_INLINE Vector<T> splat(T x) { return x - Vector<T>{}; }
template <class T> GESR_INLINE bool finite(T x) { return x - x == 0; }
template <class T> GESR_ANYWHERE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> GESR_ANYWHERE T greater(T a, T b) { return a > b ? a : b; }

// Hands out aligned pieces of scratch memory. With a null base it only adds up their sizes.
struct Arena {
  char* base;
  size_t alignment, used = 0;

  template <class Item>
  GESR_ANYWHERE Item* take(size_t count) {
    size_t start = used;
    used += (count * sizeof(Item) + alignment - 1) / alignment * alignment;
#ifdef __SANITIZE_ADDRESS__
    // A poisoned gap after each piece lets ASan see an overrun into the next.
    used += alignment;
    if (base) __asan_poison_memory_region(base + start + count * sizeof(Item), used - start - count * sizeof(Item));
#endif
    return reinterpret_cast<Item*>(base ? base + start : base);
  }
};

// A GPU has a little fast memory for what lanes share, and plenty of slower memory for rows.
struct Scratch {
  Arena &shared, &rows;
};

}  // namespace gesr::GESR_ISA

// The machine works on many rows at once, a lane each: of a CPU's vector, or of a GPU's warp.
// Either header gives it:
//
//   Vector<T>, Stored<T>  the lanes' values, in registers and in memory
//   total, four_totals    the sum over the lanes
//   once, ask_once, each  with `copy`, the only ways to write what all lanes share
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
// Vectors per tile. Eight leave room for an operator's own values in 16 registers.
template <class T> constexpr int kTile = kTileRows / kLanes<T> < 8 ? kTileRows / kLanes<T> : 8;

template <class T> GESR_INLINE Vector<T> splat(T x) { return x - Vector<T>{}; }
template <class T> GESR_INLINE bool finite(T x) { return x - x == 0; }
template <class T> GESR_ANYWHERE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> GESR_ANYWHERE T greater(T a, T b) { return a > b ? a : b; }

template <class T>
GESR_INLINE bool any_above(Vector<T> x, T positive_limit) { return total(x > positive_limit ? x : Vector<T>{}) != 0; }

// A number that the compiler knows, so that loops up to it are unrolled.
template <int kValue>
struct Known {
  static constexpr int value = kValue;
  GESR_ANYWHERE constexpr operator int() const { return kValue; }
};

// f(count), as a `Known` for the few parameters that most programs have.
template <int kCount = 1, class F>
GESR_INLINE auto with_count(int count, F f) {
  if constexpr (kCount > kMostUnrolledParameters) return f(count);
  else return count == kCount ? f(Known<kCount>{}) : with_count<kCount + 1>(count, f);
}

// The vectors that one dispatch of a node computes: a power of two, from a block up to kTile.
struct Tile {
  int64_t first;
  int count;
};

// The widest tile from `first` that ends by `end`.
template <class T>
GESR_INLINE Tile tile_at(int64_t first, int64_t end) {
  int count = kTile<T>;
  while (count > kBlock<T> && count > end - first) count /= 2;
  return {first, count};
}

// f(the tile's count as a `Known`).
template <class T, int kCount = kTile<T>, class F>
GESR_INLINE void with_width(Tile tile, F f) {
  if constexpr (kCount > kBlock<T>) {
    if (tile.count < kCount) return with_width<T, kCount / 2>(tile, f);
  }
  f(Known<kCount>{});
}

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

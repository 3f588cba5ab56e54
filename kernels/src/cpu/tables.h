// Copies a call's data sets into the aligned, padded and masked form that the machine reads.
#pragma once

#include <algorithm>
#include <cmath>
#include <memory>
#include <new>
#include <vector>

#include "machine.h"

namespace gesr {

struct AlignedDelete {
  void operator()(char* memory) const { ::operator delete(memory, std::align_val_t(kCpuAlignment)); }
};
using AlignedBytes = std::unique_ptr<char, AlignedDelete>;

inline AlignedBytes allocate(size_t bytes) {
  return AlignedBytes(static_cast<char*>(::operator new(bytes, std::align_val_t(kCpuAlignment))));
}

template <class T>
class Tables {
 public:
  // `target` and `weights` are null for plain evaluation, which keeps every row.
  Tables(const T* columns, const T* target, const T* weights, int64_t sets, int64_t width, int64_t rows, bool relative) {
    std::vector<int64_t> kept;
    for (int64_t set = 0; set < sets; ++set) {
      const T* weight = weights ? weights + set * rows : nullptr;
      kept.clear();
      for (int64_t row = 0; row < rows; ++row)
        if (!weight || weight[row] > 0) kept.push_back(row);
      const int64_t count = kept.size(), padded = padded_rows(count);
      const bool leading = count == 0 || kept.back() == count - 1;
      auto copy = [&](const T* from, T* to) {
        if (leading) std::copy(from, from + count, to);
        else std::transform(kept.begin(), kept.end(), to, [&](int64_t row) { return from[row]; });
        if (count) std::fill(to + count, to + padded, to[count - 1]);
      };
      T* memory = reinterpret_cast<T*>(storage_.emplace_back(allocate((width + 2) * padded * sizeof(T))).get());
      for (int64_t column = 0; column < width; ++column) copy(columns + (set * width + column) * rows, memory + column * padded);
      T *own_target = memory + width * padded, *root = own_target + padded;
      if (weight) {
        copy(target + set * rows, own_target);
        copy(weight, root);
        to_roots(root, relative ? own_target : nullptr, count, padded);
      }
      tables_.push_back({memory, own_target, root, count, padded});
    }
  }

  void attach(Job<T>& job) const {
    job.tables = tables_.data();
    job.max_padded_rows = 0;
    for (const Table<T>& table : tables_) job.max_padded_rows = std::max(job.max_padded_rows, table.padded_rows);
  }

 private:
  // One wide tile is quicker than several narrow ones, unless each row calls the C library, as in float64.
  static int64_t padded_rows(int64_t rows) {
    int64_t multiple = kCpuBlockRows;
    while (sizeof(T) == 4 && multiple < rows % kTileRows) multiple *= 2;
    return (rows + multiple - 1) / multiple * multiple;
  }

  static void to_roots(T* weights, const T* relative_to, int64_t count, int64_t padded) {
    double sum = 0;
    for (int64_t row = 0; row < count; ++row) sum += weights[row];
    for (int64_t row = 0; row < count; ++row)
      weights[row] = std::sqrt(weights[row] / sum) / (relative_to ? std::abs(relative_to[row]) : 1);
    std::fill(weights + count, weights + padded, T(0));
  }

  std::vector<AlignedBytes> storage_;
  std::vector<Table<T>> tables_;
};

}  // namespace gesr

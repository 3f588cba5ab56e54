// The kernel contract in plain structs; gesr_jax/kernels/contract.py says what each field means.
#pragma once

#include <cstddef>
#include <cstdint>

// GESR_CODE marks what a GPU runs, and GESR_ANYWHERE what its host runs too.
// GESR_APART and GESR_NO_UNROLL keep nvcc from copying long code, which would not fit the instruction
// cache. Only rare cases stand apart, since a call puts the worker in memory and lengthens every load.
#ifdef __CUDACC__
#define GESR_CODE __device__ __forceinline__
#define GESR_INLINE GESR_CODE
#define GESR_ANYWHERE __host__ GESR_CODE
#define GESR_APART __device__ __noinline__
#define GESR_OUTLINED GESR_APART
#define GESR_CPU_OUTLINED GESR_CODE
#define GESR_LAMBDA
#define GESR_UNROLL _Pragma("unroll")
#define GESR_NO_UNROLL _Pragma("unroll 1")
#else
#define GESR_CODE inline
#define GESR_INLINE inline __attribute__((always_inline))
#define GESR_ANYWHERE GESR_INLINE
#define GESR_APART inline
#define GESR_OUTLINED __attribute__((noinline))
#define GESR_CPU_OUTLINED GESR_OUTLINED
#define GESR_LAMBDA __attribute__((always_inline))
#define GESR_UNROLL _Pragma("GCC unroll 8")
#define GESR_NO_UNROLL
#endif

namespace gesr {

// The ids of gesr_jax/language/operators.py; those of the operators are in operators.h.
enum Token : int32_t { kPad, kConstant, kFrozen, kFirstCustom = 32, kFirstBinaryCustom = 48, kFirstVariable = 64 };

enum Loss : int32_t { kSquared, kAbsolute, kHuber, kRelative, kLogistic };
enum LinearScaling : int32_t { kScale = 1, kOffset = 2 };

constexpr int kMaxSlots = 1024;
constexpr int kTileRows = 128;  // the most rows per dispatch of a node

// Each custom id has three subroutines, and the loss has the last.
constexpr int kLossSubroutine = 3 * (kFirstVariable - kFirstCustom), kSubroutines = kLossSubroutine + 1;
constexpr int kSubroutineValues = 3;  // inputs, and as many outputs
constexpr int kMaxSteps = 512;

// One data set, padded to whole blocks of rows, so that no loop has a remainder. Padding, and any
// masked row that is left, repeats a real row at weight 0: it is finite exactly when they are.
template <class T>
struct Table {
  const T* columns;      // [D, padded_rows]
  const T* target;       // [padded_rows]
  const T* root_weight;  // [padded_rows]; the squares sum to 1, before a relative loss's 1 / y
  int64_t rows, padded_rows;
};

enum class Task { kEvaluate, kScore, kFit };

template <class T>
struct Job {
  Task task;
  int32_t slots, columns, starts, max_free;
  int64_t table_count, max_padded_rows;
  const Table<T>* tables;
  const int32_t *tokens, *dataset, *scaling;
  const T *constants, *points, *to_beat;
  const int32_t* ties;     // null without rules
  const T *lower, *upper;  // null without rules
  const int32_t* subroutine_steps;  // [kSubroutines, subroutine_length, 4]
  const T* subroutine_numbers;      // [kSubroutines, subroutine_length]
  int32_t subroutine_length;        // 0 without any
  int32_t loss, steps;
  T huber_delta, tolerance;
  T *out_values, *out_loss, *out_gradient, *out_constants, *out_scale, *out_offset;  // as the task needs
};

// The rest of a call, in the device's memory. Those that its task does not have are null.
template <class T>
struct Inputs {
  int64_t programs, rows;
  const T *columns, *target, *weights;  // [S, D, rows], [S, rows], [S, rows]
  const int32_t *loss, *steps;
  const T *huber_delta, *tolerance;

  GESR_ANYWHERE void read_settings(Job<T>& job) const {
    if (loss) job.loss = *loss, job.huber_delta = *huber_delta;
    if (steps) job.steps = *steps, job.tolerance = *tolerance;
  }
};

}  // namespace gesr

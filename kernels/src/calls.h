// The XLA custom calls of every backend. Each shape and type is checked here, before any pointer
// is followed. A `Runner` brings the rest:
//
//   Runner::bind()                its two arguments from XLA, a `Runner::First` and a `Runner::Second`
//   Runner{first, second}.run(job, inputs)
#pragma once

#include <algorithm>
#include <initializer_list>
#include <stdexcept>
#include <string>

#include "contract.h"
#include "xla/ffi/api/ffi.h"

namespace gesr {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;
using Output = ffi::Result<ffi::AnyBuffer>;
using Rest = ffi::RemainingArgs;  // none, or the steps and numbers of the subroutines
using Shape = std::initializer_list<int64_t>;

inline void require(bool holds, const char* name) {
  if (!holds) throw std::invalid_argument(std::string("gesr kernel: wrong shape or type of ") + name);
}

inline int64_t extent(const Buffer& buffer, size_t axis, const char* name) {
  require(axis < buffer.dimensions().size(), name);
  return buffer.dimensions()[axis];
}

template <class Item>
Item* checked(const Buffer& buffer, Shape shape, const char* name) {
  const ffi::DataType type = std::is_same_v<Item, int32_t> ? ffi::S32 : sizeof(Item) == 4 ? ffi::F32 : ffi::F64;
  const auto actual = buffer.dimensions();
  require(buffer.element_type() == type && std::equal(shape.begin(), shape.end(), actual.begin(), actual.end()), name);
  return static_cast<Item*>(buffer.untyped_data());
}

// The arguments that all three calls share.
template <class T>
struct Call {
  int64_t programs, slots, sets, width, rows;
  Job<T> job{};
  Inputs<T> inputs{};

  Call(Task task, const Buffer& tokens, const Buffer& constants, const Buffer& dataset, const Buffer& columns, Rest rest)
      : programs(extent(tokens, 0, "tokens")), slots(extent(tokens, 1, "tokens")), sets(extent(columns, 0, "columns")),
        width(extent(columns, 1, "columns")), rows(extent(columns, 2, "columns")) {
    require(slots >= 1 && slots <= kMaxSlots, "tokens (a program has 1 to 1024 slots)");
    require(sets >= 1 && width <= INT32_MAX, "columns");
    inputs.programs = programs, inputs.rows = rows;
    inputs.columns = checked<T>(columns, {sets, width, rows}, "columns");
    job.task = task, job.slots = slots, job.columns = width, job.table_count = sets;
    job.tokens = checked<int32_t>(tokens, {programs, slots}, "tokens");
    job.constants = checked<T>(constants, {programs, slots}, "constants");
    job.dataset = checked<int32_t>(dataset, {programs}, "dataset");
    if (rest.size() == 0) return;
    auto steps = rest.get<Buffer>(0), numbers = rest.get<Buffer>(1);
    require(rest.size() == 2 && steps.has_value() && numbers.has_value(), "subroutines");
    const int64_t length = extent(*steps, 1, "subroutines");
    require(length <= kMaxSteps, "subroutines");
    job.subroutine_length = length;
    job.subroutine_steps = checked<int32_t>(*steps, {kSubroutines, length, 4}, "subroutines");
    job.subroutine_numbers = checked<T>(*numbers, {kSubroutines, length}, "subroutines");
  }

  // Without rules, `ties` has no slots.
  void aim(const Buffer& y, const Buffer& w, const Buffer& scaling, const Buffer& loss, const Buffer& delta, const Buffer& ties) {
    inputs.target = checked<T>(y, {sets, rows}, "target");
    inputs.weights = checked<T>(w, {sets, rows}, "weights");
    inputs.loss = checked<int32_t>(loss, {}, "loss");
    inputs.huber_delta = checked<T>(delta, {}, "huber_delta");
    job.scaling = checked<int32_t>(scaling, {programs}, "linear_scaling");
    if (extent(ties, 1, "ties")) job.ties = checked<int32_t>(ties, {programs, slots}, "ties");
  }
};

// Calls `body` with a zero of the columns' type, and turns what it throws into an XLA error.
template <class Body>
ffi::Error in_precision_of(const Buffer& columns, Body body) {
  try {
    columns.element_type() == ffi::F64 ? body(0.0) : body(0.f);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(error.what());
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted, "gesr kernel: out of memory");
  } catch (const std::runtime_error& error) {
    return ffi::Error::Internal(std::string("gesr kernel: ") + error.what());
  }
}

template <class Runner>
struct Calls {
  using First = typename Runner::First;
  using Second = typename Runner::Second;

  static ffi::Error evaluate(First first, Second second, Buffer tokens, Buffer constants, Buffer dataset, Buffer columns,
                             Rest rest, Output values) {
    return in_precision_of(columns, [&](auto zero) {
      using T = decltype(zero);
      Call<T> call(Task::kEvaluate, tokens, constants, dataset, columns, rest);
      call.job.out_values = checked<T>(*values, {call.programs, call.rows}, "values");
      Runner{first, second}.run(call.job, call.inputs);
    });
  }

  static ffi::Error score(First first, Second second, Buffer tokens, Buffer constants, Buffer dataset, Buffer columns,
                          Buffer target, Buffer weights, Buffer scaling, Buffer loss, Buffer delta, Buffer ties, Buffer points,
                          Rest rest, Output losses, Output gradient) {
    return in_precision_of(columns, [&](auto zero) {
      using T = decltype(zero);
      Call<T> call(Task::kScore, tokens, constants, dataset, columns, rest);
      call.aim(target, weights, scaling, loss, delta, ties);
      const int64_t starts = extent(points, 1, "points"), free = extent(points, 2, "points");
      require(starts <= INT32_MAX && free <= kMaxSlots, "points");
      Job<T>& job = call.job;
      job.starts = starts, job.max_free = free;
      job.points = checked<T>(points, {call.programs, starts, free}, "points");
      job.out_loss = checked<T>(*losses, {call.programs, starts}, "losses");
      if (extent(*gradient, 2, "gradient")) job.out_gradient = checked<T>(*gradient, {call.programs, starts, free}, "gradient");
      Runner{first, second}.run(job, call.inputs);
    });
  }

  static ffi::Error fit(First first, Second second, Buffer tokens, Buffer constants, Buffer dataset, Buffer columns,
                        Buffer target, Buffer weights, Buffer scaling, Buffer loss, Buffer delta, Buffer ties, Buffer lower,
                        Buffer upper, Buffer steps, Buffer tolerance, Buffer to_beat, Rest rest, int32_t max_free, Output fitted,
                        Output losses, Output scale, Output offset) {
    return in_precision_of(columns, [&](auto zero) {
      using T = decltype(zero);
      Call<T> call(Task::kFit, tokens, constants, dataset, columns, rest);
      call.aim(target, weights, scaling, loss, delta, ties);
      Job<T>& job = call.job;
      const Shape by_slot = {call.programs, call.slots}, by_program = {call.programs};
      require(max_free >= 0 && max_free <= call.slots, "max_free");
      job.max_free = max_free;
      call.inputs.steps = checked<int32_t>(steps, {}, "steps");
      call.inputs.tolerance = checked<T>(tolerance, {}, "tolerance");
      job.to_beat = checked<T>(to_beat, by_program, "to_beat");
      if (job.ties) job.lower = checked<T>(lower, by_slot, "lower"), job.upper = checked<T>(upper, by_slot, "upper");
      job.out_constants = checked<T>(*fitted, by_slot, "fitted constants");
      job.out_loss = checked<T>(*losses, by_program, "losses");
      job.out_scale = checked<T>(*scale, by_program, "scale");
      job.out_offset = checked<T>(*offset, by_program, "offset");
      Runner{first, second}.run(job, call.inputs);
    });
  }

  template <int kBuffers>
  static auto with_buffers() {
    if constexpr (kBuffers == 0) return Runner::bind();
    else return with_buffers<kBuffers - 1>().template Arg<Buffer>();
  }

  template <int kBuffers>
  static auto taking() { return with_buffers<kBuffers>().RemainingArgs(); }
};

}  // namespace gesr

// Exports gesr_evaluate, gesr_score and gesr_fit.
#define GESR_DEFINE_CALLS(Runner)                                                                          \
  _Pragma("GCC visibility push(default)")                                                                  \
  using Bound = gesr::Calls<Runner>;                                                                       \
  using gesr::Buffer;                                                                                      \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(gesr_evaluate, Bound::evaluate, Bound::taking<4>().Ret<Buffer>());         \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(gesr_score, Bound::score, Bound::taking<11>().Ret<Buffer>().Ret<Buffer>()); \
  XLA_FFI_DEFINE_HANDLER_SYMBOL(gesr_fit, Bound::fit,                                                      \
                                Bound::taking<15>().Attr<int32_t>("max_free")                              \
                                    .Ret<Buffer>().Ret<Buffer>().Ret<Buffer>().Ret<Buffer>());             \
  _Pragma("GCC visibility pop")

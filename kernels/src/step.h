// The normal equations of one program and their damped solution. Plain scalar code, for one lane.
#pragma once

#include "lanes.h"

namespace gesr::GESR_ISA {

constexpr double kFirstDamping = 1e-3, kDampingFactor = 10, kOptimism = 3;
template <class T> constexpr double kLeastDamping = sizeof(T) == 4 ? 1e-7 : 1e-15;

// A parameter's row of products holds those of its column of the Jacobian with the columns of the
// linear scaling, with the residual, and with the Jacobian's columns up to its own.
enum Product { kAlongOffset, kAlongScale, kGradient, kCurvature };

struct NormalEquations {
  double *products, *factor;  // lower triangles: [count, row_length(count)], and packed
  double *norm, *step;        // [count]; norm is the diagonal before any projection

  GESR_ANYWHERE NormalEquations(Arena& arena, size_t most)
      : products(arena.take<double>(most * row_length(most))), factor(arena.take<double>(triangle(most))),
        norm(arena.take<double>(most)), step(arena.take<double>(most)) {}

  static GESR_ANYWHERE int triangle(int rows) { return rows * (rows + 1) / 2; }

  // With room to write products four at a time.
  static GESR_ANYWHERE int row_length(int count) { return kCurvature + count + 3; }

  GESR_INLINE double* row(int count, int parameter) const { return products + parameter * row_length(count); }

  // Variable projection: what a change of scale or offset would undo is no real curvature.
  // The two columns are orthogonal. A norm of 0 stands for one that is not fitted.
  template <class Count>
  GESR_INLINE void project_out_line(Count count, double offset_norm, double scale_norm) {
    GESR_NO_UNROLL for (int i = 0; i < count; ++i) norm[i] = row(count, i)[kCurvature + i];
    if (!(offset_norm > 0 || scale_norm > 0)) return;
    const double per_offset = offset_norm > 0 ? 1 / offset_norm : 0, per_scale = scale_norm > 0 ? 1 / scale_norm : 0;
    GESR_NO_UNROLL for (int i = 0; i < count; ++i) {
      const double by_offset = row(count, i)[kAlongOffset] * per_offset, by_scale = row(count, i)[kAlongScale] * per_scale;
      GESR_NO_UNROLL for (int j = 0; j <= i; ++j)
        row(count, i)[kCurvature + j] -= by_offset * row(count, j)[kAlongOffset] + by_scale * row(count, j)[kAlongScale];
    }
  }

  GESR_CODE void hold(int parameter) { norm[parameter] = 0; }

  // Solves (curvature + damping * diag(norm)) step = -gradient by LDL^T, and returns the decrease
  // in loss that the model promises. A parameter without a usable pivot stays where it is.
  template <class Count>
  GESR_INLINE double solve(Count count, double damping) {
    return solve(count, damping, products, norm, factor, step);
  }

 private:
  template <class Count>
  static GESR_CPU_OUTLINED double solve(Count count, double damping, const double* __restrict products, const double* __restrict norm,
                                  double* __restrict factor, double* __restrict step) {
    auto product = [&](int i, int j) GESR_LAMBDA { return products[i * row_length(count) + j]; };
    GESR_NO_UNROLL for (int i = 0; i < count; ++i) {
      double* row = factor + triangle(i);
      double pivot = product(i, kCurvature + i) + damping * norm[i], rest = -product(i, kGradient);
      GESR_NO_UNROLL for (int j = 0; j < i; ++j) {
        double entry = product(i, kCurvature + j);
        GESR_NO_UNROLL for (int k = 0; k < j; ++k) entry -= row[k] * factor[triangle(j) + k];
        row[j] = entry;
      }
      GESR_NO_UNROLL for (int j = 0; j < i; ++j) {
        const double lower = row[j] * factor[triangle(j) + j];
        pivot -= lower * row[j], rest -= lower * step[j], row[j] = lower;
      }
      const bool usable = norm[i] > 0 && pivot > 0.1 * damping * norm[i] && finite(pivot);
      row[i] = usable ? 1 / pivot : 0;
      step[i] = usable ? rest : 0;
    }
    double promised = 0;
    GESR_NO_UNROLL for (int i = count - 1; i >= 0; --i) {
      step[i] *= factor[triangle(i) + i];
      GESR_NO_UNROLL for (int j = i + 1; j < count; ++j) step[i] -= factor[triangle(j) + i] * step[j];
      promised += step[i] * (damping * norm[i] * step[i] - product(i, kGradient));
    }
    return promised;
  }
};

}  // namespace gesr::GESR_ISA

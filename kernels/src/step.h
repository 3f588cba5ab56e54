// The normal equations of one program and their damped solution. Plain scalar code, for one lane.
#pragma once

#include "lanes.h"

namespace gesr::GESR_ISA {

constexpr double kFirstDamping = 1e-3, kDampingFactor = 10;
template <class T> constexpr double kLeastDamping = sizeof(T) == 4 ? 1e-7 : 1e-15;

struct NormalEquations {
  double *curvature, *factor;  // [count, count], lower triangles
  double *gradient, *norm, *step;  // [count]; norm is the diagonal before any projection
  double *along_offset, *along_scale;  // [count]: products with the columns of the linear scaling
  int count = 0;

  GESR_ANYWHERE NormalEquations(Arena& arena, size_t most)
      : curvature(arena.take<double>(most * most)), factor(arena.take<double>(most * most)),
        gradient(arena.take<double>(most)), norm(arena.take<double>(most)), step(arena.take<double>(most)),
        along_offset(arena.take<double>(most)), along_scale(arena.take<double>(most)) {}

  GESR_CODE void clear() {
    for (int i = 0; i < count; ++i) {
      gradient[i] = along_offset[i] = along_scale[i] = 0;
      for (int j = 0; j <= i; ++j) curvature[i * count + j] = 0;
    }
  }

  // Variable projection: what a change of scale or offset would undo is no real curvature.
  // The two columns are orthogonal. A norm of 0 stands for one that is not fitted.
  GESR_CODE void project_out_line(double offset_norm, double scale_norm) {
    const double per_offset = offset_norm > 0 ? 1 / offset_norm : 0, per_scale = scale_norm > 0 ? 1 / scale_norm : 0;
    for (int i = 0; i < count; ++i) {
      norm[i] = curvature[i * count + i];
      for (int j = 0; j <= i; ++j)
        curvature[i * count + j] -= along_offset[i] * along_offset[j] * per_offset + along_scale[i] * along_scale[j] * per_scale;
    }
  }

  GESR_CODE void hold(int parameter) { norm[parameter] = 0; }

  // Solves (curvature + damping * diag(norm)) step = -gradient by LDL^T, and returns the decrease
  // in loss that the model promises. A parameter without a usable pivot stays where it is.
  GESR_CODE double solve(double damping) {
    for (int i = 0; i < count; ++i) {
      double* row = factor + i * count;
      double pivot = curvature[i * count + i] + damping * norm[i], rest = -gradient[i];
      for (int j = 0; j < i; ++j) {
        double entry = curvature[i * count + j];
        for (int k = 0; k < j; ++k) entry -= row[k] * factor[j * count + k];
        row[j] = entry;
      }
      for (int j = 0; j < i; ++j) {
        const double lower = row[j] * factor[j * count + j];
        pivot -= lower * row[j], rest -= lower * step[j], row[j] = lower;
      }
      const bool usable = norm[i] > 0 && pivot > 0.1 * damping * norm[i] && finite(pivot);
      row[i] = usable ? 1 / pivot : 0;
      step[i] = usable ? rest : 0;
    }
    double promised = 0;
    for (int i = count - 1; i >= 0; --i) {
      step[i] *= factor[i * count + i];
      for (int j = i + 1; j < count; ++j) step[i] -= factor[j * count + i] * step[j];
      promised += step[i] * (damping * norm[i] * step[i] - gradient[i]);
    }
    return promised;
  }
};

}  // namespace gesr::GESR_ISA

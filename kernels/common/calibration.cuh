// What a checkpoint's calibration does to the scale that a quantiser finds from the values: it
// replaces that scale, or caps it. Values that then do not fit saturate.
#pragma once

enum class Calibration { none, fixed, capped };
constexpr Calibration kCalibration = Calibration::RIDGEPOINT_CALIBRATION;

// `input_scale` is null where there is no calibration.
__device__ inline float calibrated(float found, const float* input_scale) {
  if (kCalibration == Calibration::none) return found;
  return kCalibration == Calibration::fixed ? *input_scale : fminf(found, *input_scale);
}

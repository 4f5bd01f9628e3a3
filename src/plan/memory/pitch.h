#pragma once

#include <cstdint>

#include "plan/ir/plan.h"

namespace qfuse::plan {

/// The bytes between pixels that suit dense convolutions. A GPU moves memory in sectors of 32
/// bytes, two at a time, and its copy engine takes almost twice as long for pixels that straddle
/// them.
std::int64_t best_pitch_bytes(std::int64_t pixel_bytes);

/// Lets each dense convolution, and each fitting of frames, overwrite the padding of a tensor that
/// it writes whole, as a partly written sector must first be read. Gives that tensor the best pitch
/// if it feeds only dense convolutions and epilogues.
void choose_pitches(Plan& plan);

}  // namespace qfuse::plan

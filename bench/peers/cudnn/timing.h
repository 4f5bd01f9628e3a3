#pragma once

#include <vector>

#include "descriptor.h"
#include "form.h"

namespace peer {

/// Microseconds per launch of the fastest plan, or `to_beat` if none is faster.
/// `stream` is the handle's stream.
float fastest_us(cudnnHandle_t cudnn, cudaStream_t stream, const Form& form,
                 const std::vector<Descriptor>& plans, float to_beat);

}  // namespace peer

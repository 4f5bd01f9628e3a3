#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

namespace qfuse::cuda {

/// For each of `counts`, back to back, runs that many of a network's first layers. Gives the
/// microseconds of each such run.
using PrefixTimer = std::function<std::vector<double>(std::span<const std::size_t> counts)>;

/// The microseconds that each layer adds to the layers before it, as the median of `samples`
/// differences. An event between two kernels would add microseconds, and end their overlap.
std::vector<double> time_added_by_layers(std::size_t layers, int samples, const PrefixTimer& time);

}  // namespace qfuse::cuda

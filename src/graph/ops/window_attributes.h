#pragma once

#include <cstdint>
#include <vector>

namespace qfuse::graph {

enum class AutoPad : std::uint8_t { none, same_upper, same_lower, valid };

/// As the model states them: an empty list means the default. See window_of() for the result.
struct WindowAttributes {
  std::vector<std::int64_t> kernel;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<std::int64_t> pads;  ///< Before each axis, then after each axis.
  AutoPad auto_pad = AutoPad::none;
  bool ceil_mode = false;  ///< Pools only.

  void attributes(auto& access) {
    access("kernel_shape", kernel);
    access("strides", strides);
    access("dilations", dilations);
    access("pads", pads);
    access("auto_pad", auto_pad, {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  }

  void pool_attributes(auto& access) {
    access.require("kernel_shape");
    attributes(access);
    access("ceil_mode", ceil_mode);
  }
};

}  // namespace qfuse::graph

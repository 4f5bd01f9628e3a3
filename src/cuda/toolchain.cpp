#include "cuda/toolchain.h"

#include "core/error.h"

namespace qfuse::cuda {

Device Toolchain::open_device() const {
  Device device(device_ordinal);
  if (device.target().sm != target.hardware_sm)
    fail(
        "the kernels are for sm_{}, but {} is sm_{}\n  help: leave out --target to build for this "
        "GPU",
        target.hardware_sm, device.name(), device.target().sm);
  return device;
}

Target Toolchain::target_on(const Device& device) const {
  Target met = target;
  met.has_cuda12_driver = device.target().has_cuda12_driver;
  return met;
}

}  // namespace qfuse::cuda

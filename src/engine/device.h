#pragma once

#include <memory>

#include "plan/backend.h"
#include "plan/timeline.h"
#include "qfuse/options.h"

namespace qfuse::engine {

struct OpenDevice {
  Device device;
  std::shared_ptr<plan::Backend> backend;
};

/// What a model brings to its device.
struct Needs {
  bool tensor_cores = true;
  plan::KernelArchive archive;
  bool was_built_for_gpu = false;
  Effort effort = Effort::normal;
};

/// Opens the device that `options` asks for, or the default, and tells options.on_message which.
/// The CPU is the default only if neither the machine nor the model has anything of a GPU.
OpenDevice open_device(const Options& options, Needs needs = {});

std::unique_ptr<plan::Timeline> open_timeline(Device device);

}  // namespace qfuse::engine

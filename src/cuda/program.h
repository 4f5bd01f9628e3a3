#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "cuda/runtime/loaded_layer.h"
#include "cuda/tune/tuner.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// Loads a layer with a flexible kernel that exists already.
using FlexibleLoader = std::function<LoadedLayer(const Device&, const plan::Layer&)>;

/// `choices` has one entry per layer. `records` are further cache entries for the archive, such as
/// the prices of forms that the plan did not take. Kernels are compiled and loaded when first
/// needed, but for the layers that have an entry of `flexible`.
std::shared_ptr<const plan::Program> make_program(Toolchain toolchain, plan::Plan plan,
                                                  std::vector<Choice> choices,
                                                  plan::KernelArchive records = {},
                                                  std::vector<FlexibleLoader> flexible = {});

/// Program::load(), with a share of the cores and a low priority for the compiler.
void load_in_background(const Toolchain& toolchain, const plan::Program& program);

/// Of a program that make_program() made.
const std::vector<Choice>& choices_of(const plan::Program& program);

}  // namespace qfuse::cuda

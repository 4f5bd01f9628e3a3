#include "cpu/backend.h"

#include <omp.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "cpu/program.h"

namespace qfuse::cpu {
namespace {

// Roughly one core's rates. A price only has to rank alternatives.
constexpr double kFloatProductsPerMicrosecond = 40e3;
constexpr double kCodeProductsPerMicrosecond = 160e3;
constexpr double kBytesPerMicrosecond = 10e3;
constexpr double kBarrierMicroseconds = 2;

double elements(const plan::View& view) {
  const plan::Axes& extent = view.extent;
  return static_cast<double>(extent.batch * extent.channels * plan::volume(extent.spatial));
}

double bytes(const plan::View& view) {
  return elements(view) * static_cast<double>(size_of(view.type));
}

double microseconds_on_one_core(const plan::Stage& stage) {
  double traffic = bytes(stage.input);
  for (const plan::View& operand : stage.operands) traffic += bytes(operand);
  for (const plan::View& output : stage.outputs) traffic += bytes(output);
  const auto* conv = std::get_if<plan::Convolution>(&stage.operation);
  if (conv == nullptr) return traffic / kBytesPerMicrosecond;
  const std::int64_t terms = conv->weights.size() / conv->filters();
  const double rate = is_integer_code(conv->operand_type) ? kCodeProductsPerMicrosecond
                                                          : kFloatProductsPerMicrosecond;
  return traffic / kBytesPerMicrosecond +
         elements(stage.outputs.front()) * static_cast<double>(terms) / rate;
}

/// Rounded so that sums are exact: merged convolutions then cost the same as apart, in any order.
double summable(double microseconds) { return std::round(microseconds * 1024) / 1024; }

class Backend final : public plan::Backend {
 public:
  Backend(const InstructionSet& instructions, int threads)
      : instructions_(instructions), threads_(threads) {}

  std::string device_name() const override {
    return formatted("CPU ({}, {} thread{})", instructions_.name, threads_,
                     threads_ == 1 ? "" : "s");
  }

  std::vector<plan::Price> price(std::span<const std::vector<plan::Layer>> alternatives) override {
    std::vector<plan::Price> prices;
    for (const std::vector<plan::Layer>& layers : alternatives) {
      plan::Price& price = prices.emplace_back();
      for (const plan::Layer& layer : layers) {
        for (const plan::Stage& stage : layer.stages)
          price.microseconds +=
              summable(kBarrierMicroseconds + microseconds_on_one_core(stage) / threads_);
        if (!runs(layer)) price.refusal = "the CPU keeps no tensor between two stages of a layer";
      }
    }
    return prices;
  }

  std::shared_ptr<const plan::Program> compile(plan::Plan plan) override {
    return make_program(std::move(plan), instructions_, threads_);
  }

  plan::Memory allocate(std::int64_t bytes) const override { return allocate_aligned(bytes); }

  void upload(void* destination, std::span<const std::byte> source) const override {
    std::copy(source.begin(), source.end(), static_cast<std::byte*>(destination));
  }

  void download(std::span<std::byte> destination, const void* source) const override {
    std::copy_n(static_cast<const std::byte*>(source), destination.size(), destination.begin());
  }

  std::vector<double> time(const std::function<void(plan::Stream)>& work,
                           int repeats) const override {
    using Clock = std::chrono::steady_clock;
    std::vector<double> times(repeats);
    for (double& microseconds : times) {
      const Clock::time_point start = Clock::now();
      work(nullptr);
      microseconds = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    }
    return times;
  }

 private:
  InstructionSet instructions_;
  int threads_;
};

}  // namespace

std::shared_ptr<plan::Backend> make_backend() {
  return make_backend(available_instruction_sets().back(), omp_get_max_threads());
}

std::shared_ptr<plan::Backend> make_backend(const InstructionSet& instructions, int threads) {
  return std::make_shared<Backend>(instructions, threads);
}

}  // namespace qfuse::cpu

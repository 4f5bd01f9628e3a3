#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "cuda/target.h"
#include "plan/backend.h"

namespace qfuse::test {

/// Successive rounds of one seed step through each layer's tactics, a family after the other.
struct Draw {
  std::uint32_t seed = 0;
  std::uint32_t round = 0;
};

/// A real back end, on which chance stands in for the tuner: it picks the fused forms and the
/// tactics. Its memory lies between guard bytes.
class SeededBackend final : public plan::Backend {
 public:
  /// On the CPU, whose tactics are its instruction sets.
  explicit SeededBackend(Draw draw);
  /// On the first GPU, which only running needs.
  SeededBackend(Draw draw, const cuda::Target& target, std::filesystem::path cache_folder);

  std::string device_name() const override { return real_->device_name(); }
  std::vector<plan::Price> price(std::span<const std::vector<plan::Layer>> alternatives) override;
  std::shared_ptr<const plan::Program> compile(plan::Plan plan) override;
  plan::Memory allocate(std::int64_t bytes) const override;

  plan::Stream stream() const override { return real_->stream(); }
  void upload(void* destination, std::span<const std::byte> source) const override {
    real_->upload(destination, source);
  }
  void download(std::span<std::byte> destination, const void* source) const override {
    real_->download(destination, source);
  }
  std::vector<double> time(const std::function<void(plan::Stream)>& work,
                           int repeats) const override {
    return real_->time(work, repeats);
  }

  /// Around all that it ever allocated.
  bool guards_are_intact() const;

 private:
  struct Allocation {
    plan::Memory memory;
    std::int64_t bytes;
  };

  Draw draw_;
  std::optional<cuda::Target> target_;
  std::filesystem::path cache_folder_;
  std::shared_ptr<plan::Backend> real_;
  mutable std::vector<Allocation> allocations_;
};

}  // namespace qfuse::test

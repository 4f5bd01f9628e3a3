#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "cuda/jit/cache.h"
#include "cuda/target.h"

namespace qfuse::cuda {

using Progress = std::function<void(std::string_view stage, int done, int total)>;

std::string cubin_key(const std::string& source, const Target& target);

/// Compiles those sources that the cache lacks, in order and on all cores, and puts their cubins
/// there. Its end cancels what is left.
class Compilation {
 public:
  /// The compiler's message, by key, for each source that failed.
  using Messages = std::map<std::string, std::string>;

  /// In the background it leaves most cores alone, gives way on the others, and never warns.
  enum class Urgency : std::uint8_t { awaited, background };

  /// `sources` and `cache` must outlive this.
  Compilation(std::span<const std::string> sources, const Target& target, Cache& cache,
              Urgency urgency = Urgency::awaited);
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { cancelled_ = true; }

  /// Returns once the first `count` sources are done.
  Messages await(std::size_t count, const Progress& progress);
  bool is_done() const { return awaited_ == jobs_.size(); }

 private:
  struct Job {
    std::size_t source;
    std::string key;
    std::promise<void> done;
    std::future<void> outcome = done.get_future();
  };

  void work(bool is_in_this_process);

  std::span<const std::string> sources_;
  Target target_;
  Cache& cache_;
  Urgency urgency_;
  std::vector<Job> jobs_;
  std::size_t awaited_ = 0;
  Messages messages_;
  std::atomic<std::size_t> taken_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::vector<std::jthread> workers_;  ///< Last, so that they end first.
};

/// The cubin of each source. Throws CompileError if one fails.
std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress);

}  // namespace qfuse::cuda

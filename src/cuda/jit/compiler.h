#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "cuda/jit/cache.h"
#include "cuda/target.h"

namespace qfuse::cuda {

using Progress = std::function<void(std::string_view stage, int done, int total)>;

std::string cubin_key(const std::string& source, const Target& target);

/// Compiles those sources that the cache lacks, on all cores, and puts their cubins there. Its
/// threads and processes serve one list after the other. Its end cancels what is left.
class Compilation {
 public:
  /// The compiler's message, by key, for each source that failed.
  using Messages = std::map<std::string, std::string>;

  /// In the background it leaves most cores alone, gives way on the others, and never warns.
  enum class Urgency : std::uint8_t { awaited, background };

  /// `cache` must outlive this.
  Compilation(std::span<const std::string> sources, const Target& target, Cache& cache,
              Urgency urgency = Urgency::awaited);
  Compilation(const Compilation&) = delete;
  Compilation& operator=(const Compilation&) = delete;
  ~Compilation() { cancelled_ = true; }

  /// Makes these the list that await() counts in. They are compiled in order, before all others.
  void require(std::span<const std::string> sources);

  /// Compiles these whenever a core has no required source to work on.
  void anticipate(std::span<const std::string> sources);

  /// Returns once the first `count` sources of the list are done.
  Messages await(std::size_t count, const Progress& progress);
  bool is_done() const { return awaited_ == required_.size(); }

 private:
  struct Job {
    std::string source;
    std::string key;
    bool is_taken = false;
    std::promise<void> done;
    std::shared_future<void> outcome = done.get_future();
  };

  /// The jobs that the sources need, each with the position of its first source.
  using JobList = std::vector<std::pair<std::size_t, Job*>>;
  JobList jobs_for(std::span<const std::string> sources);
  void add_workers();
  Job* take(const std::stop_token& stop);
  void work(const std::stop_token& stop, bool is_in_this_process);

  Target target_;
  Cache& cache_;
  Urgency urgency_;
  std::map<std::string, Job> jobs_;  ///< By key.
  JobList required_;
  std::size_t awaited_ = 0;
  Messages messages_;
  std::mutex mutex_;
  std::condition_variable_any has_work_;
  std::deque<Job*> queue_;
  std::atomic<bool> cancelled_ = false;
  std::vector<std::jthread> workers_;  ///< Last, so that they end first.
};

/// The cubin of each source. Throws CompileError if one fails.
std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress);

}  // namespace qfuse::cuda

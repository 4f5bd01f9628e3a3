#include "cuda/jit/compiler.h"

#include <fmt/ranges.h>
#include <omp.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <tuple>

#include "core/interrupt.h"
#include "cuda/jit/includes.h"
#include "cuda/jit/nvrtc.h"

namespace qfuse::cuda {

std::string cubin_key(const std::string& source, const Target& target) {
  return Cache::key(fmt::format("{}{} {} {} {}\n{}", target.has_cuda12_driver ? "CUDA 12 " : "",
                                target.architecture(), target.sm, fmt::join(kCompilerOptions, " "),
                                Includes::embedded().of_source(source), source),
                    "cubin");
}

Compilation::Compilation(std::span<const std::string> sources, const Target& target, Cache& cache,
                         Urgency urgency)
    : sources_(sources), target_(target), cache_(cache), urgency_(urgency) {
  std::set<std::string> seen;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    poll_interrupt();
    std::string key = cubin_key(sources[i], target);
    if (seen.insert(key).second && !cache.find(key)) jobs_.push_back({i, std::move(key)});
  }
  // So few threads hardly wait for each other in NVRTC, and need not wait for a process to start.
  constexpr int kThreadsInThisProcess = 2;
  const bool is_awaited = urgency == Urgency::awaited;
  const int threads = is_awaited ? omp_get_max_threads() : std::max(omp_get_max_threads() / 4, 1);
  // The calling thread only watches, so that an interrupt need not wait for a long kernel.
  for (int i = 0; i < std::min<std::int64_t>(std::ssize(jobs_), threads); ++i)
    workers_.emplace_back(&Compilation::work, this, is_awaited && i < kThreadsInThisProcess);
}

void Compilation::work(bool is_in_this_process) {
  // On Linux that is this thread's priority, which its process inherits.
  constexpr int kBackgroundNiceness = 10;
  if (urgency_ == Urgency::background) std::ignore = nice(kBackgroundNiceness);
  CompilerProcess process;
  for (std::size_t i = taken_++; i < jobs_.size() && !cancelled_; i = taken_++) {
    Job& job = jobs_[i];
    try {
      const std::string& source = sources_[job.source];
      const std::string cubin = is_in_this_process
                                    ? compile_cubin(source, target_, &cancelled_)
                                    : process.compile_cubin(source, target_, cancelled_);
      if (urgency_ == Urgency::background)
        cache_.store_quietly(job.key, cubin);
      else
        cache_.store(job.key, cubin);
      job.done.set_value();
    } catch (...) {
      job.done.set_exception(std::current_exception());
    }
  }
}

Compilation::Messages Compilation::await(std::size_t count, const Progress& progress) {
  while (awaited_ < jobs_.size() && jobs_[awaited_].source < count) {
    Job& job = jobs_[awaited_++];
    do poll_interrupt();
    while (job.outcome.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready);
    try {
      job.outcome.get();
    } catch (const CompileError& error) {
      messages_[job.key] = error.what();
    }
    if (progress)
      progress("compiling kernels", static_cast<int>(awaited_), static_cast<int>(jobs_.size()));
  }
  return messages_;
}

std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress) {
  const auto pin = cache.pin();
  const auto messages = Compilation(sources, target, cache).await(sources.size(), progress);
  if (!messages.empty()) throw CompileError(messages.begin()->second);
  std::vector<std::string> cubins;
  for (const std::string& source : sources)
    cubins.push_back(cache.find(cubin_key(source, target)).value());
  return cubins;
}

}  // namespace qfuse::cuda

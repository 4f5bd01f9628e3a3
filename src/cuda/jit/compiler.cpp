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
    : target_(target), cache_(cache), urgency_(urgency) {
  require(sources);
}

Compilation::JobList Compilation::jobs_for(std::span<const std::string> sources) {
  JobList list;
  std::set<std::string> seen;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    poll_interrupt();
    const std::string key = cubin_key(sources[i], target_);
    if (!seen.insert(key).second || cache_.find(key)) continue;
    if (!jobs_.contains(key)) jobs_.emplace(key, Job{sources[i], key});
    list.emplace_back(i, &jobs_.at(key));
  }
  return list;
}

void Compilation::require(std::span<const std::string> sources) {
  required_ = jobs_for(sources);
  awaited_ = 0;
  const std::scoped_lock lock(mutex_);
  for (auto entry = required_.rbegin(); entry != required_.rend(); ++entry)
    queue_.push_front(entry->second);
  add_workers();
}

void Compilation::anticipate(std::span<const std::string> sources) {
  const JobList list = jobs_for(sources);
  const std::scoped_lock lock(mutex_);
  for (const auto& [position, job] : list) queue_.push_back(job);
  add_workers();
}

/// The calling thread only watches, so that an interrupt need not wait for a long kernel.
void Compilation::add_workers() {
  // So few threads hardly wait for each other in NVRTC, and need not wait for a process to start.
  constexpr std::size_t kThreadsInThisProcess = 2;
  const bool is_awaited = urgency_ == Urgency::awaited;
  const std::size_t threads =
      is_awaited ? omp_get_max_threads() : std::max(omp_get_max_threads() / 4, 1);
  while (workers_.size() < std::min(queue_.size(), threads)) {
    const bool is_here = is_awaited && workers_.size() < kThreadsInThisProcess;
    workers_.emplace_back([this, is_here](const std::stop_token& stop) { work(stop, is_here); });
  }
  has_work_.notify_all();
}

/// Null at the end. A job that was anticipated and then required is in the queue twice.
Compilation::Job* Compilation::take(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (has_work_.wait(lock, stop, [&] { return !queue_.empty(); }) && !cancelled_ &&
         !stop.stop_requested()) {
    Job* job = queue_.front();
    queue_.pop_front();
    if (!std::exchange(job->is_taken, true)) return job;
  }
  return nullptr;
}

void Compilation::work(const std::stop_token& stop, bool is_in_this_process) {
  // On Linux that is this thread's priority, which its process inherits.
  constexpr int kBackgroundNiceness = 10;
  if (urgency_ == Urgency::background) std::ignore = nice(kBackgroundNiceness);
  CompilerProcess process;
  while (Job* job = take(stop)) try {
      const std::string cubin = is_in_this_process
                                    ? compile_cubin(job->source, target_, &cancelled_)
                                    : process.compile_cubin(job->source, target_, cancelled_);
      if (urgency_ == Urgency::background)
        cache_.store_quietly(job->key, cubin);
      else
        cache_.store(job->key, cubin);
      job->done.set_value();
    } catch (...) {
      job->done.set_exception(std::current_exception());
    }
}

Compilation::Messages Compilation::await(std::size_t count, const Progress& progress) {
  while (awaited_ < required_.size() && required_[awaited_].first < count) {
    const Job& job = *required_[awaited_++].second;
    do poll_interrupt();
    while (job.outcome.wait_for(std::chrono::milliseconds(20)) != std::future_status::ready);
    try {
      job.outcome.get();
    } catch (const CompileError& error) {
      messages_[job.key] = error.what();
    }
    if (progress)
      progress("compiling kernels", static_cast<int>(awaited_), static_cast<int>(required_.size()));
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

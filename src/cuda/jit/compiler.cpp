#include "cuda/jit/compiler.h"

#include <fmt/ranges.h>
#include <omp.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <map>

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

std::map<std::string, std::string> compile_missing(std::span<const std::string> sources,
                                                   const Target& target, Cache& cache,
                                                   const Progress& progress) {
  std::vector<std::string> keys;
  std::map<std::string, std::size_t> first_with_key;
  std::vector<std::size_t> missing;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    poll_interrupt();
    keys.push_back(cubin_key(sources[i], target));
    if (first_with_key.emplace(keys[i], i).second && !cache.find(keys[i])) missing.push_back(i);
  }

  // The calling thread only watches, so that an interrupt need not wait for a long kernel.
  const int total = static_cast<int>(missing.size());
  std::atomic<int> taken = 0;
  std::atomic<int> done = 0;
  std::atomic<bool> cancelled = false;
  std::vector<std::string> logs(total);
  const auto work = [&] {
    for (int i = taken++; i < total && !cancelled; i = taken++, ++done) try {
        cache.store(keys[missing[i]], compile_cubin(sources[missing[i]], target, &cancelled));
      } catch (const CompileError& error) {
        logs[i] = error.what();
      }
  };
  std::vector<std::future<void>> workers;
  try {
    for (int i = 0; i < std::min(total, omp_get_max_threads()); ++i)
      workers.push_back(std::async(std::launch::async, work));
    int told = 0;
    for (std::future<void>& worker : workers) {
      for (bool is_ready = false; !is_ready; poll_interrupt()) {
        is_ready = worker.wait_for(std::chrono::milliseconds(20)) == std::future_status::ready;
        while (progress && told < done) progress("compiling kernels", ++told, total);
      }
      worker.get();
    }
  } catch (...) {
    cancelled = true;
    throw;
  }

  std::map<std::string, std::string> messages;
  for (int i = 0; i < total; ++i)
    if (!logs[i].empty()) messages[keys[missing[i]]] = logs[i];
  return messages;
}

std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress) {
  const auto messages = compile_missing(sources, target, cache, progress);
  if (!messages.empty()) throw CompileError(messages.begin()->second);
  std::vector<std::string> cubins;
  for (const std::string& source : sources)
    cubins.push_back(cache.find(cubin_key(source, target)).value());
  return cubins;
}

}  // namespace qfuse::cuda

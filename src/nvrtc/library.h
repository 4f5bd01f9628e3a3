#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace qfuse::nvrtc {

struct Header {
  std::string name;
  std::string text;
};

struct Job {
  std::string source;
  std::vector<std::string> options;
  bool gives_ptx = false;  ///< Or else a cubin.
};

struct Result {
  bool is_compiled = false;
  std::string output;  ///< The code, or else the compiler's log.
};

/// One version of NVRTC, in this process. Several threads may use it, and it is never unloaded.
class Library {
 public:
  /// `file` is a path, or a name for the loader to look up. Null if it cannot be loaded.
  static std::shared_ptr<const Library> open(const std::string& file);

  explicit Library(void* handle);

  std::string path() const;
  std::pair<int, int> version() const;
  std::vector<int> architectures() const;

  /// Setting `cancelled` ends it early, as a failure.
  Result compile(const Job& job, std::span<const Header> headers,
                 const std::atomic<bool>* cancelled = nullptr) const;

 private:
  struct Functions;
  std::shared_ptr<const Functions> api_;
};

}  // namespace qfuse::nvrtc

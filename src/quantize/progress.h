#pragma once

#include <cstdint>
#include <string_view>

#include "qfuse/options.h"

namespace qfuse::quantizer {

inline void warn(const Options& options, std::string_view message) {
  if (options.on_message) options.on_message(Severity::warning, message);
}

/// Reports one stage to options.on_progress. A `total` of 0 is not known.
class Progress {
 public:
  Progress(const Options& options, std::string_view stage, std::int64_t total)
      : options_(options), stage_(stage), total_(total) {}

  void reach(std::int64_t done) {
    if (total_ > 0 && done > total_) total_ = 0;  // The data has more items than it announced.
    if (done == done_) return;
    done_ = done;
    if (options_.on_progress)
      options_.on_progress(stage_, static_cast<int>(done_), static_cast<int>(total_));
  }

  void step() { reach(done_ + 1); }

  void finish() {
    if (total_ > 0) reach(total_);
  }

 private:
  const Options& options_;
  std::string_view stage_;
  std::int64_t total_;
  std::int64_t done_ = 0;
};

}  // namespace qfuse::quantizer

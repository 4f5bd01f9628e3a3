#include "console.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>

#include "qfuse/error.h"

namespace qfuse::cli {
namespace {

constexpr std::chrono::seconds kLogInterval{5};

bool progress_is_showing = false;

void erase_progress() {
  if (progress_is_showing) std::fputs("\r\x1b[K", stderr);
  progress_is_showing = false;
}

void print_line(const char* prefix, std::string_view text) {
  print_to_standard_error(prefix + (": " + printable(text)) + '\n');
}

}  // namespace

std::string printable(std::string_view text) {
  std::string line(text);
  std::ranges::replace_if(
      line, [](unsigned char byte) { return byte < ' ' && byte != '\n'; }, '?');
  return line;
}

void print_to_standard_error(const std::string& text) {
  erase_progress();
  std::fputs(text.c_str(), stderr);
}

void print(std::string_view text) {
  erase_progress();
  const bool written =
      std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0;
  if (!written && errno != EPIPE)
    throw Error(std::string("cannot write to standard output: ") + std::strerror(errno));
}

void print_message(Severity severity, std::string_view message) {
  print_line(severity == Severity::warning ? "warning" : "qfuse", message);
}

void print_error(std::string_view message) { print_line("error", message); }

void print_progress(std::string_view stage, int done, int total) {
  const std::string line = std::string(stage) + " " + std::to_string(done) +
                           (total > 0 ? " of " + std::to_string(total) : "");
  if (isatty(STDERR_FILENO) != 0) {
    std::fprintf(stderr, "\rqfuse: %s\x1b[K", line.c_str());
    progress_is_showing = true;
    if (done == total) erase_progress();
    return;
  }
  static std::chrono::steady_clock::time_point next_line;
  const auto now = std::chrono::steady_clock::now();
  if (now < next_line && done != total) return;
  next_line = now + kLogInterval;
  print_line("qfuse", line);
}

}  // namespace qfuse::cli

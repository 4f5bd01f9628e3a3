#include <csignal>
#include <exception>
#include <new>
#include <string>

#include "arguments.h"
#include "console.h"

namespace {

constexpr int kFailure = 1;
constexpr int kBadUsage = 2;

}  // namespace

int main(int count, char** words) {
  using namespace qfuse::cli;
  // A closed pipe or a file-size limit then fails the write, instead of killing the process.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    if (const auto arguments = parse_arguments(count, words)) arguments->command(*arguments);
    return 0;
  } catch (const UsageError& error) {
    print_error(std::string(error.what()) + "\n  help: see qfuse --help and qfuse COMMAND --help");
    return kBadUsage;
  } catch (const std::bad_alloc&) {
    print_error("out of host memory\n  help: use a smaller batch or smaller inputs");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kFailure;
}

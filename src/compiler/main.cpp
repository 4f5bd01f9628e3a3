// qfuse-compiler, which the library starts to compile on many cores: see nvrtc/worker.h.

#include <exception>

#include "nvrtc/worker.h"

int main() try { qfuse::nvrtc::serve_jobs(); } catch (const std::exception&) {
  return 1;  // The library then compiles the job itself, and reports what fails.
}

#include <gmock/gmock.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "cuda/jit/nvrtc.h"

namespace qfuse::cuda {
namespace {

constexpr const char* kStoringKernel = "extern \"C\" __global__ void k(int* x) { *x = 7; }";

/// Of this thread, or 0.
pid_t child_process() {
  pid_t child = 0;
  std::ifstream("/proc/thread-self/children") >> child;
  return child;
}

class InAnotherProcess : public testing::Test {
 protected:
  std::string compile(const std::string& source) {
    return process_->compile_cubin(source, target_, cancelled_);
  }

  Target target_ = Target::typical(80);
  std::atomic<bool> cancelled_ = false;
  std::optional<CompilerProcess> process_{std::in_place};
};

TEST_F(InAnotherProcess, TheCodeIsTheSameAndNoProcessIsLeft) {
  EXPECT_EQ(compile(kStoringKernel), compile_cubin(kStoringKernel, target_));
  EXPECT_NE(child_process(), 0);
  process_.reset();
  EXPECT_EQ(child_process(), 0);
}

TEST_F(InAnotherProcess, AnErrorBringsTheCompilersLog) {
  EXPECT_THAT([&] { compile("no_such_type x;"); },
              testing::ThrowsMessage<CompileError>(testing::HasSubstr("no_such_type")));
  EXPECT_THAT(compile(kStoringKernel), testing::StartsWith("\177ELF"));
}

TEST_F(InAnotherProcess, ItsDeathLosesNoKernel) {
  const std::string code = compile(kStoringKernel);
  ASSERT_NE(child_process(), 0);
  kill(child_process(), SIGKILL);
  EXPECT_EQ(compile(kStoringKernel), code);
  EXPECT_EQ(compile(kStoringKernel), code);
}

TEST_F(InAnotherProcess, CancellingEndsTheProcess) {
  cancelled_ = true;
  EXPECT_THROW(compile(kStoringKernel), CompileError);
  EXPECT_EQ(child_process(), 0);
}

}  // namespace
}  // namespace qfuse::cuda

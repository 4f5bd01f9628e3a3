#include <gmock/gmock.h>

#include "core/format.h"
#include "cuda/jit/compiler.h"

namespace qfuse::cuda {
namespace {

std::vector<std::string> kernels_that_store(int first, int count) {
  std::vector<std::string> sources;
  for (int i = first; i < first + count; ++i)
    sources.push_back(formatted("extern \"C\" __global__ void k(int* x) {{ *x = {}; }}", i));
  return sources;
}

class CompilingAhead : public testing::Test {
 protected:
  bool has(const std::string& source) {
    return cache_.find(cubin_key(source, target_)).has_value();
  }

  Target target_ = Target::typical(80);
  Cache cache_{"", {}, nullptr};
  Compilation compilation_{{}, target_, cache_};
};

TEST_F(CompilingAhead, ServesOneListAfterTheOtherWhetherOrNotItWasAnticipated) {
  compilation_.anticipate(kernels_that_store(0, 6));
  for (const int first : {4, 0}) {
    const std::vector<std::string> sources = kernels_that_store(first, 4);
    compilation_.require(sources);
    EXPECT_THAT(compilation_.await(sources.size(), nullptr), testing::IsEmpty());
    EXPECT_TRUE(compilation_.is_done());
    for (const std::string& source : sources) EXPECT_TRUE(has(source)) << source;
  }
}

TEST_F(CompilingAhead, TellsOfAnErrorOnlyOnceTheSourceIsRequired) {
  const std::vector<std::string> faulty{"no_such_type x;"};
  compilation_.anticipate(faulty);
  compilation_.require(kernels_that_store(0, 3));
  EXPECT_THAT(compilation_.await(3, nullptr), testing::IsEmpty());

  compilation_.require(faulty);
  EXPECT_THAT(compilation_.await(1, nullptr),
              testing::ElementsAre(testing::Pair(cubin_key(faulty.front(), target_),
                                                 testing::HasSubstr("no_such_type"))));
}

}  // namespace
}  // namespace qfuse::cuda

#include "cuda/jit/includes.h"

#include <gmock/gmock.h>

#include <array>

namespace qfuse::cuda {
namespace {

/// Two families that share one header, which includes another.
Includes with_texts(const char* inner, const char* first) {
  const std::array<EmbeddedFile, 5> files{{{"device/inner.cuh", inner},
                                           {"device/outer.cuh", "#include \"device/inner.cuh\""},
                                           {"families/a/a.cuh", first},
                                           {"families/b/b.cuh", "#include \"device/outer.cuh\""},
                                           {"families/c/c.cuh", "int c;"}}};
  return Includes(files);
}

std::string kernel_of(const Includes& includes, const std::string& family) {
  return includes.of_source("int x;\n#include \"families/" + family + "/" + family + ".cuh\"\n");
}

TEST(Includes, AnEditChangesOnlyTheKeysOfKernelsThatReachIt) {
  const char* first = "#include \"device/outer.cuh\"\nint a;";
  const Includes before = with_texts("int i;", first);
  const Includes shared_edit = with_texts("int j;", first);
  const Includes own_edit = with_texts("int i;", "#include \"device/outer.cuh\"\nint A;");
  for (const std::string family : {"a", "b", "c"}) {
    EXPECT_EQ(kernel_of(shared_edit, family) != kernel_of(before, family), family != "c");
    EXPECT_EQ(shared_edit.of_family(family) != before.of_family(family), family != "c");
    EXPECT_EQ(kernel_of(own_edit, family) != kernel_of(before, family), family == "a");
    EXPECT_EQ(own_edit.of_family(family) != before.of_family(family), family == "a");
  }
}

}  // namespace
}  // namespace qfuse::cuda

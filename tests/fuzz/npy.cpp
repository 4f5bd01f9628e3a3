#include "qfuse/npy.h"

#include <algorithm>

#include "api/npy_file.h"
#include "core/error.h"
#include "harness.h"

void qfuse::fuzz::consume(std::string_view bytes) {
  const std::filesystem::path path = as_file(bytes);
  const Tensor whole = read_npy(path);
  if (whole.shape().empty() || whole.shape().front() == 0) return;

  const Tensor row = NpyFile(path).read_rows(whole.shape().front() - 1, 1);
  ensure(std::ranges::equal(row.bytes(), whole.bytes().last(row.bytes().size())),
         "the two readers disagree");
}

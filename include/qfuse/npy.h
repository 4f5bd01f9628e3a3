#pragma once

#include <filesystem>

#include "qfuse/tensor.h"

namespace qfuse {

// NumPy has no bfloat16. Such elements are two raw bytes ("V2"), as for the ml_dtypes package.

/// Reads a NumPy .npy file of format 1, 2 or 3, in either byte order, in C or Fortran order.
Tensor read_npy(const std::filesystem::path& path);

/// Writes a NumPy .npy file. On failure an earlier file at `path` stays as it was.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace qfuse

#pragma once

#include <filesystem>
#include <string_view>

#include "qfuse/tensor.h"

namespace qfuse {

// NumPy has no bfloat16. Such elements are two raw bytes ("V2"), as for the ml_dtypes package.

/// Reads a NumPy .npy file of format 1, 2 or 3, in either byte order, in C or Fortran order.
Tensor read_npy(const std::filesystem::path& path);

/// The array of a .npy file, or one of a .npz file, whichever the content is: that of this `name`,
/// or else, unless it `needs_name`, the only one.
Tensor read_array(const std::filesystem::path& path, std::string_view name,
                  bool needs_name = false);

/// Writes a NumPy .npy file, as write_file() does.
void write_npy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace qfuse

#pragma once

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>

#include "qfuse/error.h"
#include "qfuse/tensor.h"

namespace qfuse {

/// A file's elements are of a type that no Tensor has.
class UnreadType : public Error {
 public:
  using Error::Error;
};

struct NpyHeader {
  DType type = DType::f32;
  Shape shape;
  bool fortran_order = false;
  bool big_endian = false;
};

/// The rows of an array in Fortran order are best read in runs of this size.
constexpr std::int64_t kMostBytesInOnePass = 64 << 20;

/// Fewer bytes where the file ends.
std::string read_at(std::FILE* file, std::size_t offset, std::size_t count);

/// A .npy file that need not fit in memory. Errors name it.
class NpyFile {
 public:
  /// Gives so many bytes from an offset on, or fewer where the file ends.
  using Reader = std::function<std::string(std::size_t offset, std::size_t count)>;

  /// Reads the header, and checks that the elements are all there.
  explicit NpyFile(const std::filesystem::path& path);
  NpyFile(std::string name, std::size_t bytes, Reader read);

  const std::string& name() const { return name_; }
  const NpyHeader& header() const { return header_; }

  Tensor read() const;

  /// Some indices of the first axis. In Fortran order, that takes a read for each element of a row.
  Tensor read_rows(std::int64_t first, std::int64_t count) const;

 private:
  std::string name_;
  Reader read_;
  NpyHeader header_;
  std::size_t offset_ = 0;
};

}  // namespace qfuse

#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "api/npy_file.h"

namespace qfuse {

/// Opens the arrays in .npz files, compressed or not. Those of one NpzReader share one open file,
/// so they are fastest when read one after the other, each from its start.
class NpzReader {
 public:
  NpzReader();

  /// With their names, in the file's order. Throws Error if it is damaged.
  std::vector<std::pair<std::string, NpyFile>> arrays_in(const std::filesystem::path& path) const;

 private:
  class Cursor;

  std::shared_ptr<Cursor> cursor_;
};

}  // namespace qfuse

#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace qfuse {

/// The files at a path and below it, by what their suffixes promise. They are in the order of their
/// names, with 2 before 10.
struct Listing {
  explicit Listing(const std::filesystem::path& path) { add(path); }

  std::vector<std::filesystem::path> arrays;  ///< .npy and .npz
  std::vector<std::filesystem::path> images;
  std::vector<std::filesystem::path> foreign_images;  ///< Of formats that are not read.
  std::vector<std::filesystem::path> others;

 private:
  void add(const std::filesystem::path& path);

  std::set<std::filesystem::path> folders_;  ///< Those entered, as links can make a circle.
};

/// Without hidden ones, such as .DS_Store and macOS's ._photo.jpg.
std::set<std::filesystem::path> entries_of(const std::filesystem::path& folder);

/// In lower case, with its dot.
std::string suffix_of(const std::filesystem::path& file);

}  // namespace qfuse

#pragma once

#include <filesystem>
#include <set>
#include <vector>

#include "api/data/input_files.h"

// The class of each sample of some InputFiles, which lie at or below `root`.

namespace qfuse {

/// From an array of classes or of one-hot rows, or from text. Each of its lines has a class, which
/// may follow the name of a sample's file. Throws Error unless each sample gets one.
std::vector<std::int64_t> read_labels(const std::filesystem::path& file,
                                      const std::filesystem::path& root, const InputFiles& files);

/// From the subfolders of `root`: their names if those are numbers, else their places in the order
/// of their names. Nothing unless the model has such `classes`, one for each of the latter.
std::vector<std::int64_t> labels_from_folders(const std::filesystem::path& root,
                                              const InputFiles& files,
                                              const std::set<std::int64_t>& classes);

}  // namespace qfuse

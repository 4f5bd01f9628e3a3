#pragma once

#include <cstdio>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/bind.h"
#include "quantize/data/samples.h"

namespace qfuse::quantizer {

/// Holds samples in a temporary file, so that they can be read many times, and take no memory.
class SampleFile {
 public:
  struct Entry {
    SampleInfo info;
    graph::InputShapes shapes;
    std::int64_t offset = 0;
  };

  SampleFile();

  Entry write(const Sample& sample);
  Sample read(const Entry& entry) const;

 private:
  std::shared_ptr<std::FILE> file_;
  std::map<std::string, DType> types_;
  std::int64_t end_ = 0;
};

/// Some samples of such a file, in batches that the model takes.
class Dataset {
 public:
  Dataset() = default;
  Dataset(SampleFile file, std::vector<SampleFile::Entry> entries, std::int64_t batch_size);

  std::size_t batches() const { return batches_.size(); }
  std::int64_t samples() const;
  Batch batch(std::size_t number) const;

  /// The first batches, which hold at least so many samples if there are as many.
  Dataset first(std::int64_t samples) const;

  /// The batches that have the shapes of the first.
  Dataset of_one_size() const;

 private:
  std::optional<SampleFile> file_;
  std::vector<std::vector<SampleFile::Entry>> batches_;
  std::int64_t batch_size_ = 1;
};

}  // namespace qfuse::quantizer

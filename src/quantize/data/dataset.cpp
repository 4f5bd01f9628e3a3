#include "quantize/data/dataset.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "core/error.h"
#include "engine/inputs.h"

namespace qfuse::quantizer {
namespace {

[[noreturn]] void fail_on_temporary_file() {
  fail(
      "cannot keep the samples in a temporary file: {}\n"
      "  help: set TMPDIR to a folder with room for them, or take fewer with --limit",
      std::strerror(errno));
}

}  // namespace

SampleFile::SampleFile() {
  std::error_code reported_below;
  const std::filesystem::path folder = std::filesystem::temp_directory_path(reported_below);
  if (reported_below) fail_on_temporary_file();
  std::string name = folder / "qfuse-XXXXXX";
  const int descriptor = mkstemp(name.data());
  if (descriptor < 0) fail_on_temporary_file();
  unlink(name.c_str());
  file_.reset(fdopen(descriptor, "w+b"), [](std::FILE* file) { std::fclose(file); });
}

SampleFile::Entry SampleFile::write(const Sample& sample) {
  Entry entry{sample.info, engine::shapes_of(sample.inputs), end_};
  std::fseek(file_.get(), end_, SEEK_SET);
  for (const auto& [name, tensor] : sample.inputs) {
    types_[name] = tensor.type();
    const std::span<const std::byte> bytes = tensor.bytes();
    if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size() ||
        std::fflush(file_.get()) != 0)
      fail_on_temporary_file();
    end_ += std::ssize(bytes);
  }
  return entry;
}

Sample SampleFile::read(const Entry& entry) const {
  Sample sample{.info = entry.info};
  std::fseek(file_.get(), entry.offset, SEEK_SET);
  for (const auto& [name, shape] : entry.shapes) {
    const std::span<std::byte> bytes = (sample.inputs[name] = {types_.at(name), shape}).bytes();
    if (std::fread(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size())
      fail_on_temporary_file();
  }
  return sample;
}

Dataset::Dataset(SampleFile file, std::vector<SampleFile::Entry> entries, std::int64_t batch_size)
    : file_(std::move(file)), batch_size_(batch_size) {
  // Each change of size takes a build, so sizes stay together, the commonest first.
  std::map<graph::InputShapes, std::vector<SampleFile::Entry>> by_shapes;
  for (SampleFile::Entry& entry : entries) by_shapes[entry.shapes].push_back(std::move(entry));
  std::vector<std::vector<SampleFile::Entry>> sizes;
  for (auto& [shapes, alike] : by_shapes) sizes.push_back(std::move(alike));
  std::ranges::stable_sort(sizes, std::greater{}, &std::vector<SampleFile::Entry>::size);
  for (const std::vector<SampleFile::Entry>& alike : sizes)
    for (std::int64_t start = 0; start < std::ssize(alike); start += batch_size)
      batches_.emplace_back(alike.begin() + start,
                            alike.begin() + std::min(start + batch_size, std::ssize(alike)));
}

std::int64_t Dataset::samples() const {
  std::int64_t count = 0;
  for (const std::vector<SampleFile::Entry>& entries : batches_) count += std::ssize(entries);
  return count;
}

Batch Dataset::batch(std::size_t number) const {
  std::vector<Sample> samples;
  for (const SampleFile::Entry& entry : batches_[number]) samples.push_back(file_->read(entry));
  return stack(samples, batch_size_);
}

Dataset Dataset::first(std::int64_t samples) const {
  Dataset part = *this;
  std::size_t count = 0;
  while (count < batches() && samples > 0) samples -= std::ssize(batches_[count++]);
  part.batches_.resize(count);
  return part;
}

Dataset Dataset::of_one_size() const {
  Dataset part = *this;
  std::erase_if(part.batches_, [&](const std::vector<SampleFile::Entry>& entries) {
    return entries.front().shapes != batches_.front().front().shapes;
  });
  return part;
}

}  // namespace qfuse::quantizer

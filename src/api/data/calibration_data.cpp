#include <algorithm>
#include <map>
#include <memory>
#include <utility>

#include "api/data/input_files.h"
#include "api/data/labels.h"
#include "api/data/listing.h"
#include "api/state.h"
#include "core/error.h"
#include "expand/expand.h"
#include "qfuse/data.h"
#include "quantize/data/samples.h"

namespace qfuse {

namespace fs = std::filesystem;

namespace {

/// The folder or the file that is named after the input. Failing that, .npz files hold all inputs.
fs::path data_for(std::string input, const fs::path& path) {
  std::ranges::replace(input, '/', '_');
  if (fs::is_directory(path))
    for (const fs::path& entry : entries_of(path))
      if (entry.filename() == input || entry.filename() == input + ".npy") return entry;
  const std::vector<fs::path> arrays = Listing(path).arrays;
  const auto is_archive = [](const fs::path& file) { return suffix_of(file) == ".npz"; };
  if (!arrays.empty() && std::ranges::all_of(arrays, is_archive)) return path;
  fail("the model has several inputs, but '{0}' holds no folder '{1}' and no file '{1}.npy'",
       path.string(), input);
}

/// The lengths of the outputs that have one vector for each sample.
std::set<std::int64_t> class_counts(const graph::Graph& graph, const InputFiles& files) {
  graph::InputShapes shapes{
      {graph.name(graph.inputs().front().value), files.sources().front().item_shape}};
  const graph::DeclaredShape& declared = graph.inputs().front().declared;
  Shape& shape = shapes.begin()->second;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t open = axis == 0 ? 2 : shape[axis];
    shape[axis] = declared ? (*declared)[axis].extent.value_or(open) : open;
  }
  std::set<std::int64_t> counts;
  try {
    const graph::Graph bound = expand::with_shapes(graph, shapes);
    for (const graph::Port& output : bound.outputs()) {
      const Shape& own = bound.shape(output.value);
      if (own.size() > 1 && element_count(own) == own[0] * own[1]) counts.insert(own[1]);
    }
  } catch (const Error&) {
    return {};  // The first run names the fault.
  }
  return counts;
}

class FolderReader {
 public:
  FolderReader(const fs::path& path, const graph::Graph& graph, const ImageOptions& images,
               const Messenger& say, std::int64_t limit, const fs::path& label_file) {
    if (graph.inputs().empty()) fail("the model has no inputs, so it takes no data");
    fs::path root;
    for (const graph::Port& port : graph.inputs()) {
      const std::string& name = graph.name(port.value);
      const fs::path own = graph.inputs().size() == 1 ? path : data_for(name, path);
      const InputFiles& files =
          inputs_.emplace_back(name, InputFiles(own, graph, port, images, say)).second;
      if (files.items() != first().items())
        fail("'{}' has {} samples for the input '{}'; expected {}, as for '{}'", own.string(),
             files.items(), name, first().items(), inputs_.front().first);
      if (root.empty()) root = own;
    }
    count_ = limit > 0 ? std::min(limit, first().items()) : first().items();
    if (!label_file.empty())
      labels_ = read_labels(label_file, root, first());
    else if (inputs_.size() == 1 && fs::is_directory(root))
      labels_ = labels_from_folders(root, first(), class_counts(graph, first()));
  }

  std::int64_t count() const { return count_; }
  bool has_labels() const { return !labels_.empty(); }

  std::vector<fs::path> files() const {
    std::vector<fs::path> all;
    for (const auto& [name, files] : inputs_)
      for (const InputFiles::Source& source : files.sources()) all.push_back(source.path);
    return all;
  }

  std::optional<ImageOptions> image_options() const {
    for (const auto& [name, files] : inputs_)
      if (auto options = files.image_options()) return options;
    return std::nullopt;
  }

  std::optional<NamedTensors> next() {
    while (taken_ < count_) {
      item_ = taken_++ * first().items() / count_;
      NamedTensors tensors;
      for (auto& [name, files] : inputs_)
        if (std::optional<Tensor> tensor = files.read(item_)) tensors[name] = *tensor;
      if (tensors.size() == inputs_.size()) return tensors;
    }
    for (const auto& [name, files] : inputs_) files.finish();
    return std::nullopt;
  }

  std::vector<std::int64_t> labels() const {
    const InputFiles::Source& source = first().source_of(item_);
    const auto start = labels_.begin() + source.first_sample +
                       (item_ - source.first_item) * source.samples_per_item;
    return {start, start + source.samples_per_item};
  }

 private:
  const InputFiles& first() const { return inputs_.front().second; }

  std::vector<std::pair<std::string, InputFiles>> inputs_;
  std::vector<std::int64_t> labels_;  ///< By sample.
  std::int64_t count_ = 0;
  std::int64_t taken_ = 0;
  std::int64_t item_ = 0;  ///< The last that was taken.
};

}  // namespace

CalibrationData read_calibration_data(const fs::path& path, const Model& model,
                                      const ImageOptions& images, const Messenger& on_message,
                                      std::int64_t limit, const fs::path& labels) {
  std::error_code ignored;
  if (!fs::exists(path, ignored))
    fail("cannot read '{}': there is no such folder or file", path.string());
  const Messenger say = on_message ? on_message : [](Severity, std::string_view) {};
  const auto reader =
      std::make_shared<FolderReader>(path, model.state().source.graph, images, say, limit, labels);
  CalibrationData data{.next = [reader] { return reader->next(); },
                       .count = reader->count(),
                       .files = reader->files(),
                       .images = reader->image_options()};
  if (reader->has_labels()) data.labels = [reader] { return reader->labels(); };
  if (!labels.empty()) data.files.push_back(labels);
  return data;
}

}  // namespace qfuse

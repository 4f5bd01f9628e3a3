#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/layout.h"
#include "qfuse/tensor.h"

namespace qfuse {

struct Device {
  enum class Kind : std::uint8_t { cpu, cuda };

  Kind kind = Kind::cpu;
  int index = 0;

  static Device cpu() { return {Kind::cpu, 0}; }
  static Device cuda(int index = 0) { return {Kind::cuda, index}; }

  bool operator==(const Device&) const = default;
};

/// The GPU of the calling thread, as cudaSetDevice() or PyTorch last chose it, or else the first.
Device current_cuda_device();

enum class Severity : std::uint8_t { info, warning };

/// How many kernels a GPU compiles and times for each layer, to find the fastest.
enum class Effort : std::uint8_t {
  none,        ///< The cost model picks.
  quick,       ///< Two.
  normal,      ///< More for the layers that take longer.
  exhaustive,  ///< All that have a chance.
};

/// Throws Error unless it is the name of one.
Effort parse_effort(std::string_view name);

struct LayerPrecision {
  std::string nodes;        ///< The name of an ONNX node, in which a `*` stands for any text.
  DType type = DType::f32;  ///< f32, f16 or bf16.

  bool operator==(const LayerPrecision&) const = default;
};

/// How to build an engine. What is left unset comes from the engine file, if the model is one.
/// Later releases add members at the end.
struct Options {
  /// By default $QFUSE_DEVICE, else current_cuda_device(). The CPU is the default only on a machine
  /// without an NVIDIA GPU, for a model that is not an engine built for a GPU.
  std::optional<Device> device;

  /// A compute capability, such as 90, to build for without a GPU, from the cost model alone.
  std::optional<int> target_sm;

  /// The shapes to build and tune for, by input name, in the model's own order whatever
  /// `formats` says. A symbolic batch size defaults to 1.
  std::map<std::string, Shape> shapes;

  std::optional<bool> fp16;          ///< Lets float32 layers run in half precision. Default: no.
  std::optional<bool> tf32;          ///< Lets float32 layers multiply in TF32. Default: yes.
  std::optional<bool> tensor_cores;  ///< Default: yes.

  /// Some of pass_names(), besides those that an engine file was built without.
  std::vector<std::string> disabled_passes;

  /// Where compiled kernels and timings are kept; empty for nowhere. By default $QFUSE_CACHE_DIR,
  /// else $XDG_CACHE_HOME/qfuse, else ~/.cache/qfuse.
  std::optional<std::filesystem::path> cache_folder;

  // The engine keeps both callbacks, and may call them from any thread, but never two at once.

  /// Told which device was chosen, and what went wrong without stopping the build.
  std::function<void(Severity severity, std::string_view message)> on_message;
  /// Told how far compiling and tuning have come.
  std::function<void(std::string_view stage, int done, int total)> on_progress;

  /// An older compute capability, such as 80. The GPU then uses only the kernels, instructions and
  /// shared memory of that one. An engine file does not remember it.
  std::optional<int> restrict_to_sm;

  /// Lets float32 layers run in bfloat16. Default: no. Setting this or `fp16` clears the other in
  /// an engine file's settings; setting both is an Error.
  std::optional<bool> bf16;

  /// The types and layouts of inputs and outputs, by name. Each replaces an engine file's.
  std::map<std::string, PortFormat> formats;

  /// Exceptions to `fp16` and `bf16`: what float32 convolutions and matrix products multiply in.
  /// An entry with a node's exact name goes before those with a `*`. Otherwise the last one that
  /// matches holds, and these come after an engine file's.
  std::vector<LayerPrecision> layer_precisions;

  /// How many input sizes, besides its first, an engine keeps ready with kernels of their own. It
  /// keeps as many with flexible kernels.
  int cached_sizes = 8;

  /// A file of kernels and timings, to carry them to another machine or share them among models.
  /// The build reads it if it exists, and adds to it.
  std::filesystem::path timing_cache;

  /// A warning for on_message, which an engine file keeps and repeats whenever it is loaded.
  std::string caveat;

  /// Whether a GPU times the tactics. If not, the cost model picks: the build is several times
  /// faster, and the engine somewhat slower. By default it does, but an engine file keeps the
  /// tactics that were picked for it.
  std::optional<bool> tune;

  /// The most that a size which depends on the data may be, such as the number of boxes that a
  /// NonZero or NonMaxSuppression finds. A run that exceeds it fails. By default there is room for
  /// all that the model can give, which takes more memory and time.
  std::optional<std::int64_t> max_dynamic_size;

  /// Likewise for the iterations of a Loop that the data ends. By default the model's own trip
  /// count if that is at most 256, else 32.
  std::optional<std::int64_t> max_iterations;

  /// How the inputs whose `formats` name pixels fit their frames to the model.
  ImageOptions images;

  /// Default: normal. An engine file remembers it, unless it is none. Setting it also times the
  /// tactics that were picked for an engine file with less, unless `tune` is false.
  std::optional<Effort> effort;

  /// Whether a model with symbolic sizes also gets flexible kernels, with which a GPU runs a new
  /// size without compiling. Default: yes. If not, each new size is compiled and tuned.
  std::optional<bool> flexible;

  /// After so many runs on flexible kernels, a size gets kernels of its own, which are compiled in
  /// the background and swapped in between runs. So does a batch that is far larger than the tuned
  /// one. 0 means never.
  int specialize_after = 16;

  /// The smallest and the largest shapes to expect, as in `shapes`. The flexible kernels then also
  /// cover layers that only such sizes have, and a context starts with working memory for the
  /// largest. They do not limit what the engine runs.
  std::map<std::string, Shape> min_shapes;
  std::map<std::string, Shape> max_shapes;
};

/// The rewrites and fusions that can be disabled.
std::vector<std::string> pass_names();

}  // namespace qfuse

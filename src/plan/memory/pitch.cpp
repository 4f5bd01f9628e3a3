#include "plan/memory/pitch.h"

#include <algorithm>
#include <vector>

#include "core/math.h"

namespace qfuse::plan {
namespace {

struct Access {
  const Stage* stage;
  View* view;
};

bool is_dense_convolution(const Stage& stage) {
  const auto* conv = std::get_if<Convolution>(&stage.operation);
  return conv != nullptr && conv->groups == 1;
}

bool stores_whole_pixels(const Stage& stage) {
  return is_dense_convolution(stage) || stage.as<FitFrame>();
}

bool is_whole(const View& view, const View& whole) {
  return view.offset == 0 && view.extent == whole.extent && view.stride == whole.stride;
}

void set_pitch(View& view, std::int64_t pitch) {
  view.stride = View::channels_last(view.buffer, view.type, view.extent, pitch).stride;
  view.padding = pitch - view.extent.channels;
}

}  // namespace

std::int64_t best_pitch_bytes(std::int64_t pixel_bytes) {
  const std::int64_t least = round_up(pixel_bytes, 16);
  if (12 * round_up(least, 64) <= 13 * least) return round_up(least, 64);
  return 8 * round_up(least, 32) <= 9 * least ? round_up(least, 32) : least;
}

void choose_pitches(Plan& plan) {
  std::vector<std::vector<Access>> writes(plan.buffers.size());
  std::vector<std::vector<Access>> reads(plan.buffers.size());
  for (Layer& layer : plan.layers) {
    Stage& stage = layer.stages.front();
    reads[stage.input.buffer].push_back({&stage, &stage.input});
    for (View& operand : stage.operands) reads[operand.buffer].push_back({&stage, &operand});
    for (View& output : stage.outputs) writes[output.buffer].push_back({&stage, &output});
  }

  for (std::size_t id = 0; id < plan.buffers.size(); ++id) {
    Buffer& buffer = plan.buffers[id];
    if (buffer.role != Buffer::Role::arena || writes[id].size() != 1 ||
        !stores_whole_pixels(*writes[id].front().stage))
      continue;
    View& output = *writes[id].front().view;
    const std::int64_t width = size_of(output.type);
    if (output.phase || output.offset != 0 || !output.has_pixel_pitch() ||
        output.pixel_pitch() * width != round_up(output.extent.channels * width, 16))
      continue;

    const auto gains = [&](const Access& read) {
      return is_whole(*read.view, output) &&
             (read.view != &read.stage->input || is_dense_convolution(*read.stage));
    };
    if (std::ranges::all_of(reads[id], gains)) {
      const std::int64_t pitch = best_pitch_bytes(output.extent.channels * width) / width;
      for (const Access& read : reads[id]) set_pitch(*read.view, pitch);
      set_pitch(output, pitch);
      buffer.bytes = output.extent.batch * output.stride.batch * width;
    } else {
      set_pitch(output, output.pixel_pitch());
    }
  }
}

}  // namespace qfuse::plan

#include <algorithm>
#include <array>
#include <charconv>
#include <deque>
#include <utility>

#include "core/channel_packing.h"
#include "core/error.h"
#include "core/frames.h"
#include "qfuse/layout.h"

namespace qfuse {
namespace {

constexpr std::array<std::pair<std::string_view, DType>, 9> kShortTypeNames{
    {{"fp32", DType::f32},
     {"fp16", DType::f16},
     {"bf16", DType::bf16},
     {"fp8", DType::f8e4m3},
     {"int8", DType::i8},
     {"uint8", DType::u8},
     {"int32", DType::i32},
     {"int64", DType::i64},
     {"bool", DType::boolean}}};

std::optional<DType> find_type(std::string_view name) {
  for (const auto& [short_name, type] : kShortTypeNames)
    if (name == short_name || name == to_string(type)) return type;
  return std::nullopt;
}

template <class Number>
std::optional<Number> read_number(std::string_view text) {
  Number number = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const bool is_whole = error == std::errc{} && stop == text.data() + text.size();
  return is_whole ? std::optional(number) : std::nullopt;
}

}  // namespace

PortFormat parse_port_format(std::string_view text) {
  std::deque<std::string_view> fields;
  for (std::size_t start = 0; start <= text.size(); start += fields.back().size() + 1)
    fields.push_back(text.substr(start, text.find(':', start) - start));
  const auto take = [&](auto read) {
    const auto value = fields.empty() ? std::nullopt : read(fields.front());
    if (value) fields.pop_front();
    return value;
  };

  PortFormat format;
  if ((format.pixels = take(find_pixel_format))) {
    const std::optional<std::int64_t> width = take(read_number<std::int64_t>);
    if (!fields.empty() || width.value_or(1) < 1)
      fail("cannot read the format '{0}'; expected {1} or, for padded rows, {1}:WIDTH", text,
           name_of(*format.pixels));
    format.frame_width = width.value_or(0);
    return format;
  }
  format.type = take(find_type);
  format.layout = take(find_layout).value_or(MemoryLayout::chw);
  format.scale = take(read_number<float>);
  format.zero_point = take(read_number<std::int32_t>).value_or(0);
  if (!fields.empty())
    fail(
        "cannot read '{}' in the format '{}'; expected [TYPE:]LAYOUT or "
        "TYPE[:LAYOUT][:SCALE[:ZERO_POINT]]\n"
        "  help: the types are fp32, fp16, bf16, int8, uint8, int32 and int64; the layouts are {}; "
        "frames are rgb, bgr, nv12 or nv12-709",
        fields.front(), text, layout_names());
  return format;
}

}  // namespace qfuse

#include "quantize/images/normalization.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"

namespace qfuse::quantizer {
namespace {

using Properties = std::map<std::string, std::string>;

std::string in_lower_case(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter & 0xff));
  return text;
}

/// Those of the first key that is there: "0.5", "[0.4, 0.5, 0.6]", or the same as Python's tuple.
std::vector<float> numbers_under(const Properties& properties,
                                 std::initializer_list<const char*> keys) {
  for (const char* key : keys) {
    if (!properties.contains(key)) continue;
    std::string list = properties.at(key);
    std::erase_if(list,
                  [](char c) { return std::string_view("[]() ").find(c) != std::string::npos; });
    if (list.ends_with(',')) list.pop_back();
    try {
      return nlohmann::json::parse("[" + list + "]").get<std::vector<float>>();
    } catch (const nlohmann::json::exception&) {
      fail("the model's metadata has '{}' for '{}'; expected numbers, or else --mean and --std",
           properties.at(key), key);
    }
  }
  return {};
}

void read_metadata(const graph::Metadata& metadata, ImageOptions& options) {
  Properties properties;
  for (const auto& [key, value] : metadata.properties)
    properties[in_lower_case(key)] = in_lower_case(value);
  options.mean = numbers_under(properties, {"mean", "image_mean"});
  options.deviation = numbers_under(properties, {"std", "image_std"});
  const auto is_beyond_one = [](float number) { return number > 1; };
  const std::string& range = properties["image.nominalpixelrange"];
  if (range == "nominalrange_0_255" || std::ranges::any_of(options.mean, is_beyond_one) ||
      std::ranges::any_of(options.deviation, is_beyond_one))
    options.white = 255;
  options.bgr = options.bgr || properties["image.bitmappixelformat"].starts_with("bgr");
  if (!options.mean.empty() || !options.deviation.empty()) return;
  if (range == "normalized_1_1") options.mean = options.deviation = {0.5};
  if (range == "normalized_0_1" || properties["author"] == "ultralytics") options.mean = {0};
}

}  // namespace

ImageOptions with_normalization(ImageOptions options, const graph::Metadata& metadata) {
  const auto is_stated = [&] {
    return !options.mean.empty() || !options.deviation.empty() || options.white != 1;
  };
  if (!is_stated()) read_metadata(metadata, options);
  if (!is_stated())
    fail(
        "images need the mean and std that the model was trained with, and its metadata has none\n"
        "  help: most ImageNet models take --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; for "
        "plain pixels from 0 to 1, give --mean 0 --std 1");
  if (options.mean.empty()) options.mean = {0};
  if (options.deviation.empty()) options.deviation = {1};
  return options;
}

}  // namespace qfuse::quantizer

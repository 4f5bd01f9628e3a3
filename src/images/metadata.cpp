#include "images/metadata.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/frames.h"

namespace qfuse::images {
namespace {

constexpr std::string_view kRecordKey = "qfuse.images";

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

void read_normalization(Properties& properties, ImageOptions& options) {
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

ImageOptions recorded(const graph::Metadata& metadata) {
  const auto entry = std::ranges::find_if(
      metadata.properties, [](const auto& property) { return property.first == kRecordKey; });
  if (entry == metadata.properties.end()) return {};
  try {
    const auto json = nlohmann::json::parse(entry->second);
    ImageOptions options{.fit = find_fit(json.value("fit", "")),
                         .white = json.value("white", 1.0F),
                         .mean = json.value("mean", std::vector<float>{}),
                         .deviation = json.value("std", std::vector<float>{}),
                         .bgr = json.value("bgr", false)};
    if (json.contains("size")) {
      const auto [height, width] = json["size"].get<Sides>();
      options.height = height;
      options.width = width;
    }
    return options;
  } catch (const nlohmann::json::exception&) {
    fail("the model's metadata has '{}' for '{}'; expected what qfuse quantize writes there",
         entry->second, kRecordKey);
  }
}

void record(const ImageOptions& options, graph::Metadata& metadata) {
  // With floats for its numbers, it writes 0.485 and not 0.48500001430511475.
  using Json = nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t,
                                    std::uint64_t, float>;
  Json json{{"white", options.white},
            {"mean", options.mean},
            {"std", options.deviation},
            {"bgr", options.bgr}};
  if (options.fit) json["fit"] = name_of(*options.fit);
  if (options.height && options.width) json["size"] = {*options.height, *options.width};
  std::erase_if(metadata.properties, [](const auto& old) { return old.first == kRecordKey; });
  metadata.properties.emplace_back(kRecordKey, json.dump());
}

bool are_same(const ImageOptions& a, const ImageOptions& b) {
  const auto members = [](const ImageOptions& x) {
    return std::tie(x.height, x.width, x.fit, x.white, x.mean, x.deviation, x.bgr);
  };
  return members(a) == members(b);
}

ImageOptions merged(ImageOptions options, const ImageOptions& record) {
  if (!options.fit) options.fit = record.fit;
  options.bgr = options.bgr || record.bgr;
  // The record's numbers are in units of its own white.
  const bool is_whole = !options.mean.empty() && !options.deviation.empty();
  if (is_whole || (options.white != 1 && options.white != record.white)) return options;
  options.white = record.white;
  if (options.mean.empty()) options.mean = record.mean;
  if (options.deviation.empty()) options.deviation = record.deviation;
  return options;
}

ImageOptions completed(ImageOptions options, const graph::Metadata& metadata) {
  Properties properties;
  for (const auto& [key, value] : metadata.properties)
    properties[in_lower_case(key)] = in_lower_case(value);
  options = merged(options, recorded(metadata));
  const bool is_detector =
      properties["author"] == "ultralytics" && properties["task"] != "classify";
  const auto usual = is_detector ? ImageOptions::Fit::letterbox : ImageOptions::Fit::crop;
  options.fit = options.fit.value_or(usual);

  const auto is_stated = [&] {
    return !options.mean.empty() || !options.deviation.empty() || options.white != 1;
  };
  if (!is_stated()) read_normalization(properties, options);
  if (!is_stated())
    fail(
        "images need the mean and std that the model was trained with, and its metadata has none\n"
        "  help: most ImageNet models take --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225; for "
        "plain pixels from 0 to 1, give --mean 0 --std 1");
  if (options.mean.empty()) options.mean = {0};
  if (options.deviation.empty()) options.deviation = {1};
  return options;
}

}  // namespace qfuse::images

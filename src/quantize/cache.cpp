#include "quantize/cache.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>

#include "core/error.h"
#include "core/file_start.h"
#include "core/files.h"
#include "core/lines.h"

namespace qfuse::quantizer {
namespace {

constexpr double kCachedSteps = 127;
// Whatever the method, as trtexec's calibrator is of this kind.
constexpr std::string_view kCacheHeading = "TRT-8601-EntropyCalibration2";

float cached_scale(double range) { return static_cast<float>(range / kCachedSteps); }

std::optional<float> parse_scale(std::string_view digits) {
  std::uint32_t bits = 0;
  const char* end = digits.data() + digits.size();
  const auto [stop, error] = std::from_chars(digits.data(), end, bits, 16);
  // A zero may be written short. Any other short number is from a file that was cut.
  if (error != std::errc{} || stop != end || (digits.size() < 8 && bits != 0)) return std::nullopt;
  return std::bit_cast<float>(bits);
}

}  // namespace

Ranges read_cache(const std::filesystem::path& path) {
  const std::string text = read_file(path);
  Ranges ranges;
  bool has_heading = false;
  for (const auto& [number, whole] : lines_of(text)) {
    const std::string_view line = whole;
    if (!has_heading) {
      has_heading = line.starts_with("TRT-");
      if (has_heading) continue;
      break;
    }
    const std::size_t colon = line.rfind(':');
    const std::optional<float> scale = colon == std::string_view::npos
                                           ? std::nullopt
                                           : parse_scale(trimmed(line.substr(colon + 1)));
    if (!scale)
      fail("{}, line {}: found '{}'; expected a tensor's name, a colon and eight hex digits",
           path.string(), number, line.substr(0, 200));
    ranges[std::string(line.substr(0, colon))] =
        std::isfinite(*scale) && *scale > 0 ? *scale * kCachedSteps : 0;
  }
  if (!has_heading)
    fail("{}: found {}; expected a calibration cache, whose first line is like {}", path.string(),
         describe_start(text), kCacheHeading);
  return ranges;
}

void write_cache(const std::filesystem::path& path, const Ranges& ranges) {
  std::string text = formatted("{}\n", kCacheHeading);
  for (const auto& [name, range] : ranges)
    if (name.find('\n') == std::string::npos)
      text += formatted("{}: {:08x}\n", name, std::bit_cast<std::uint32_t>(cached_scale(range)));
  write_file(path, text);
}

double as_cached(double range) { return cached_scale(range) * kCachedSteps; }

}  // namespace qfuse::quantizer

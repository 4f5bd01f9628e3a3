#include "quantize/data/selection.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/error.h"
#include "core/hash.h"
#include "quantize/data/outliers.h"
#include "quantize/progress.h"

namespace qfuse::quantizer {
namespace {

// More samples than these would add time, and change the model by less than chance does.
constexpr std::int64_t kMostKeptElements = 80'000'000;  // 531 pictures of 224x224
constexpr std::int64_t kMostKeptSamples = 4096;
constexpr std::int64_t kFewestKeptSamples = 32;
constexpr std::int64_t kMostHeldOutElements = 5'000'000;
constexpr std::int64_t kMostHeldOutSamples = 256;
constexpr std::int64_t kFewestHeldOutSamples = 4;

struct Candidate {
  SampleFile::Entry entry;
  std::int64_t elements = 0;
  std::map<std::string, float> peaks;  ///< Of each float input.
  bool is_blank = true;                ///< Whether each input holds one number throughout.
};

std::string content_name(const Sample& sample) {
  std::string names;
  for (const auto& [name, tensor] : sample.inputs)
    names +=
        fingerprint({reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()}) +
        to_string(tensor.shape());
  return fingerprint(names);
}

Candidate examine(const Sample& sample) {
  Candidate candidate;
  for (const auto& [name, tensor] : sample.inputs) {
    const std::vector<float> values = to_floats(tensor);
    if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); }))
      fail("'{}' holds a NaN or an infinity for calibration sample {}; expected finite values",
           name, sample.info.number);
    const auto [least, most] = std::ranges::minmax(values);
    candidate.elements += tensor.size();
    candidate.is_blank = candidate.is_blank && least == most;
    if (is_half_or_single(tensor.type())) candidate.peaks[name] = std::max(-least, most);
  }
  return candidate;
}

/// Those with the first content names, which is as good as a random draw.
std::vector<Candidate> draw(SampleReader& reader, SampleFile& file, Progress progress) {
  std::map<std::string, Candidate> kept;
  std::int64_t elements = 0;
  const auto is_full = [&] {
    return std::ssize(kept) > kMostKeptSamples ||
           (elements > kMostKeptElements && std::ssize(kept) > kFewestKeptSamples);
  };
  while (const std::optional<Sample> sample = reader.next()) {
    progress.reach(reader.items() - 1);
    const auto [added, is_new] = kept.emplace(content_name(*sample), examine(*sample));
    if (!is_new) continue;
    elements += added->second.elements;
    const std::string name = added->first;
    while (is_full()) elements -= kept.extract(std::prev(kept.end())).mapped().elements;
    if (kept.contains(name)) kept.at(name).entry = file.write(*sample);
  }
  progress.finish();
  std::vector<Candidate> candidates;
  for (auto& [name, candidate] : kept) candidates.push_back(std::move(candidate));
  return candidates;
}

void drop_blanks(std::vector<Candidate>& candidates, const Options& options) {
  const std::int64_t blanks = std::ranges::count(candidates, true, &Candidate::is_blank);
  if (blanks == 0 || std::ssize(candidates) - blanks < 2) return;
  warn(options,
       formatted("leaving out sample {} and any like it: it holds one number throughout",
                 std::ranges::find(candidates, true, &Candidate::is_blank)->entry.info.number));
  std::erase_if(candidates, std::mem_fn(&Candidate::is_blank));
}

void drop_outliers(std::vector<Candidate>& candidates, const std::string& input,
                   const Options& options) {
  const auto peak_of = [&](const Candidate& candidate) { return candidate.peaks.at(input); };
  std::vector<float> peaks(candidates.size());
  std::ranges::transform(candidates, peaks.begin(), peak_of);
  const float limit = ordinary_peak(peaks);
  const Candidate worst = std::ranges::max(candidates, {}, peak_of);
  const std::size_t count =
      std::erase_if(candidates, [&](const Candidate& one) { return peak_of(one) > limit; });
  if (count > 0)
    warn(options, formatted("leaving out {} of the samples as outliers: '{}' reaches {:.4g} in "
                            "sample {}, and only {:.4g} in the ordinary ones",
                            count, input, peak_of(worst), worst.entry.info.number, limit));
}

std::int64_t count_held_out(const std::vector<Candidate>& candidates, bool counts_labels) {
  const std::int64_t all = std::ssize(candidates);
  if (all < 2) return 0;
  // Accuracy moves in steps of one sample, so it needs far more of them than an error does.
  if (counts_labels) return all / 2;
  const std::int64_t most = std::clamp(kMostHeldOutElements / candidates.front().elements,
                                       kFewestHeldOutSamples, kMostHeldOutSamples);
  return std::clamp<std::int64_t>(all / 4, 1, most);
}

}  // namespace

Selection select_samples(const graph::Graph& graph, const CalibrationData& data,
                         const QuantizeOptions& options) {
  SampleReader reader(graph, data);
  SampleFile file;
  std::vector<Candidate> candidates =
      draw(reader, file, {options.run, "reading samples", data.count});
  if (candidates.empty()) fail("the calibration data is empty; expected at least one sample");
  drop_blanks(candidates, options.run);
  for (const auto& [input, peak] : std::map(candidates.front().peaks))
    drop_outliers(candidates, input, options.run);

  constexpr std::size_t kFewSamples = 16;
  if (candidates.size() < kFewSamples)
    warn(options.run,
         formatted("with only {} different sample{}, the errors that are reported may be "
                   "too low; a hundred make a better model",
                   candidates.size(), candidates.size() == 1 ? "" : "s"));

  std::vector<SampleFile::Entry> entries;
  for (const Candidate& candidate : candidates) entries.push_back(candidate.entry);
  const auto split =
      entries.begin() + count_held_out(candidates, options.max_loss && !options.metric);
  const std::int64_t batch = smallest_batch(graph, file.read(entries.front()));
  return {reader.samples(),
          {file, {split, entries.end()}, batch},
          {file, {entries.begin(), split}, batch},
          {file, entries, batch}};
}

}  // namespace qfuse::quantizer

#include "cuda/tune/tuner.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>
#include <sstream>
#include <utility>

#include "cuda/jit/includes.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// A timing holds until one of the kernels that competed changes.
std::string kernels_of(const Candidates& candidates) {
  std::set<std::string_view> families;
  for (const auto& tactic : candidates.tactics) families.insert(tactic->family());
  std::string all;
  for (const std::string_view family : families) all += Includes::embedded().of_family(family);
  return all;
}

/// A record has a line for each tactic that was timed, the chosen one first.
std::string record_line(const Tactic& tactic, double microseconds) {
  return formatted("{}\t{:.2f}\t{:.2f} estimated\n", tactic.name(), microseconds,
                   tactic.estimate_us());
}

/// A line whose tactic no longer exists has a null one.
std::vector<TimedTactic> read_record(const std::string& record, const Tactics& tactics) {
  std::map<std::string, std::shared_ptr<const Tactic>> by_name;
  for (const auto& tactic : tactics) by_name[tactic->name()] = tactic;
  std::vector<TimedTactic> timings;
  std::istringstream lines(record);
  for (std::string name, times; std::getline(std::getline(lines, name, '\t'), times);) {
    TimedTactic& entry = timings.emplace_back(TimedTactic{by_name[name]});
    std::from_chars(times.data(), times.data() + times.size(), entry.microseconds);
  }
  return timings;
}

}  // namespace

/// For all layers of one shape.
struct Tuner::Search {
  const plan::Layer* layer = nullptr;
  std::vector<std::size_t> positions;  ///< Of those layers.
  Candidates candidates;
  Choice choice;

  bool awaits_timing() const { return choice.timed && !choice.tactic; }

  double estimate_us() const {
    if (candidates.tactics.empty()) return 0;
    return static_cast<double>(positions.size()) * candidates.tactics.front()->estimate_us();
  }
};

/// What the searches for one network share.
struct Tuner::Network {
  explicit Network(const Toolchain& toolchain)
      : cache(toolchain.cache), pin(cache->pin()), compilation({}, toolchain.target, *cache) {}

  std::shared_ptr<Cache> cache;
  std::shared_ptr<void> pin;
  Compilation compilation;
  double estimate_us = 0;                        ///< Of the first layers that it was asked for.
  std::map<std::string, Candidates> candidates;  ///< By shape.
};

Tuner::Tuner(Toolchain toolchain, std::optional<Device> device, Effort effort,
             Stopwatch::Setting setting)
    : toolchain_(std::move(toolchain)),
      device_(std::move(device)),
      effort_(effort),
      setting_(setting) {}

std::string Tuner::key_for(const std::string& problem, Effort effort) const {
  const Target& target = toolchain_.target;
  const std::string judge = effort == Effort::none
                                ? "cost model"
                                : formatted("{} {} {} {}", device_->name(), target.multiprocessors,
                                            static_cast<int>(setting_), static_cast<int>(effort));
  return Cache::key(formatted("{} {} {} {}\n{}", judge, target.hardware_sm, target.sm,
                              target.tensor_cores, problem),
                    "tactic");
}

bool Tuner::recall(Search& search, const std::string& key) const {
  const std::optional<std::string> record = toolchain_.cache->find(key);
  if (!record) return false;
  Tactics tactics = search.candidates.tactics;
  if (const auto plain = plain_tactic(*search.layer, toolchain_.target)) tactics.push_back(plain);
  std::vector<TimedTactic> timings = read_record(*record, tactics);
  if (timings.empty() || !timings.front().tactic) return false;
  std::erase_if(timings, [](const TimedTactic& entry) { return !entry.tactic; });
  Choice& choice = search.choice;
  choice.tactic = timings.front().tactic;
  choice.microseconds = timings.front().microseconds;
  choice.key = key;
  choice.record = *record;
  choice.runners_up.assign(timings.begin() + 1, timings.end());
  return true;
}

/// What was found with more effort serves too.
bool Tuner::recall_timing(Search& search, const std::string& problem) const {
  return device_ &&
         std::ranges::any_of(std::array{Effort::quick, Effort::normal, Effort::exhaustive},
                             [&](Effort effort) {
                               return effort >= effort_ && recall(search, key_for(problem, effort));
                             });
}

void Tuner::look_up(Search& search, const std::string& shape) const {
  Choice& choice = search.choice;
  choice.note = search.candidates.note;
  choice.remedy = search.candidates.remedy;
  if (search.candidates.tactics.empty()) return;
  const std::string problem = kernels_of(search.candidates) + shape;
  choice.timed = recall_timing(search, problem);
  if (choice.timed || (recalls_estimates_ && recall(search, key_for(problem, Effort::none))))
    return;
  // A user's code need not survive the random inputs of a timing.
  choice.timed = device_ && !search.layer->as<plan::Custom>();
  choice.key = key_for(problem, choice.timed ? effort_ : Effort::none);
  if (choice.timed) return;
  choice.tactic = shortlist(search.candidates, toolchain_.target, Effort::none).front();
  // The fit orders a layer's tactics, but does not compare layers.
  choice.microseconds = search.candidates.tactics.front()->estimate_us();
  choice.record = record_line(*choice.tactic, choice.microseconds);
}

Tuner::Searches Tuner::start_searches(std::span<const plan::Layer* const> layers,
                                      Network& network) const {
  Searches searches;
  for (std::size_t i = 0; i < layers.size(); ++i) {
    const auto [entry, is_new] =
        searches.try_emplace(describe_shape(*layers[i]), Search{layers[i]});
    entry->second.positions.push_back(i);
    if (!is_new) continue;
    const auto [known, is_unknown] = network.candidates.try_emplace(entry->first);
    if (is_unknown) known->second = find_candidates(*layers[i], toolchain_.target);
    entry->second.candidates = known->second;
    look_up(entry->second, entry->first);
  }
  if (network.estimate_us == 0)
    for (const auto& [shape, search] : searches) network.estimate_us += search.estimate_us();
  return searches;
}

TacticTimer Tuner::timer_for(const Search& search, const Network& network) const {
  // Each stage of a fused layer adds to the time that a tactic takes to compile.
  const auto stages = static_cast<double>(search.layer->stages.size());
  const double share = search.estimate_us() / stages / network.estimate_us;
  return {toolchain_, *search.layer,
          shortlist(search.candidates, toolchain_.target, effort_, share)};
}

void Tuner::time_all(const std::vector<Search*>& searches, Network& network) const {
  Cache& cache = *toolchain_.cache;
  std::vector<TacticTimer> timers;
  std::vector<std::string> sources;
  std::vector<std::size_t> sources_needed;
  for (const Search* search : searches) {
    timers.push_back(timer_for(*search, network));
    std::ranges::move(timers.back().sources(), std::back_inserter(sources));
    sources_needed.push_back(sources.size());
  }

  // The GPU times one layer while the cores compile for the next.
  Compilation& compilation = network.compilation;
  compilation.require(sources);
  Stopwatch stopwatch(*device_, setting_);
  const int total = static_cast<int>(searches.size());
  for (int i = 0; i < total; ++i) {
    Search& search = *searches[i];
    const Compilation::Messages messages =
        compilation.await(sources_needed[i], toolchain_.progress);
    // Builds that timed side by side would store each other's noise.
    const FolderLock turn = cache.lock();
    // Another build may have had its turn first.
    if (!recall(search, search.choice.key)) {
      std::string record;
      for (const TimedTactic& entry : timers[i].run(*device_, stopwatch, messages))
        record += record_line(*entry.tactic, entry.microseconds);
      cache.store(search.choice.key, record);
      if (!recall(search, search.choice.key))
        search.choice.note = "all its kernels are faulty or beyond this GPU";
    }
    if (toolchain_.progress && compilation.is_done())
      toolchain_.progress("timing layers", i + 1, total);
  }
}

std::shared_ptr<void> Tuner::prepare(std::span<const plan::Layer* const> layers) {
  if (!device_) return nullptr;
  const auto network = std::make_shared<Network>(toolchain_);
  for (const auto& [shape, search] : start_searches(layers, *network))
    if (search.awaits_timing())
      network->compilation.anticipate(timer_for(search, *network).sources());
  prepared_ = network;
  return network;
}

std::vector<Choice> Tuner::choose(std::span<const plan::Layer* const> layers) {
  std::shared_ptr<Network> network = prepared_.lock();
  if (!network) network = std::make_shared<Network>(toolchain_);
  Searches searches = start_searches(layers, *network);
  std::vector<Search*> to_time;
  for (auto& [shape, search] : searches)
    if (search.awaits_timing()) to_time.push_back(&search);
  if (!to_time.empty()) {
    // Fused layers compile longest, and at the end they would leave most cores idle.
    std::ranges::stable_sort(to_time, std::greater{},
                             [](const Search* search) { return search->layer->stages.size(); });
    time_all(to_time, *network);
  }

  std::vector<Choice> choices(layers.size());
  for (const auto& [shape, search] : searches)
    for (const std::size_t position : search.positions) choices[position] = search.choice;
  return choices;
}

}  // namespace qfuse::cuda

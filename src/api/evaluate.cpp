#include "qfuse/evaluate.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "api/state.h"
#include "core/elements.h"
#include "core/error.h"
#include "engine/inputs.h"
#include "images/frames.h"
#include "quantize/accuracy.h"
#include "quantize/progress.h"
#include "report/quantization.h"

namespace qfuse {
namespace {

using quantizer::Sample;

Model model_of(const ModelOrEngine& subject) {
  const auto* engine = std::get_if<Engine>(&subject);
  return engine ? engine->model() : std::get<Model>(subject);
}

/// Where `port` lies among the `others`: by its name or, if they are as many, by its place.
std::string counterpart(const std::vector<PortInfo>& ports, std::size_t port,
                        const std::vector<PortInfo>& others, std::string_view kind) {
  const std::string& name = ports[port].name;
  if (std::ranges::count(others, name, &PortInfo::name) > 0) return name;
  if (ports.size() != others.size())
    fail("only one of the model and its reference has the {} '{}'", kind, name);
  return others[port].name;
}

Tensor to_port(const Tensor& tensor, const TensorInfo& port) {
  if (tensor.type() == port.type) return to_layout(tensor, port.layout);
  Tensor typed(port.type, tensor.shape());
  const std::vector<double> numbers = to_doubles(tensor);
  for (std::int64_t i = 0; i < tensor.size(); ++i)
    write_element(typed.bytes().data(), port.type, i,
                  is_integer_code(port.type)
                      ? std::rint(numbers[i] / port.scale.value_or(1)) + port.zero_point
                      : numbers[i]);
  return to_layout(typed, port.layout);
}

Tensor from_port(const Tensor& array, const TensorInfo& port) {
  Tensor tensor =
      port.shape_depends_on_data ? array : from_layout(array, port.layout, port.model_shape);
  if (!port.scale) return tensor;
  std::vector<float> numbers = to_floats(tensor);
  for (float& number : numbers)
    number = (number - static_cast<float>(port.zero_point)) * *port.scale;
  return from_floats(DType::f32, tensor.shape(), numbers);
}

/// An engine that takes and gives single samples, in the model's own types and order.
class Subject {
 public:
  Subject(const ModelOrEngine& given, Options options, const Sample& first)
      : engine_(engine_for(given, std::move(options), first)),
        context_(engine_.create_context()),
        batch_(quantizer::has_batch_axis(engine_.model().state().source.graph) ? engine_.batch()
                                                                               : 1) {}

  const Engine& engine() const { return engine_; }
  std::int64_t batch() const { return batch_; }

  /// The samples have the same shapes. An output without a batch axis goes to a batch's first.
  std::vector<NamedTensors> run(std::span<const Sample> samples) {
    std::vector<NamedTensors> results(samples.size());
    for (std::size_t start = 0; start < samples.size(); start += batch_) {
      const std::size_t count = std::min<std::size_t>(batch_, samples.size() - start);
      for (const auto& [name, tensor] :
           run(quantizer::stack(samples.subspan(start, count), batch_))) {
        const bool has_rows = batch_ > 1 && !tensor.shape().empty() && tensor.shape()[0] == batch_;
        for (std::size_t row = 0; row < (has_rows ? count : 1); ++row)
          results[start + row][name] =
              has_rows ? quantizer::sample_of(tensor, static_cast<std::int64_t>(row)) : tensor;
      }
    }
    return results;
  }

 private:
  static Engine engine_for(const ModelOrEngine& given, Options options, const Sample& first) {
    if (const auto* engine = std::get_if<Engine>(&given)) return *engine;
    const auto& model = std::get<Model>(given);
    if (options.shapes.empty() && !model.is_engine_file()) {
      const std::int64_t batch = quantizer::smallest_batch(model.state().source.graph, first);
      options.shapes = engine::shapes_of(quantizer::stack({&first, 1}, batch).inputs);
    }
    if (!options.tune && !options.effort && !model.is_engine_file()) options.tune = false;
    if (!model.is_engine_file()) options.flexible = options.flexible.value_or(false);
    return Engine::build(model, options);
  }

  NamedTensors run(const quantizer::Batch& batch) {
    NamedTensors arrays;
    for (const TensorInfo& port : engine_.inputs())
      arrays[port.name] = to_port(batch.inputs.at(port.name), port);
    context_.set_shapes(engine::shapes_of(arrays));
    NamedTensors outputs = context_.run(arrays);
    for (const TensorInfo& port : context_.outputs())
      outputs.at(port.name) = from_port(outputs.at(port.name), port);
    return outputs;
  }

  Engine engine_;
  ExecutionContext context_;
  std::int64_t batch_;
};

bool takes_frames(const Model& model) {
  const graph::Graph& graph = model.state().source.graph;
  return std::ranges::any_of(graph.inputs(), [&](const graph::Port& input) {
    return images::frame_input(graph, input.value).has_value();
  });
}

class Evaluator {
 public:
  Evaluator(const ModelOrEngine& given, const std::optional<ModelOrEngine>& reference,
            const Options& options, const Sample& first)
      : subject_(given, options, first), outputs_(model_of(given).outputs()) {
    for (const PortInfo& output : outputs_) meters_.emplace_back(output.name);
    if (!reference) return;
    const Model other = model_of(*reference);
    const std::vector<PortInfo> inputs = other.inputs();
    for (std::size_t i = 0; i < inputs.size(); ++i)
      reference_inputs_.emplace_back(inputs[i],
                                     counterpart(inputs, i, model_of(given).inputs(), "input"));
    for (std::size_t i = 0; i < outputs_.size(); ++i)
      reference_outputs_.push_back(counterpart(outputs_, i, other.outputs(), "output"));
    reference_.emplace(*reference,
                       Options{.device = subject_.engine().device(),
                               .tf32 = other.is_engine_file() ? std::nullopt : std::optional(false),
                               .cache_folder = options.cache_folder,
                               .on_progress = options.on_progress},
                       for_reference(first));
  }

  std::int64_t batch() const {
    return std::max(subject_.batch(), reference_ ? reference_->batch() : 1);
  }

  void add(const std::vector<Sample>& samples) {
    const std::vector<NamedTensors> got = subject_.run(samples);
    std::vector<NamedTensors> wanted;
    if (reference_) {
      std::vector<Sample> renamed;
      for (const Sample& sample : samples) renamed.push_back(for_reference(sample));
      wanted = reference_->run(renamed);
    }
    for (std::size_t row = 0; row < samples.size(); ++row) {
      for (std::size_t i = 0; i < outputs_.size(); ++i) {
        const std::string& name = outputs_[i].name;
        if (!got[row].contains(name) ||
            (reference_ && !wanted[row].contains(reference_outputs_[i])))
          continue;
        meters_[i].add({.samples = {samples[row].info}}, got[row].at(name),
                       reference_ ? &wanted[row].at(reference_outputs_[i]) : nullptr);
      }
    }
  }

  std::vector<OutputError> figures() const {
    std::vector<OutputError> all;
    for (const quantizer::OutputMeter& meter : meters_) all.push_back(meter.figures());
    return all;
  }

 private:
  Sample for_reference(const Sample& sample) const {
    Sample renamed{.info = sample.info};
    for (const auto& [port, own_name] : reference_inputs_)
      renamed.inputs[port.name] = sample.inputs.at(own_name);
    return renamed;
  }

  Subject subject_;
  std::optional<Subject> reference_;
  std::vector<PortInfo> outputs_;
  std::vector<quantizer::OutputMeter> meters_;
  std::vector<std::pair<PortInfo, std::string>> reference_inputs_;  ///< With the model's names.
  std::vector<std::string> reference_outputs_;
};

}  // namespace

Evaluation evaluate(const ModelOrEngine& model, const std::optional<ModelOrEngine>& reference,
                    const CalibrationData& data, const Options& options) {
  if (!data.next) fail("there is no data to evaluate the model on");
  if (!reference && !data.labels)
    fail("there is nothing to compare the model with; expected a reference, labels, or both");
  const Model source = model_of(model);
  for (const auto& [name, format] : options.formats)
    if (format.pixels)
      fail("samples are fitted to the model as frames are; leave out the format of '{}'", name);
  if (reference && takes_frames(source) != takes_frames(model_of(*reference)))
    fail("only one of the model and its reference takes frames; compare the ONNX models");
  quantizer::SampleReader reader(source.state().source.graph, data);
  std::optional<Sample> sample = reader.next();
  if (!sample) fail("the data is empty; expected at least one sample");

  Evaluator evaluator(model, reference, options, *sample);
  quantizer::Progress progress(options, "evaluating", data.count);
  while (sample) {
    std::vector<Sample> batch{*std::move(sample)};
    while ((sample = reader.next()) && std::ssize(batch) < evaluator.batch() &&
           quantizer::same_shapes(sample->inputs, batch.front().inputs))
      batch.push_back(*std::move(sample));
    evaluator.add(batch);
    progress.reach(reader.items() - 1);
  }
  progress.finish();

  Evaluation result{reader.samples(), reference.has_value(), evaluator.figures()};
  const auto has_accuracy = [](const OutputError& output) { return output.accuracy.has_value(); };
  if (data.labels && std::ranges::none_of(result.outputs, has_accuracy)) {
    constexpr std::string_view kProblem =
        "no output can be compared with labels; expected a label for each sample, counted from 0, "
        "and an output with a score for each class";
    if (!reference) fail("{}", kProblem);
    if (reader.has_seen_labels()) quantizer::warn(options, kProblem);
  }
  for (const OutputError& output : result.outputs) {
    if (!output.accuracy) continue;
    const std::string doubt =
        quantizer::doubt_about_labels(output.reference_accuracy.value_or(*output.accuracy));
    if (!doubt.empty())
      quantizer::warn(options, formatted("the {}'s {}", reference ? "reference" : "model", doubt));
  }
  return result;
}

std::string to_string(const Evaluation& evaluation) { return report::evaluation_text(evaluation); }
std::string to_json(const Evaluation& evaluation) { return report::evaluation_json(evaluation); }

}  // namespace qfuse

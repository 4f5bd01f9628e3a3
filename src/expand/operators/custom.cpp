// The operators that users register.

#include <list>
#include <mutex>

#include "expand/operators/site.h"

namespace qfuse::expand {
namespace {

struct Registry {
  struct Entry {
    CustomOperator op;
    Definition definition;
  };

  /// Never destroyed: engines point into it, and its functions may belong to an interpreter.
  static Registry& get() {
    static auto* const registry = new Registry;
    return *registry;
  }

  std::mutex mutex;
  std::list<Entry> entries;  ///< The latest first.
};

void require_elements(const Shape& shape, std::string_view role, std::size_t number) {
  if (element_count(shape) == 0)
    fail("its {} number {} has the shape {}; expected elements", role, number, to_string(shape));
}

void require_valid_launch(const CustomKernel& kernel) {
  constexpr std::int64_t kMostThreads = 1024;
  if (kernel.blocks < 1 || kernel.blocks > INT32_MAX || kernel.threads < 1 ||
      kernel.threads > kMostThreads || kernel.shared_bytes < 0)
    fail("its kernel asks for {} blocks of {} threads and {} shared bytes, which no GPU launches",
         kernel.blocks, kernel.threads, kernel.shared_bytes);
}

graph::CustomInstance instance_of(const CustomOperator& op, const Site& site, const Terms& inputs) {
  CustomNode node{site.builder().place.node, site.op().attributes};
  for (const Term& input : inputs) {
    require_elements(input.shape(), "input", node.inputs.size());
    node.inputs.push_back({input.type(), input.shape()});
  }
  const std::vector<Shape> shapes = op.output_shapes(node);
  if (shapes.size() != op.output_types.size())
    fail("its shape function gives {} shapes; expected {}, as many as it has output types",
         shapes.size(), op.output_types.size());
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    require_elements(shapes[i], "output", i);
    node.outputs.push_back({op.output_types[i].value_or(inputs.front().type()), shapes[i]});
  }
  const CustomKernel kernel = op.kernel ? op.kernel(node) : CustomKernel{};
  require_valid_launch(kernel);
  return {&op, std::move(node), kernel};
}

Items custom(const Site& site) {
  const CustomOperator& op =
      *find_custom_definition(site.op().domain, site.op().signature.name)->custom;
  Terms inputs;
  for (std::size_t i = 0; i < site.input_count(); ++i) inputs.push_back(site.input(i));
  const auto instance = std::make_shared<graph::CustomInstance>(instance_of(op, site, inputs));
  Items outputs(op.output_types.size());
  for (std::size_t i = 0; i < outputs.size(); ++i)
    if (site.needs(i)) outputs[i] = site.builder().emit(graph::Custom{instance, i}, inputs);
  return outputs;
}

}  // namespace

const Definition* find_custom_definition(std::string_view domain, std::string_view name) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  for (const auto& [op, definition] : registry.entries)
    if (op.domain == domain && op.name == name) return &definition;
  return nullptr;
}

void add_custom_definition(CustomOperator op) {
  Registry& registry = Registry::get();
  const std::scoped_lock lock(registry.mutex);
  auto& [kept, definition] = registry.entries.emplace_front(Registry::Entry{std::move(op)});
  definition = {kept.name, custom, 1, SIZE_MAX, {}, {}, 0, kept.domain, &kept};
  for (const std::optional<DType> type : kept.output_types) definition.outputs.push_back({type});
}

}  // namespace qfuse::expand

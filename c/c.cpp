#include "qfuse/c.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <new>
#include <stdexcept>
#include <tuple>

#include "qfuse/qfuse.h"

struct qfuse_options : qfuse::Options {};

struct qfuse_engine : qfuse::Engine {};

struct qfuse_context {
  qfuse::ExecutionContext context;
  /// For their names, which a tensor points to.
  std::vector<qfuse::TensorInfo> inputs = context.inputs();
  std::vector<qfuse::TensorInfo> outputs = context.outputs();
  /// Of the outputs, if the last run was one on the host's arrays.
  qfuse::NamedShapes host_shapes;
};

namespace {

static_assert(QFUSE_FLOAT32 == static_cast<int>(qfuse::DType::f32) &&
              QFUSE_INT8 == static_cast<int>(qfuse::DType::i8) &&
              QFUSE_BOOL == static_cast<int>(qfuse::DType::boolean));

struct BadArgument : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// It has a fixed size, so that reporting cannot fail.
thread_local char last_error[16 << 10];

qfuse_status report(qfuse_status status, const char* message) noexcept {
  std::snprintf(last_error, sizeof last_error, "%s", message);
  return status;
}

template <class Work>
qfuse_status guarded(Work work) noexcept {
  try {
    work();
    return QFUSE_OK;
  } catch (const BadArgument& error) {
    return report(QFUSE_INVALID_ARGUMENT, error.what());
  } catch (const std::bad_alloc&) {
    return report(QFUSE_OUT_OF_HOST_MEMORY, "the host is out of memory");
  } catch (const std::runtime_error& error) {
    return report(QFUSE_ERROR, error.what());
  } catch (const std::exception& error) {
    return report(QFUSE_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(QFUSE_INTERNAL_ERROR, "something threw an object that is no exception");
  }
}

template <class Pointer>
Pointer present(Pointer pointer, const char* name) {
  if (pointer == nullptr) throw BadArgument(std::string("'") + name + "' is null");
  return pointer;
}
#define PRESENT(pointer) present(pointer, #pointer)

int as_int(std::int64_t value) {
  if (value < 0 || value > std::numeric_limits<int>::max())
    throw BadArgument("the option's value is " + std::to_string(value) + ", which is out of range");
  return static_cast<int>(value);
}

qfuse::Shape shape_of(const std::int64_t* extents, std::size_t rank) {
  if (rank > QFUSE_MAX_RANK) throw BadArgument("the rank is " + std::to_string(rank));
  return rank == 0 ? qfuse::Shape{} : qfuse::Shape(PRESENT(extents), extents + rank);
}

std::size_t bytes_of(const qfuse::TensorInfo& info) {
  return qfuse::element_count(info.shape) * qfuse::size_of(info.type);
}

const qfuse::TensorInfo& at(const std::vector<qfuse::TensorInfo>& all, std::size_t index) {
  if (index >= all.size())
    throw BadArgument("the index is " + std::to_string(index) + "; expected less than " +
                      std::to_string(all.size()));
  return all[index];
}

qfuse_tensor describe(const qfuse::TensorInfo& info, const std::string& lasting_name) {
  if (info.shape.size() > QFUSE_MAX_RANK)
    throw qfuse::Error("'" + info.name + "' has more axes than QFUSE_MAX_RANK");
  qfuse_tensor tensor{.name = lasting_name.c_str(),
                      .type = static_cast<qfuse_type>(info.type),
                      .shape_depends_on_data = info.shape_depends_on_data,
                      .bytes = bytes_of(info),
                      .rank = info.shape.size(),
                      .scale = info.scale.value_or(0),
                      .zero_point = info.zero_point};
  std::ranges::copy(info.shape, tensor.extents);
  return tensor;
}

/// Checks where the engine goes before any time is spent on it.
template <class Make>
qfuse_status make_engine(qfuse_engine** engine, Make make) {
  return guarded([&] {
    qfuse_engine*& place = *PRESENT(engine);
    place = new qfuse_engine{make()};
  });
}

qfuse::Options options_or_defaults(const qfuse_options* options) {
  return options != nullptr ? qfuse::Options(*options) : qfuse::Options{};
}

}  // namespace

const char* qfuse_last_error() { return last_error; }

const char* qfuse_version() { return qfuse::version().data(); }

qfuse_status qfuse_options_create(qfuse_options** options) {
  return guarded([&] {
    qfuse_options*& place = *PRESENT(options);
    place = new qfuse_options;
  });
}

void qfuse_options_destroy(qfuse_options* options) { delete options; }

qfuse_status qfuse_options_set_integer(qfuse_options* options, qfuse_option which, int64_t value) {
  return guarded([&] {
    qfuse::Options& own = *PRESENT(options);
    switch (which) {
      case QFUSE_OPTION_DEVICE:
        own.device = value == QFUSE_CPU ? qfuse::Device::cpu() : qfuse::Device::cuda(as_int(value));
        return;
      case QFUSE_OPTION_FP16: own.fp16 = value != 0; return;
      case QFUSE_OPTION_BF16: own.bf16 = value != 0; return;
      case QFUSE_OPTION_TF32: own.tf32 = value != 0; return;
      case QFUSE_OPTION_TENSOR_CORES: own.tensor_cores = value != 0; return;
      case QFUSE_OPTION_TUNE: own.tune = value != 0; return;
      case QFUSE_OPTION_TARGET_SM: own.target_sm = as_int(value); return;
      case QFUSE_OPTION_RESTRICT_TO_SM: own.restrict_to_sm = as_int(value); return;
      case QFUSE_OPTION_CACHED_SIZES: own.cached_sizes = as_int(value); return;
      case QFUSE_OPTION_MAX_DYNAMIC_SIZE: own.max_dynamic_size = value; return;
      case QFUSE_OPTION_MAX_ITERATIONS: own.max_iterations = value; return;
      case QFUSE_OPTION_FLEXIBLE: own.flexible = value != 0; return;
      case QFUSE_OPTION_SPECIALIZE_AFTER: own.specialize_after = as_int(value); return;
      default: throw BadArgument("no option " + std::to_string(which) + " takes an integer");
    }
  });
}

qfuse_status qfuse_options_set_text(qfuse_options* options, qfuse_option which, const char* text) {
  return guarded([&] {
    qfuse::Options& own = *PRESENT(options);
    switch (which) {
      case QFUSE_OPTION_CACHE_FOLDER: own.cache_folder = PRESENT(text); return;
      case QFUSE_OPTION_TIMING_CACHE: own.timing_cache = PRESENT(text); return;
      case QFUSE_OPTION_DISABLE_PASS: own.disabled_passes.emplace_back(PRESENT(text)); return;
      case QFUSE_OPTION_EFFORT: own.effort = qfuse::parse_effort(PRESENT(text)); return;
      default: throw BadArgument("no option " + std::to_string(which) + " takes a text");
    }
  });
}

qfuse_status qfuse_options_set_shape(qfuse_options* options, const char* input,
                                     const int64_t* extents, size_t rank) {
  return guarded([&] { PRESENT(options)->shapes[PRESENT(input)] = shape_of(extents, rank); });
}

qfuse_status qfuse_options_set_shape_range(qfuse_options* options, const char* input,
                                           const int64_t* smallest, const int64_t* largest,
                                           size_t rank) {
  return guarded([&] {
    const qfuse::Shape most = shape_of(largest, rank);
    PRESENT(options)->min_shapes[PRESENT(input)] = shape_of(smallest, rank);
    options->max_shapes[input] = most;
  });
}

qfuse_status qfuse_options_set_format(qfuse_options* options, const char* tensor,
                                      const char* format) {
  return guarded([&] {
    PRESENT(options)->formats[PRESENT(tensor)] = qfuse::parse_port_format(PRESENT(format));
  });
}

qfuse_status qfuse_options_set_layer_precision(qfuse_options* options, const char* nodes,
                                               qfuse_type type) {
  return guarded([&] {
    if (type != QFUSE_FLOAT32 && type != QFUSE_FLOAT16 && type != QFUSE_BFLOAT16)
      throw BadArgument("a layer's precision must be QFUSE_FLOAT32, _FLOAT16 or _BFLOAT16");
    PRESENT(options)->layer_precisions.push_back({PRESENT(nodes), static_cast<qfuse::DType>(type)});
  });
}

qfuse_status qfuse_options_set_message_function(qfuse_options* options,
                                                qfuse_message_function function, void* user) {
  return guarded([&] {
    PRESENT(options)->on_message = [call = PRESENT(function), user](qfuse::Severity severity,
                                                                    std::string_view message) {
      call(user, severity == qfuse::Severity::warning, std::string(message).c_str());
    };
  });
}

qfuse_status qfuse_load_operators(const char* path) {
  return guarded([&] { qfuse::load_operators(PRESENT(path)); });
}

qfuse_status qfuse_engine_load(const char* path, const qfuse_options* options,
                               qfuse_engine** engine) {
  return make_engine(
      engine, [&] { return qfuse::Engine::load(PRESENT(path), options_or_defaults(options)); });
}

qfuse_status qfuse_engine_from_bytes(const void* bytes, size_t size, const qfuse_options* options,
                                     qfuse_engine** engine) {
  return make_engine(engine, [&] {
    const auto model = qfuse::Model::from_bytes({static_cast<const char*>(PRESENT(bytes)), size});
    return qfuse::Engine::build(model, options_or_defaults(options));
  });
}

qfuse_status qfuse_engine_refit(const qfuse_engine* engine, const char* path,
                                qfuse_engine** refitted) {
  return make_engine(refitted,
                     [&] { return PRESENT(engine)->refitted(qfuse::Model::load(PRESENT(path))); });
}

qfuse_status qfuse_engine_save(const qfuse_engine* engine, const char* path) {
  return guarded([&] { PRESENT(engine)->save(PRESENT(path)); });
}

qfuse_status qfuse_engine_wait_for_specializations(const qfuse_engine* engine) {
  return guarded([&] { PRESENT(engine)->wait_for_specializations(); });
}

void qfuse_engine_destroy(qfuse_engine* engine) { delete engine; }

qfuse_status qfuse_engine_device(const qfuse_engine* engine, int32_t* device) {
  return guarded([&] {
    const qfuse::Device own = PRESENT(engine)->device();
    *PRESENT(device) = own == qfuse::Device::cpu() ? int{QFUSE_CPU} : own.index;
  });
}

qfuse_status qfuse_engine_batch_is_dynamic(const qfuse_engine* engine, int32_t* is_dynamic) {
  return guarded([&] { *PRESENT(is_dynamic) = PRESENT(engine)->batch_is_dynamic(); });
}

qfuse_status qfuse_engine_explain(const qfuse_engine* engine, int32_t as_json, char** text) {
  return guarded([&] {
    char*& place = *PRESENT(text);
    const qfuse::Engine& own = *PRESENT(engine);
    char* copy = strdup((as_json != 0 ? own.explain_json() : own.explain()).c_str());
    if (copy == nullptr) throw std::bad_alloc();
    place = copy;
  });
}

void qfuse_free(char* text) { std::free(text); }

qfuse_status qfuse_context_create(const qfuse_engine* engine, qfuse_context** context) {
  return guarded([&] {
    qfuse_context*& place = *PRESENT(context);
    place = new qfuse_context{PRESENT(engine)->create_context()};
  });
}

void qfuse_context_destroy(qfuse_context* context) { delete context; }

qfuse_status qfuse_context_tensor_counts(const qfuse_context* context, size_t* inputs,
                                         size_t* outputs) {
  return guarded([&] {
    std::tie(*PRESENT(inputs), *PRESENT(outputs)) =
        std::pair(PRESENT(context)->inputs.size(), PRESENT(context)->outputs.size());
  });
}

qfuse_status qfuse_context_input(const qfuse_context* context, size_t index, qfuse_tensor* input) {
  return guarded([&] {
    const std::string& name = at(PRESENT(context)->inputs, index).name;
    *PRESENT(input) = describe(context->context.inputs()[index], name);
  });
}

qfuse_status qfuse_context_output(const qfuse_context* context, size_t index,
                                  qfuse_tensor* output) {
  return guarded([&] {
    const std::string& name = at(PRESENT(context)->outputs, index).name;
    *PRESENT(output) = describe(context->context.outputs()[index], name);
  });
}

qfuse_status qfuse_context_set_shapes(qfuse_context* context, const qfuse_tensor* inputs,
                                      size_t count) {
  return guarded([&] {
    qfuse::NamedShapes shapes;
    for (std::size_t i = 0; i < count; ++i) {
      const qfuse_tensor& input = PRESENT(inputs)[i];
      shapes[PRESENT(input.name)] = shape_of(input.extents, input.rank);
    }
    PRESENT(context)->context.set_shapes(shapes);
  });
}

qfuse_status qfuse_context_set_batch(qfuse_context* context, int64_t batch) {
  return guarded([&] { PRESENT(context)->context.set_batch(batch); });
}

qfuse_status qfuse_context_bind_input(qfuse_context* context, const char* name, const void* data) {
  return guarded([&] { PRESENT(context)->context.bind_input(PRESENT(name), data); });
}

qfuse_status qfuse_context_bind_output(qfuse_context* context, const char* name, void* data) {
  return guarded([&] { PRESENT(context)->context.bind_output(PRESENT(name), data); });
}

qfuse_status qfuse_context_enqueue(qfuse_context* context, void* stream) {
  return guarded([&] {
    PRESENT(context)->host_shapes.clear();
    context->context.enqueue(stream);
  });
}

qfuse_status qfuse_context_synchronize(qfuse_context* context) {
  return guarded([&] { PRESENT(context)->context.synchronize(); });
}

qfuse_status qfuse_context_run(qfuse_context* context, const void* const* inputs,
                               void* const* outputs) {
  return guarded([&] {
    qfuse::NamedTensors tensors;
    for (std::size_t i = 0; const qfuse::TensorInfo& info : PRESENT(context)->context.inputs()) {
      qfuse::Tensor& copy = tensors[info.name] = qfuse::Tensor(info.type, info.shape);
      const void* input = PRESENT(inputs)[i++];
      std::memcpy(copy.bytes().data(), PRESENT(input), bytes_of(info));
    }
    const qfuse::NamedTensors results = context->context.run(tensors);
    for (std::size_t i = 0; const qfuse::TensorInfo& info : context->outputs) {
      const qfuse::Tensor& result = results.at(info.name);
      void* output = PRESENT(outputs)[i++];
      if (result.size() > 0)
        std::memcpy(PRESENT(output), result.bytes().data(), result.bytes().size());
      context->host_shapes[info.name] = result.shape();
    }
  });
}

qfuse_status qfuse_context_result(qfuse_context* context, size_t index, qfuse_tensor* output) {
  return guarded([&] {
    const std::string& name = at(PRESENT(context)->outputs, index).name;
    qfuse::TensorInfo info = context->context.outputs()[index];
    info.shape = context->host_shapes.contains(name) ? context->host_shapes.at(name)
                                                     : context->context.output_shape(name);
    *PRESENT(output) = describe(info, name);
  });
}

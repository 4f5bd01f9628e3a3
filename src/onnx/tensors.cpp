#include "onnx/tensors.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <memory>

#include "core/elements.h"
#include "onnx/unsupported.h"

namespace qfuse::onnx {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian elements");

struct OnnxType {
  std::string_view name;
  std::optional<DType> type;
};

// Indexed by ONNX's code. The schema that we compile may be older than the newest of them.
constexpr std::array<OnnxType, 29> kTypes{{{"undefined"},
                                           {"float32", DType::f32},
                                           {"uint8", DType::u8},
                                           {"int8", DType::i8},
                                           {"uint16"},
                                           {"int16"},
                                           {"int32", DType::i32},
                                           {"int64", DType::i64},
                                           {"string"},
                                           {"bool", DType::boolean},
                                           {"float16", DType::f16},
                                           {"float64", DType::f64},
                                           {"uint32"},
                                           {"uint64"},
                                           {"complex64"},
                                           {"complex128"},
                                           {"bfloat16", DType::bf16},
                                           {"float8e4m3fn", DType::f8e4m3},
                                           {"float8e4m3fnuz"},
                                           {"float8e5m2", DType::f8e5m2},
                                           {"float8e5m2fnuz"},
                                           {"uint4"},
                                           {"int4"},
                                           {"float4e2m1"},
                                           {"float8e8m0"},
                                           {"uint2"},
                                           {"int2"},
                                           {"float6e2m3"},
                                           {"float6e3m2"}}};

/// A narrow type keeps its bits in the low bytes of each of the field's values.
template <class Field>
Tensor from_field(DType type, const Shape& shape, const Field& field) {
  const auto count = static_cast<std::int64_t>(field.size());
  if (count != element_count(shape))
    fail("it holds {} values, but its shape {} needs {}", count, to_string(shape),
         element_count(shape));
  Tensor tensor(type, shape);
  const std::int64_t size = size_of(type);
  std::byte* out = tensor.bytes().data();
  for (const auto& value : field)
    out = std::copy_n(reinterpret_cast<const std::byte*>(&value), size, out);
  return tensor;
}

void check_length(std::int64_t length, DType type, const Shape& shape) {
  const std::int64_t expected = element_count(shape) * size_of(type);
  if (length != expected)
    fail("it holds {} bytes, but {} of shape {} needs {}", length, to_string(type),
         to_string(shape), expected);
}

std::int64_t byte_count(const proto::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  std::int64_t count = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  if (count < 0 || end != text.data() + text.size())
    fail("the {} of its external data is '{}'; expected a number of bytes", entry.key(), text);
  return count;
}

Tensor read_external(const proto::TensorProto& tensor, DType type, const Shape& shape,
                     const ExternalData& external) {
  ExternalTensor place{type, shape};
  for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location") place.location = entry.value();
    if (entry.key() == "offset") place.offset = byte_count(entry);
    if (entry.key() == "length") check_length(byte_count(entry), type, shape);
  }
  return external(place);
}

}  // namespace

DType read_type(std::int64_t code) {
  if (code < 0 || code >= std::ssize(kTypes)) unsupported("element type {} is unknown", code);
  const auto& [name, type] = kTypes[code];
  if (!type) unsupported("the element type {} is not supported", name);
  return *type;
}

std::int32_t type_code(DType type) {
  return static_cast<std::int32_t>(std::ranges::find(kTypes, type, &OnnxType::type) -
                                   kTypes.begin());
}

Tensor take_tensor(proto::TensorProto& tensor, const ExternalData& external) {
  const DType type = read_type(tensor.data_type());
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  if (tensor.data_location() == proto::TensorProto::EXTERNAL)
    return read_external(tensor, type, shape, external);
  if (!tensor.raw_data().empty()) {
    check_length(std::ssize(tensor.raw_data()), type, shape);
    const auto owner = std::make_shared<std::string>(std::move(*tensor.mutable_raw_data()));
    return {type, shape, {owner, reinterpret_cast<std::byte*>(owner->data())}};
  }
  switch (type) {
    case DType::f32: return from_field(type, shape, tensor.float_data());
    case DType::f64: return from_field(type, shape, tensor.double_data());
    case DType::i64: return from_field(type, shape, tensor.int64_data());
    default: return from_field(type, shape, tensor.int32_data());
  }
}

const NarrowCodes* find_narrow_codes(std::int64_t code) {
  static constexpr std::array<NarrowCodes, 4> kAll{{{"uint16", DType::f32, 16, 0, 65535},
                                                    {"int16", DType::f32, 16, -32768, 32767},
                                                    {"uint4", DType::u8, 4, 0, 15},
                                                    {"int4", DType::i8, 4, -8, 7}}};
  if (code < 0 || code >= std::ssize(kTypes)) return nullptr;
  const auto* found = std::ranges::find(kAll, kTypes[code].name, &NarrowCodes::name);
  return found == kAll.end() ? nullptr : found;
}

Tensor take_narrow_codes(proto::TensorProto& tensor, const ExternalData& external) {
  const NarrowCodes& codes = *find_narrow_codes(tensor.data_type());
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  const std::int64_t count = element_count(shape);
  // It is read as a type of the same width, which for 4 bits holds two.
  const bool is_packed = codes.bits == 4;
  tensor.set_data_type(type_code(is_packed ? DType::u8 : DType::f16));
  tensor.clear_dims();
  tensor.add_dims(is_packed ? (count + 1) / 2 : count);
  const Tensor stored = take_tensor(tensor, external);

  std::vector<float> numbers(count);
  for (std::int64_t i = 0; i < count; ++i) {
    const int bits = is_packed ? stored.values<std::uint8_t>()[i / 2] >> (i % 2 * 4) & 15
                               : stored.values<std::uint16_t>()[i];
    numbers[i] = static_cast<float>(
        static_cast<float>(bits) > codes.highest ? bits - (1 << codes.bits) : bits);
  }
  return from_floats(codes.held_as, shape, numbers);
}

Tensor take_constant(proto::NodeProto& node, const ExternalData& external) {
  if (node.attribute_size() != 1)
    fail("it has {} attributes; expected one value", node.attribute_size());
  proto::AttributeProto& value = *node.mutable_attribute(0);
  const std::string& kind = value.name();
  if (kind == "value" && find_narrow_codes(value.t().data_type()))
    return take_narrow_codes(*value.mutable_t(), external);
  if (kind == "value") return take_tensor(*value.mutable_t(), external);
  if (kind == "value_float") return from_field(DType::f32, {}, std::array{value.f()});
  if (kind == "value_floats") return from_field(DType::f32, {value.floats_size()}, value.floats());
  if (kind == "value_int") return from_field(DType::i64, {}, std::array{value.i()});
  if (kind == "value_ints") return from_field(DType::i64, {value.ints_size()}, value.ints());
  unsupported("a Constant given as '{}' is not supported", kind);
}

Tensor scalar(float value, DType type) { return from_floats(type, {}, std::array{value}); }

Tensor integer_list(std::span<const std::int64_t> values) {
  return from_field(DType::i64, {std::ssize(values)}, values);
}

graph::DeclaredShape read_declared_shape(const proto::ValueInfoProto& port) {
  if (!port.type().tensor_type().has_shape()) return std::nullopt;
  std::vector<graph::Dimension> dimensions;
  for (const auto& dimension : port.type().tensor_type().shape().dim()) {
    dimensions.push_back({.symbol = dimension.dim_param()});
    // Some exporters write -1 or 0 for an unknown extent.
    if (dimension.dim_value() > 0) dimensions.back().extent = dimension.dim_value();
  }
  return dimensions;
}

void write_port(const graph::Graph& graph, const graph::Port& port, proto::ValueInfoProto& out) {
  out.set_name(graph.name(port.value));
  proto::TypeProto* whole = out.mutable_type();
  if (graph.value(port.value).is_sequence)
    whole = whole->mutable_sequence_type()->mutable_elem_type();
  proto::TypeProto::Tensor& type = *whole->mutable_tensor_type();
  type.set_elem_type(type_code(graph.type(port.value)));
  if (!port.declared) return;
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (const auto& [extent, symbol] : *port.declared) {
    proto::TensorShapeProto::Dimension& dimension = *shape.add_dim();
    if (!symbol.empty()) dimension.set_dim_param(symbol);
    if (extent) dimension.set_dim_value(*extent);
  }
}

}  // namespace qfuse::onnx

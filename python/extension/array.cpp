#include "array.h"

#include <nanobind/stl/string.h>

#include <algorithm>
#include <array>

#include "qfuse/context.h"

namespace qfuse::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array<std::pair<DType, Code>, 11> kCodes{{{DType::f32, Code::Float},
                                                         {DType::f16, Code::Float},
                                                         {DType::f64, Code::Float},
                                                         {DType::bf16, Code::Bfloat},
                                                         {DType::f8e4m3, Code::Float8_E4M3FN},
                                                         {DType::f8e5m2, Code::Float8_E5M2},
                                                         {DType::i8, Code::Int},
                                                         {DType::i32, Code::Int},
                                                         {DType::i64, Code::Int},
                                                         {DType::u8, Code::UInt},
                                                         {DType::boolean, Code::Bool}}};

nb::object library_of(nb::handle array) {
  // Never freed: the interpreter is gone before statics are destroyed.
  static const nb::handle find =
      nb::object(nb::module_::import_("qfuse._arrays").attr("library_of")).release();
  return find(array.type());
}

}  // namespace

template <class View>
bool Array::try_view() {
  View view;
  if (!nb::try_cast(library_.attr("export")(object_), view, /*convert=*/false)) return false;
  view_ = nb::ndarray<nb::ro>(view);
  return true;
}

Array Array::to_read(nb::handle array) {
  Array given(library_of(array), array);
  if (given.try_view<nb::ndarray<nb::ro>>() && given.is_dense() &&
      (given.is_aligned() || given.device() == Device::cpu()))
    return given;
  Array copy(given.library_, given.library_.attr("dense_copy")(array));
  if (!copy.try_view<nb::ndarray<nb::ro>>())
    throw InputError("an array has type " + copy.type_name() + "; expected numbers");
  return copy;
}

Array Array::to_write(nb::handle array) {
  Array given(library_of(array), array);
  if (!given.try_view<nb::ndarray<>>())
    throw InputError("an output array is read-only, or its elements are not native numbers");
  return given;
}

Array Array::empty(DType type, const Shape& shape) const {
  Array made(library_,
             library_.attr("empty")(object_, to_tuple(shape), to_python(to_string(type))));
  if (!made.try_view<nb::ndarray<nb::ro>>())
    throw Error("a new array cannot be used through DLPack");
  return made;
}

std::optional<DType> Array::type() const {
  const auto [code, bits, lanes] = view_.dtype();
  for (const auto& [type, known] : kCodes)
    if (static_cast<Code>(code) == known && bits == 8 * size_of(type) && lanes == 1) return type;
  return std::nullopt;
}

std::string Array::type_name() const { return nb::str(nb::object(object_.attr("dtype"))).c_str(); }

std::span<std::byte> Array::bytes() const {
  return {static_cast<std::byte*>(const_cast<void*>(view_.data())), view_.nbytes()};
}

Device Array::device() const {
  switch (view_.device_type()) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return Device::cpu();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value: return Device::cuda(view_.device_id());
    default: throw InputError("an array is neither on the CPU nor on a CUDA device");
  }
}

bool Array::is_dense() const {
  std::int64_t stride = 1;
  for (std::size_t axis = view_.ndim(); axis-- > 0; stride *= shape()[axis])
    if (shape()[axis] > 1 && view_.stride(axis) != stride) return false;
  return true;
}

bool Array::is_aligned() const {
  return reinterpret_cast<std::uintptr_t>(view_.data()) % kBindingAlignment == 0;
}

DType Array::stand_in_for(DType type) const {
  const bool lacks_it = needs_stand_in(type) && !nb::cast<bool>(library_.attr("has_small_floats"));
  return lacks_it ? DType::f32 : type;
}

void* Array::current_stream() const {
  if (device() == Device::cpu()) return nullptr;
  return reinterpret_cast<void*>(
      nb::cast<std::uintptr_t>(library_.attr("current_stream")(device().index)));
}

void Array::order_streams(void* earlier, void* later) const {
  nb::module_::import_("qfuse._arrays")
      .attr("order_streams")(device().index, reinterpret_cast<std::uintptr_t>(earlier),
                             reinterpret_cast<std::uintptr_t>(later));
}

Tensor Array::borrowed() const {
  return {type().value(), shape_copy(),
          std::shared_ptr<std::byte>(std::shared_ptr<void>(), bytes().data())};
}

NamedTensors to_tensors(const nb::dict& arrays) {
  NamedTensors tensors;
  for (const auto [key, value] : arrays) {
    const auto name = nb::cast<std::string>(key);
    const Array array = Array::to_read(value);
    if (!array.type())
      throw InputError("input '" + name + "' has type " + array.type_name() +
                       ", which no model takes");
    Tensor copy(*array.type(), array.shape_copy());
    std::ranges::copy(array.bytes(), copy.bytes().begin());
    tensors.emplace(name, std::move(copy));
  }
  return tensors;
}

std::string name_of(Device device) {
  return device == Device::cpu() ? "cpu" : "cuda:" + std::to_string(device.index);
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list extents;
  for (const std::int64_t extent : shape) extents.append(extent);
  return nb::tuple(extents);
}

}  // namespace qfuse::python

#include "core/elements.h"

#include <Eigen/Core>
#include <cmath>
#include <limits>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/float8.h"

namespace qfuse {
namespace {

template <DType kType>
struct Float8 {
  Float8() = default;
  explicit Float8(double value) : code(float_to_float8(kType, static_cast<float>(value))) {}
  explicit operator float() const { return float8_values(kType)[code]; }
  explicit operator double() const { return float8_values(kType)[code]; }

  std::uint8_t code = 0;
};

/// Calls `use` with a value of the C++ type that stores `type`.
template <class Use>
auto with_storage_type(DType type, Use use) {
  switch (type) {
    case DType::f32: return use(float{});
    case DType::f16: return use(Eigen::half{});
    case DType::bf16: return use(Eigen::bfloat16{});
    case DType::f64: return use(double{});
    case DType::i8: return use(std::int8_t{});
    case DType::u8:
    case DType::boolean: return use(std::uint8_t{});
    case DType::i32: return use(std::int32_t{});
    case DType::i64: return use(std::int64_t{});
    case DType::f8e4m3: return use(Float8<DType::f8e4m3>{});
    case DType::f8e5m2: return use(Float8<DType::f8e5m2>{});
  }
  bug("unknown element type");
}

/// A cast, but defined for every number.
template <class T, class Real>
T stored_as(Real value) {
  if constexpr (std::is_integral_v<T>) {
    using Range = std::numeric_limits<T>;
    if (std::isnan(value)) return 0;
    if (value <= static_cast<Real>(Range::min())) return Range::min();
    if (value >= static_cast<Real>(Range::max())) return Range::max();
  }
  return static_cast<T>(value);
}

}  // namespace

float half_to_float(std::uint16_t bits) {
  return static_cast<float>(Eigen::numext::bit_cast<Eigen::half>(bits));
}

std::uint16_t float_to_half(float value) {
  return Eigen::numext::bit_cast<std::uint16_t>(Eigen::half(value));
}

double read_element(const std::byte* data, DType type, std::int64_t index) {
  return with_storage_type(type, [&]<class T>(T) {
    return static_cast<double>(reinterpret_cast<const T*>(data)[index]);
  });
}

void write_element(std::byte* data, DType type, std::int64_t index, double value) {
  with_storage_type(type,
                    [&]<class T>(T) { reinterpret_cast<T*>(data)[index] = stored_as<T>(value); });
}

std::vector<float> to_floats(const Tensor& tensor) {
  return with_storage_type(tensor.type(), [&]<class T>(T) {
    const std::span<const T> values = tensor.values<T>();
    return std::vector<float>(values.begin(), values.end());
  });
}

std::vector<double> read_elements(const Tensor& tensor) {
  return with_storage_type(tensor.type(), [&]<class T>(T) {
    const std::span<const T> values = tensor.values<T>();
    return std::vector<double>(values.begin(), values.end());
  });
}

Tensor from_floats(DType type, Shape shape, std::span<const float> values) {
  Tensor tensor(type, std::move(shape));
  ensure(tensor.size() == std::ssize(values), "from_floats needs one value per element");
  with_storage_type(type, [&]<class T>(T) {
    T* out = tensor.values<T>().data();
    for (const float value : values) *out++ = stored_as<T>(value);
  });
  return tensor;
}

}  // namespace qfuse

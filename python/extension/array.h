#pragma once

#include <nanobind/ndarray.h>

#include <optional>
#include <string>

#include "python.h"
#include "qfuse/model.h"
#include "qfuse/options.h"

namespace qfuse::python {

/// An array of NumPy, PyTorch or CuPy, seen through DLPack. qfuse/_arrays.py knows the libraries.
/// Making and destroying one needs the GIL.
class Array {
 public:
  /// Row-major, and on a GPU aligned for binding. Any other array is copied, on its own device.
  static Array to_read(nb::handle array);
  /// Never a copy.
  static Array to_write(nb::handle array);

  /// A new array of the same library on the same device.
  Array empty(DType type, const Shape& shape) const;

  nb::handle object() const { return object_; }
  /// Absent for one that qfuse has no name for.
  std::optional<DType> type() const;
  std::string type_name() const;
  std::span<const std::int64_t> shape() const { return {view_.shape_ptr(), view_.ndim()}; }
  Shape shape_copy() const { return {shape().begin(), shape().end()}; }
  std::span<std::byte> bytes() const;
  Device device() const;
  bool is_dense() const;
  bool is_aligned() const;

  /// The type that stands for `type` in this array's library: NumPy has no BF16 or FP8.
  DType stand_in_for(DType type) const;
  void* current_stream() const;
  bool has_library_of(const Array& other) const {
    return library_.type().is(other.library_.type());
  }
  /// On this array's GPU, makes `later` wait for what `earlier` holds now.
  void order_streams(void* earlier, void* later) const;

  /// The elements of a dense array on the host, for as long as this lives.
  Tensor borrowed() const;

 private:
  Array(nb::handle library, nb::handle object)
      : library_(nb::borrow(library)), object_(nb::borrow(object)) {}

  template <class View>
  bool try_view();

  nb::object library_;
  nb::object object_;
  nb::ndarray<nb::ro> view_;
};

/// Copies of the NumPy arrays in a dictionary.
NamedTensors to_tensors(const nb::dict& arrays);

/// "cpu" or "cuda:0".
std::string name_of(Device device);

nb::tuple to_tuple(const Shape& shape);

}  // namespace qfuse::python

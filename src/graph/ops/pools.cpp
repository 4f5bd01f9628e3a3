#include "graph/ops/pools.h"

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

Shape pooled(const Operands& in, const Window& window) {
  for (const WindowAxis& axis : window) {
    if (has_empty_window(axis))
      fail("a window over {} holds only padding; expected pads smaller than the kernel",
           shown(in[0]));
  }
  return windowed(in[0].shape[0], in[0].shape[1], window);
}

Tensor pool_globally(const Call& call, Reduction reduction) {
  return pool(call.floats(0), global_window(call.in[0].shape), reduction, call.shape);
}

}  // namespace

DType MaxPool::infer_type(const Operands& in) { return expect(in[0], kFloatsAndCodes); }

Shape MaxPool::infer_shape(const Operands& in) const {
  return pooled(in, resolve_window(window, in[0].shape));
}

Tensor MaxPool::evaluate(const Call& call) const {
  return pool(call.floats(0), resolve_window(window, call.in[0].shape), Reduction::max, call.shape);
}

DType MaxPoolIndices::infer_type(const Operands& in) {
  expect(in[0], {DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8});
  return DType::i64;
}

Shape MaxPoolIndices::infer_shape(const Operands& in) const {
  return MaxPool{window}.infer_shape(in);
}

Tensor MaxPoolIndices::evaluate(const Call& call) const {
  return locate_maxima(call.floats(0), resolve_window(window, call.in[0].shape), column_major,
                       call.shape);
}

bool MaxPoolIndices::mixes_samples(const Operands& /*in*/) {
  return true;  // They count from the first sample.
}

DType AveragePool::infer_type(const Operands& in) { return common_float_type(in); }

Shape AveragePool::infer_shape(const Operands& in) const {
  return pooled(in, resolve_window(window, in[0].shape));
}

Tensor AveragePool::evaluate(const Call& call) const {
  return pool(call.floats(0), resolve_window(window, call.in[0].shape),
              count_padding ? Reduction::mean_with_padding : Reduction::mean, call.shape);
}

DType GlobalAveragePool::infer_type(const Operands& in) { return common_float_type(in); }

Shape GlobalAveragePool::infer_shape(const Operands& in) {
  return pooled(in, global_window(in[0].shape));
}

Tensor GlobalAveragePool::evaluate(const Call& call) {
  return pool_globally(call, Reduction::mean);
}

DType GlobalMaxPool::infer_type(const Operands& in) { return common_float_type(in); }

Shape GlobalMaxPool::infer_shape(const Operands& in) {
  return pooled(in, global_window(in[0].shape));
}

Tensor GlobalMaxPool::evaluate(const Call& call) { return pool_globally(call, Reduction::max); }

DType ReduceMean::infer_type(const Operands& in) {
  with_indices(in);
  if (in[1].constant) {
    const std::vector<std::int64_t> axes = integers_of(*in[1].constant);
    if (!are_spatial_axes(axes, axes.size() + 2, Channels::first) &&
        !are_spatial_axes(axes, axes.size() + 2, Channels::last))
      fail("it reduces the axes {}; expected all the spatial axes and no others", list_text(axes));
  }
  return expect(in[0], kFloats);
}

Shape ReduceMean::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const std::vector<std::int64_t> axes = known_integers(in[1]);
  if (are_spatial_axes(axes, x.size(), Channels::last)) {
    Shape result(keep_dims ? x.size() : 2, 1);
    result.front() = x.front();
    result.back() = x.back();
    return result;
  }
  if (!are_spatial_axes(axes, x.size(), Channels::first))
    fail("it reduces the axes {} of {}; only a mean over all the spatial axes is supported",
         list_text(axes), shown(in[0]));
  return keep_dims ? pooled(in, global_window(x)) : Shape{x[0], x[1]};
}

Tensor ReduceMean::evaluate(const Call& call) { return Reduce{Reduce::Kind::mean}.evaluate(call); }

}  // namespace qfuse::graph

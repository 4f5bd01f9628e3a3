#include <algorithm>
#include <cstring>
#include <functional>
#include <numeric>

#include "core/interrupt.h"
#include "graph/permutation.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

std::int64_t count_before(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(axis)});
}

template <std::size_t kBytes>
void copy_line(const std::byte* in, std::int64_t pitch, std::int64_t length, std::byte* out) {
  for (std::int64_t i = 0; i < length; ++i)
    std::memcpy(out + i * kBytes, in + i * pitch * kBytes, kBytes);
}

/// A step along an axis of the result moves by its pitch, in elements, through x.
Tensor strided(const Tensor& x, const std::vector<std::int64_t>& pitches, const Shape& shape) {
  if (shape.empty()) return x;
  const std::int64_t bytes = size_of(x.type());
  const auto copy = bytes == 1   ? copy_line<1>
                    : bytes == 2 ? copy_line<2>
                    : bytes == 4 ? copy_line<4>
                                 : copy_line<8>;
  Tensor result(x.type(), shape);
  const std::byte* in = x.bytes().data();
  std::byte* out = result.bytes().data();
  const std::int64_t length = shape.back();
  Shape at(shape.size() - 1);  // Of the line.
  for (std::int64_t line = 0; line * length < result.size(); ++line) {
    if (line % 64 == 0) poll_interrupt();
    const std::int64_t offset =
        std::inner_product(at.begin(), at.end(), pitches.begin(), std::int64_t{0});
    copy(in + offset * bytes, pitches.back(), length, out + line * length * bytes);
    for (std::size_t axis = at.size(); axis-- > 0 && ++at[axis] == shape[axis];) at[axis] = 0;
  }
  return result;
}

/// For an index that may lie outside a line of `length` elements.
std::optional<std::int64_t> padded_index(Pad::Mode mode, std::int64_t index, std::int64_t length) {
  if (index >= 0 && index < length) return index;
  if (mode == Pad::Mode::constant) return std::nullopt;
  if (mode == Pad::Mode::edge) return std::clamp<std::int64_t>(index, 0, length - 1);
  // A reflection is the line, then its inner elements backwards, over and over.
  const std::int64_t period =
      mode == Pad::Mode::wrap ? length : std::max<std::int64_t>(2 * length - 2, 1);
  const std::int64_t phase = index < 0 ? period - 1 - (-index - 1) % period : index % period;
  return phase < length ? phase : period - phase;
}

}  // namespace

Tensor pick(const Tensor& x, std::size_t axis, std::int64_t length,
            const std::function<std::optional<std::int64_t>(std::int64_t)>& source,
            const Tensor& filler) {
  Shape shape = x.shape();
  const std::int64_t extent = shape[axis];
  shape[axis] = length;
  const std::int64_t run = count_after(shape, axis) * size_of(x.type());
  Tensor result(x.type(), shape);
  std::byte* out = result.bytes().data();
  for (std::int64_t row = 0, rows = count_before(shape, axis); row < rows; ++row) {
    for (std::int64_t i = 0; i < length; ++i) {
      if (const std::optional<std::int64_t> index = source(i))
        out = std::copy_n(x.bytes().data() + (row * extent + *index) * run, run, out);
      else
        for (const std::byte* end = out + run; out < end;)
          out = std::ranges::copy(filler.bytes(), out).out;
    }
  }
  return result;
}

std::int64_t count_after(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()});
}

Tensor broadcast(const Tensor& x, const Shape& shape) {
  if (x.shape() == shape) return x;
  std::vector<std::int64_t> pitches(shape.size() - x.shape().size());
  for (std::size_t axis = 0; axis < x.shape().size(); ++axis)
    pitches.push_back(x.shape()[axis] > 1 ? count_after(x.shape(), axis) : 0);
  return strided(x, pitches, shape);
}

Tensor transpose(const Tensor& x, const std::vector<std::size_t>& permutation) {
  std::vector<std::int64_t> pitches;
  pitches.reserve(permutation.size());
  for (const std::size_t axis : permutation) pitches.push_back(count_after(x.shape(), axis));
  return strided(x, pitches, permuted(x.shape(), permutation));
}

Tensor gather(const Tensor& data, const std::vector<std::int64_t>& indices, std::size_t axis) {
  const std::int64_t extent = data.shape()[axis];
  return pick(data, axis, std::ssize(indices),
              [&](std::int64_t i) { return (indices[i] + extent) % extent; });
}

Tensor slice(Tensor x, const std::vector<SliceAxis>& axes) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const SliceAxis& cut = axes[axis];
    if (cut.output == x.shape()[axis] && cut.step == 1) continue;
    x = pick(x, axis, cut.output, [&](std::int64_t i) { return cut.start + i * cut.step; });
  }
  return x;
}

Tensor pad(Tensor x, Pad::Mode mode, const std::vector<PadAxis>& axes, const Tensor& value) {
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    const PadAxis& pads = axes[axis];
    if (pads.before == 0 && pads.after == 0) continue;
    // Negative pads crop, before the others pad what is left.
    const std::int64_t cut = std::max<std::int64_t>(-pads.before, 0);
    const std::int64_t kept =
        std::max<std::int64_t>(pads.input - cut + std::min<std::int64_t>(pads.after, 0), 0);
    x = pick(x, axis, kept, [&](std::int64_t i) { return cut + i; });
    const std::int64_t before = pads.before + cut;
    x = pick(
        x, axis, pads.output(),
        [&](std::int64_t i) { return padded_index(mode, i - before, kept); }, value);
  }
  return x;
}

Tensor tile(Tensor x, const Shape& shape) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    x = pick(x, axis, shape[axis], [&](std::int64_t i) { return i % x.shape()[axis]; });
  return x;
}

Tensor select(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise) {
  const std::int64_t bytes = size_of(chosen.type());
  Tensor result(chosen.type(), chosen.shape());
  for (std::int64_t i = 0; i < result.size(); ++i) {
    const Tensor& side = condition.values<std::uint8_t>()[i] != 0 ? chosen : otherwise;
    std::copy_n(&side.bytes()[i * bytes], bytes, &result.bytes()[i * bytes]);
  }
  return result;
}

Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis, const Shape& shape) {
  const std::int64_t rows = count_before(shape, axis);
  Tensor result(parts.front().type(), shape);
  std::byte* out = result.bytes().data();
  if (rows == 0) return result;
  const std::int64_t row_bytes = std::ssize(result.bytes()) / rows;
  for (const Tensor& part : parts) {
    const std::span<const std::byte> bytes = part.bytes();
    const std::int64_t run = std::ssize(bytes) / rows;
    for (std::int64_t row = 0; row < rows; ++row)
      std::copy_n(bytes.data() + row * run, run, out + row * row_bytes);
    out += run;
  }
  return result;
}

}  // namespace qfuse::graph::reference

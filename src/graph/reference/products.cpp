#include <Eigen/Core>
#include <algorithm>

#include "core/interrupt.h"
#include "core/math.h"
#include "core/threads.h"
#include "graph/reference/reference.h"
#include "graph/reference/taps.h"

namespace qfuse::graph::reference {
namespace {

using Matrix = Eigen::MatrixXd;

// Bounds the unfolded input that each thread holds.
constexpr std::int64_t kPixelsPerBlock = 256;

/// Row-major elements as a matrix, or as its transpose.
Matrix to_matrix(const float* elements, std::int64_t rows, std::int64_t columns, bool transpose) {
  Matrix matrix(transpose ? columns : rows, transpose ? rows : columns);
  for (std::int64_t row = 0; row < rows; ++row)
    for (std::int64_t column = 0; column < columns; ++column)
      (transpose ? matrix(column, row) : matrix(row, column)) = *elements++;
  return matrix;
}

void for_each_task(std::int64_t count, const auto& work) {
  TeamInterrupt interrupt;
#pragma omp parallel for schedule(dynamic) if (count > 1 && has_thread_team())
  for (std::int64_t task = 0; task < count; ++task)
    if (!interrupt.poll()) work(task);
  interrupt.rethrow();
}

/// Into f32 or f64.
void store(Tensor& result, std::int64_t index, double value) {
  if (result.type() == DType::f64)
    result.values<double>()[index] = value;
  else
    result.values<float>()[index] = static_cast<float>(value);
}

Matrix product(const Matrix& a, const Matrix& b) {
  Matrix result(a.rows(), b.cols());
  result.noalias() = a * b;
  return result;
}

/// One row for each pixel, one column for each channel and tap.
Matrix unfold(const float* input, std::int64_t channels, std::int64_t channel_size,
              const Taps& taps, std::int64_t pixels) {
  Matrix patches(pixels, channels * taps.per_window());
  double* out = patches.data();
  for (std::int64_t channel = 0; channel < channels; ++channel, input += channel_size) {
    for (std::int64_t tap = 0; tap < taps.per_window(); ++tap) {
      for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
        const std::int64_t offset = taps.offset(pixel, tap);
        *out++ = offset < 0 ? 0 : input[offset];
      }
    }
  }
  return patches;
}

}  // namespace

Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor& bias, const Window& window,
                const Shape& shape) {
  const std::int64_t channels = weights.shape()[1];
  const std::int64_t groups = x.shape()[1] / channels;
  const std::int64_t filters = shape[1] / groups;
  const std::int64_t depth = weights.size() / shape[1];
  const std::int64_t input_pixels = volume(window, &WindowAxis::input);
  const std::int64_t output_pixels = volume(window, &WindowAxis::output);
  const std::int64_t blocks = ceil_div(output_pixels, kPixelsPerBlock);

  std::vector<Matrix> kernels;
  for (std::int64_t group = 0; group < groups; ++group)
    kernels.push_back(
        to_matrix(&weights.values<float>()[group * filters * depth], filters, depth, true));

  Tensor result(bias.type(), shape);
  const float* input = x.values<float>().data();
  const std::vector<double> biases = doubles_of(bias);
  for_each_task(shape[0] * blocks, [&](std::int64_t task) {
    const std::int64_t first = task % blocks * kPixelsPerBlock;
    const std::int64_t pixels = std::min(kPixelsPerBlock, output_pixels - first);
    const Taps taps(window, first, pixels);
    for (std::int64_t group = 0; group < groups; ++group) {
      const std::int64_t slice = task / blocks * groups + group;
      const float* source = input + slice * channels * input_pixels;
      const Matrix sums =
          product(unfold(source, channels, input_pixels, taps, pixels), kernels[group]);
      for (std::int64_t filter = 0; filter < filters; ++filter) {
        const std::int64_t start = (slice * filters + filter) * output_pixels + first;
        for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
          store(result, start + pixel, sums(pixel, filter) + biases[group * filters + filter]);
      }
    }
  });
  return result;
}

Tensor convolve_transposed(const Tensor& x, const Tensor& weights, const Tensor& bias,
                           const Window& window, const Shape& shape) {
  const std::int64_t filters = weights.shape()[1];
  const std::int64_t groups = shape[1] / filters;
  const std::int64_t channels = x.shape()[1] / groups;
  const std::int64_t columns = weights.size() / x.shape()[1];
  const std::int64_t input_pixels = volume(window, &WindowAxis::output);
  const std::int64_t output_pixels = volume(window, &WindowAxis::input);

  Tensor result(DType::f32, shape);
  TeamInterrupt interrupt;
#pragma omp parallel for schedule(dynamic) if (has_thread_team())
  for (std::int64_t slice = 0; slice < shape[0] * groups; ++slice) {
    const std::int64_t group = slice % groups;
    const Matrix input = to_matrix(&x.values<float>()[slice * channels * input_pixels], channels,
                                   input_pixels, true);
    const Matrix kernel =
        to_matrix(&weights.values<float>()[group * channels * columns], channels, columns, false);
    std::vector<double> sums(filters * output_pixels);
    for (std::int64_t first = 0; first < input_pixels && !interrupt.poll();
         first += kPixelsPerBlock) {
      const std::int64_t pixels = std::min(kPixelsPerBlock, input_pixels - first);
      const Taps taps(window, first, pixels);
      const Matrix terms = product(input.middleRows(first, pixels), kernel);
      for (std::int64_t column = 0; column < columns; ++column)
        for (std::int64_t pixel = 0; pixel < pixels; ++pixel)
          if (const std::int64_t at = taps.offset(pixel, column % taps.per_window()); at >= 0)
            sums[column / taps.per_window() * output_pixels + at] += terms(pixel, column);
    }
    const float* biases = &bias.values<float>()[group * filters];
    float* output = &result.values<float>()[slice * filters * output_pixels];
    for (std::int64_t i = 0; i < std::ssize(sums); ++i)
      output[i] = static_cast<float>(sums[i] + biases[i / output_pixels]);
  }
  interrupt.rethrow();
  return result;
}

Tensor multiply(const Gemm& gemm, const Tensor& a, const Tensor& b, const Tensor& addend) {
  const auto matrix = [](const Tensor& tensor, bool transpose) {
    return to_matrix(tensor.values<float>().data(), tensor.shape()[0], tensor.shape()[1],
                     transpose);
  };
  const Matrix left = matrix(a, gemm.transpose_a);
  const Matrix right = matrix(b, gemm.transpose_b);
  const std::vector<double> added = doubles_of(addend);
  Tensor result(addend.type(), addend.shape());
  for_each_task(ceil_div(left.rows(), kPixelsPerBlock), [&](std::int64_t block) {
    const std::int64_t first = block * kPixelsPerBlock;
    const Matrix sums =
        product(left.middleRows(first, std::min(kPixelsPerBlock, left.rows() - first)), right);
    std::int64_t at = first * sums.cols();
    for (std::int64_t row = 0; row < sums.rows(); ++row)
      for (std::int64_t column = 0; column < sums.cols(); ++column, ++at)
        store(result, at, gemm.alpha * sums(row, column) + gemm.beta * added[at]);
  });
  return result;
}

}  // namespace qfuse::graph::reference

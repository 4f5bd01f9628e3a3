#include "cuda/layer_cases.h"

#include "support/random_layers.h"

namespace qfuse::test {
namespace {

using enum DType;

constexpr WindowCase k3x3{.kernel = {1, 3, 3}, .padding = {0, 1, 1}};
constexpr WindowCase k5x5{.kernel = {1, 5, 5}, .padding = {0, 2, 2}};
constexpr WindowCase k3x3Stride2{.kernel = {1, 3, 3}, .stride = {1, 2, 2}, .padding = {0, 1, 1}};
constexpr WindowCase k7x7Stride2{.kernel = {1, 7, 7}, .stride = {1, 2, 2}, .padding = {0, 3, 3}};
constexpr WindowCase k3x3x3{.kernel = {3, 3, 3}, .padding = {1, 1, 1}};
constexpr Layout kFirst{.channels_first = true};
constexpr Layout kSlice{.channel_offset = 16, .extra_pitch = 16};
constexpr Layout kUnaligned{.channel_offset = 1, .extra_pitch = 2, .pitch_alignment = 1};
constexpr Layout kPadded{.pitch_alignment = 64, .has_padding = true};

EpilogueCase relu_to(DType type) { return {.relu = true, .outputs = {{type}}}; }
EpilogueCase residual_of(DType type) {
  return {.residual = TensorCase{type}, .relu = true, .outputs = {{type}}};
}

auto conv(ConvCase description) {
  description.dynamic_batch = true;
  return [=] { return random_convolution(description); };
}

auto separable(SeparableCase description) {
  description.depthwise.dynamic_batch = true;
  return [=] { return random_separable(description); };
}

auto inverted_residual(InvertedResidualCase description) {
  description.widening.dynamic_batch = true;
  return [=] { return random_inverted_residual(description); };
}

auto parallel(ConvCase shared, const std::vector<ParallelCase::Branch>& branches) {
  shared.dynamic_batch = true;
  return [=] { return random_parallel({shared, branches}); };
}

auto shortcut(ConvCase first, ConvCase product) {
  first.batch = product.batch;
  first.filters = product.filters;
  first.epilogue.outputs = {product.epilogue.residual.value()};
  first.seed = 2;
  product.dynamic_batch = true;
  return [=] { return random_shortcut(first, product); };
}

auto chain(ChainCase description) {
  description.head.dynamic_batch = true;
  return [=] { return random_chain(description); };
}

/// The chain's first convolution reads the depthwise one's result.
auto separable_chain(ConvCase depthwise, ChainCase rest) {
  depthwise.dynamic_batch = rest.head.dynamic_batch = true;
  rest.head.batch = depthwise.batch;
  rest.head.channels = depthwise.filters;
  rest.head.input = depthwise.epilogue.outputs.front();
  return [=] {
    plan::Plan plan = random_chain(rest);
    prepend_convolution(plan, depthwise);
    return plan;
  };
}

auto pool(PoolCase description) {
  description.dynamic_batch = true;
  return [=] { return random_pooling(description); };
}

auto pointwise(PointwiseCase description) {
  description.dynamic_batch = true;
  return [=] { return random_pointwise(description); };
}

auto pyramid(PointwiseCase description, const std::vector<plan::Spatial>& reaches) {
  description.dynamic_batch = true;
  return [=] { return random_pyramid(description, reaches); };
}

auto resampling(ResamplingCase description) {
  description.input.dynamic_batch = true;
  return [=] { return random_resampling(description); };
}

// clang-format off
std::vector<LayerCase> window_cases() {
  return {
    {"narrow", "window", conv({.batch = 5, .channels = 64, .filters = 64, .size = {1, 23, 37}, .window = k3x3, .epilogue = relu_to(i8)}), 4},
    {"wide", "window", conv({.batch = 9, .channels = 384, .filters = 256, .size = {1, 13, 11}, .window = k3x3, .epilogue = residual_of(i8)}), 4},
    {"tiny_image", "window", conv({.channels = 512, .filters = 200, .size = {1, 7, 5}, .window = k3x3, .extreme_weights = true})},
    {"odd_channels_3d", "window", conv({.batch = 2, .channels = 45, .filters = 91, .size = {5, 9, 19}, .window = k3x3x3, .input = {u8, 114},
                                        .epilogue = {.outputs = {{u8, 131, kPadded}}}}), 6},
    {"through_depth", "window", conv({.batch = 2, .channels = 144, .filters = 45, .size = {19, 5, 7}, .window = {.kernel = {3, 1, 1}, .dilation = {2, 1, 1}, .padding = {2, 0, 0}},
                                      .input = {u8, 77, kPadded}, .epilogue = {.residual = TensorCase{}, .outputs = {{i8, 0, kPadded}, {f16, 0, kPadded}}}}), 3},
    {"dilated_uneven", "window", conv({.batch = 3, .channels = 24, .filters = 40, .size = {1, 17, 14},
                                       .window = {.kernel = {1, 2, 5}, .dilation = {1, 3, 2}, .padding = {0, 4, 1}, .pad_after = {{0, 1, 6}}},
                                       .input = {i8, -7, kSlice}, .epilogue = {.outputs = {{i8, 0, kSlice}, {f32, 0, kFirst}}}}), 3},
    {"one_dimension", "window", conv({.batch = 2, .channels = 128, .filters = 32, .size = {1, 1, 701},
                                      .window = {.kernel = {1, 1, 7}, .dilation = {1, 1, 3}, .padding = {0, 0, 9}}}), 5},
    {"halves", "window", conv({.batch = 4, .channels = 72, .filters = 136, .size = {1, 15, 18}, .window = k3x3, .input = {f16}, .epilogue = residual_of(f16)}), 6},
    {"tf32", "window", conv({.batch = 2, .channels = 40, .filters = 50, .size = {1, 12, 21}, .window = k3x3, .input = {f32}, .allow_tf32 = true,
                             .epilogue = relu_to(f32)}), 4},
  };
}

std::vector<LayerCase> implicit_gemm_cases() {
  return {
    {"expand", "implicit_gemm", conv({.batch = 7, .channels = 64, .filters = 256, .size = {1, 19, 23}, .epilogue = residual_of(i8)}), 4},
    {"reduce", "implicit_gemm", conv({.batch = 6, .channels = 2040, .filters = 250, .size = {1, 13, 15},
                                      .epilogue = {.relu = true, .outputs = {{i8}, {u8, 3, kUnaligned}}}}), 4},
    {"strided", "implicit_gemm", conv({.batch = 3, .channels = 128, .filters = 128, .size = {1, 27, 30}, .window = k3x3Stride2, .input = {u8, 255}}), 6},
    {"halves", "dense_sweep", conv({.batch = 2, .channels = 24, .filters = 16, .size = {9, 21, 19}, .window = k3x3x3, .input = {f16}, .epilogue = residual_of(f16)}), 3},
    {"zero_point", "dense_sweep", conv({.batch = 3, .channels = 16, .filters = 45, .size = {5, 9, 33}, .window = k3x3x3, .input = {u8, 114, kSlice}}), 4},
    {"uneven", "dense_sweep", conv({.batch = 2, .channels = 160, .filters = 12, .size = {6, 10, 11},
                                    .window = {.kernel = {2, 2, 3}, .dilation = {1, 2, 1}, .padding = {2, 0, 1}, .pad_after = {{0, 1, 2}}}})},
    {"paired", "window", conv({.batch = 3, .channels = 16, .filters = 40, .size = {1, 21, 150}, .window = k3x3Stride2, .input = {u8, 114}, .epilogue = residual_of(i8)}), 4},
    {"paired_3d", "implicit_gemm", conv({.batch = 2, .channels = 24, .filters = 33, .size = {5, 8, 14},
                                         .window = {.kernel = {3, 2, 4}, .stride = {2, 2, 2}, .padding = {1, 0, 2}, .pad_after = {{1, 1, 3}}}, .input = {f16}, .epilogue = relu_to(f16)}), 3},
    {"projection", "implicit_gemm", conv({.batch = 2, .channels = 512, .filters = 96, .size = {1, 14, 13}, .window = {.stride = {1, 2, 2}}})},
    {"strided_3d", "implicit_gemm", conv({.batch = 2, .channels = 20, .filters = 33, .size = {9, 8, 11},
                                          .window = {.kernel = {3, 2, 3}, .stride = {2, 1, 3}, .dilation = {2, 1, 1}, .padding = {2, 0, 1}, .pad_after = {{1, 1, 2}}},
                                          .input = {i8, 20}, .epilogue = {.residual = TensorCase{f16, 0, kFirst}}}), 3},
    {"columns", "implicit_gemm", conv({.batch = 3, .channels = 230, .filters = 72, .size = {9, 13, 15}, .window = {.kernel = {3, 1, 1}, .stride = {2, 1, 1}, .padding = {1, 0, 0}},
                                       .input = {u8, 60, kPadded}, .epilogue = residual_of(i8)}), 4},
    {"columns_of_halves", "implicit_gemm", conv({.batch = 2, .channels = 230, .filters = 128, .size = {14, 5, 27}, .window = {.kernel = {5, 1, 1}, .stride = {3, 1, 1}, .padding = {2, 0, 0}},
                                                 .input = {f16}, .epilogue = relu_to(f16)}), 4},
    {"classifier", "implicit_gemm", conv({.batch = 3, .channels = 2048, .filters = 1000, .epilogue = {.outputs = {{f32}}}})},
    {"halves", "implicit_gemm", conv({.batch = 2, .channels = 256, .filters = 72, .size = {1, 9, 9}, .window = k3x3Stride2, .input = {f16}, .epilogue = residual_of(f16)})},
    {"tf32", "implicit_gemm", conv({.batch = 3, .channels = 100, .filters = 128, .size = {1, 20, 17}, .input = {f32}, .allow_tf32 = true, .epilogue = residual_of(f32)}), 4},
  };
}

/// What the cases above, which these families also run, leave out.
std::vector<LayerCase> tiled_cases() {
  constexpr Layout kWordAligned{.channel_offset = 4, .extra_pitch = 4, .pitch_alignment = 4};
  return {
    {"three_channels", "mma", conv({.batch = 2, .channels = 3, .filters = 45, .size = {2, 33, 29}, .window = k7x7Stride2, .input = {u8, 114}}), 3, 80},
    {"three_halves", "mma", conv({.batch = 2, .channels = 3, .filters = 24, .size = {3, 9, 14}, .window = k3x3x3, .input = {f16}, .epilogue = relu_to(f16)}), 2, 75},
    {"long_window", "mma", conv({.batch = 3, .channels = 20, .filters = 24, .groups = 2, .size = {1, 1, 150}, .window = {.kernel = {1, 1, 41}, .padding = {0, 0, 20}},
                                 .input = {i8, 9, kWordAligned}}), 2, 86},
    {"temporal", "cuda_cores", conv({.batch = 2, .channels = 144, .filters = 230, .size = {7, 5, 6}, .window = {.kernel = {3, 1, 1}, .padding = {1, 0, 0}},
                                     .extreme_weights = true, .epilogue = residual_of(i8)}), 4, std::nullopt, false},
    {"fp32", "cuda_cores", conv({.batch = 2, .channels = 130, .filters = 21, .size = {1, 6, 7}, .window = k3x3, .input = {f32}, .epilogue = residual_of(f32)})},
  };
}

std::vector<LayerCase> stem_cases() {
  return {
    {"pooled", "stem", conv({.batch = 3, .channels = 3, .filters = 64, .size = {1, 70, 92}, .window = k7x7Stride2, .input = {i8, 0, kFirst},
                             .converts_from = f32, .max_pool = k3x3Stride2}), 3},
    {"odd_zero_points", "stem", conv({.batch = 2, .channels = 3, .filters = 75, .size = {1, 45, 37}, .window = k7x7Stride2, .input = {u8, 114, kFirst},
                                      .epilogue = {.outputs = {{u8, 9}}}, .converts_from = f32, .converts_through = f16,
                                      .max_pool = WindowCase{.kernel = {1, 3, 2}, .stride = {1, 2, 2}, .ceil_mode = true}})},
    {"one_channel_3d", "stem", conv({.batch = 2, .channels = 1, .filters = 24, .size = {4, 19, 33}, .window = k3x3x3, .input = {i8, 0, kFirst},
                                     .epilogue = residual_of(i8), .converts_from = f16}), 3},
    {"narrow_codes", "stem", conv({.batch = 2, .channels = 3, .filters = 16, .size = {1, 31, 40}, .window = k3x3Stride2, .input = {u8, 7, kFirst}, .converts_from = f32})},
    {"narrow_halves", "stem", conv({.batch = 2, .channels = 3, .filters = 12, .size = {1, 30, 44}, .window = k3x3Stride2, .input = {f16, 0, kFirst},
      .epilogue = {.relu = true, .outputs = {{f16}}}, .converts_from = f32})},
    {"from_codes", "stem", conv({.batch = 2, .channels = 4, .filters = 32, .size = {1, 31, 40}, .window = k3x3Stride2, .input = {i8, -5}})},
    {"halves", "stem", conv({.batch = 2, .channels = 3, .filters = 64, .size = {1, 50, 64}, .window = k7x7Stride2, .input = {f16, 0, kFirst},
                             .epilogue = relu_to(f16), .converts_from = f32, .max_pool = k3x3Stride2}), 3},
    {"tf32", "stem", conv({.batch = 2, .channels = 3, .filters = 64, .size = {1, 33, 48}, .window = k7x7Stride2, .input = {f32, 0, kFirst}, .allow_tf32 = true,
                           .epilogue = relu_to(f32), .converts_from = f32, .max_pool = k3x3Stride2})},
  };
}

std::vector<LayerCase> grouped_cases() {
  return {
    {"narrow_groups", "window", conv({.batch = 3, .channels = 128, .filters = 128, .groups = 32, .size = {1, 17, 21}, .window = k3x3, .epilogue = residual_of(i8)}), 4},
    {"pairs", "depthwise", conv({.batch = 2, .channels = 54, .filters = 54, .groups = 27, .size = {1, 15, 10}, .window = k3x3Stride2, .input = {u8, 31}}), 2},
    {"uneven_groups_3d", "window", conv({.batch = 2, .channels = 75, .filters = 90, .groups = 15, .size = {4, 7, 9}, .window = k3x3x3, .input = {u8, 100}})},
    {"wide_groups", "implicit_gemm", conv({.batch = 2, .channels = 420, .filters = 210, .groups = 3, .size = {1, 15, 12}, .window = k3x3Stride2, .input = {f16}, .epilogue = relu_to(f16)}), 8},
  };
}

std::vector<LayerCase> parallel_cases() {
  const EpilogueCase to_slice{.relu = true, .outputs = {{i8, 0, kSlice}}};
  const EpilogueCase to_two{.outputs = {{i8, -3}, {u8, 99}}, .divide = true};
  return {
    {"parallel_equal", "implicit_gemm", parallel({.batch = 5, .channels = 128, .size = {1, 19, 23}}, {{64, to_two}, {64, to_slice}}), 4},
    {"parallel_narrow", "implicit_gemm", parallel({.batch = 3, .channels = 64, .size = {1, 31, 17}, .input = {u8, 7, kSlice}}, {{32, to_slice}, {32, residual_of(i8)}}), 3},
    {"parallel_wide", "implicit_gemm", parallel({.batch = 2, .channels = 512, .size = {1, 7, 9}, .window = k3x3Stride2}, {{256, residual_of(i8)}, {200, to_two}})},
    {"parallel_tf32", "implicit_gemm", parallel({.batch = 2, .channels = 36, .size = {1, 1, 333}, .input = {f32}, .allow_tf32 = true}, {{21, residual_of(f32)}, {50, relu_to(f32)}}), 4},
    {"parallel_uneven_3d", "window", parallel({.batch = 2, .channels = 45, .size = {4, 9, 13}, .window = k3x3x3, .input = {u8, 114}},
                                              {{91, residual_of(u8)}, {1, {.outputs = {{f32, 0, kFirst}}}}, {24, {.residual = TensorCase{f16}, .outputs = {{i8, 5, kUnaligned}}}}, {70, to_two}}), 6},
    {"parallel_halves", "window", parallel({.batch = 3, .channels = 72, .size = {1, 15, 18}, .window = k3x3, .input = {f16}}, {{40, relu_to(f16)}, {96, residual_of(f16)}}), 4},
    {"parallel_groups", "window", parallel({.batch = 2, .channels = 96, .groups = 24, .size = {1, 11, 14}, .window = k3x3, .input = {i8, -9}}, {{96, to_slice}, {72, residual_of(i8)}}), 8},
    {"parallel_diagonal", "window", parallel({.batch = 2, .channels = 128, .groups = 32, .size = {1, 11, 14}, .window = k3x3}, {{128, to_two}, {128, to_slice}}), 8},
    {"parallel", "general", parallel({.batch = 2, .channels = 9, .groups = 3, .size = {1, 11, 8}, .window = k3x3Stride2, .input = {u8, 3, kUnaligned}, .weight_type = u8, .weight_zero_points = true},
                                     {{6, to_two}, {21, residual_of(i8)}, {3, {.outputs = {{f32, 0, kFirst}}}}})},
  };
}

std::vector<LayerCase> depthwise_cases() {
  constexpr WindowCase k3x3x3Stride2{.kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {1, 1, 1}};
  return {
    {"plain", "depthwise", conv({.batch = 7, .channels = 144, .filters = 144, .groups = 144, .size = {1, 23, 30}, .window = k3x3, .epilogue = relu_to(i8)}), 4},
    {"zero_points_3d", "depthwise", conv({.batch = 2, .channels = 37, .filters = 37, .groups = 37, .size = {9, 13, 11}, .window = k3x3x3Stride2, .input = {u8, 201, kSlice},
                                          .extreme_weights = true, .epilogue = {.residual = TensorCase{i8}, .outputs = {{u8, 9}, {f32, 0, kFirst}}}}), 2},
    {"channel_zero_points", "depthwise", conv({.batch = 3, .channels = 88, .filters = 88, .groups = 88, .size = {1, 15, 18}, .window = k5x5, .input = {u8, 100}, .channel_zero_points = true}), 4},
    {"channel_zero_points_3d", "depthwise", conv({.batch = 2, .channels = 37, .filters = 37, .groups = 37, .size = {9, 13, 11}, .window = k3x3x3Stride2, .input = {i8, -7, kUnaligned},
                                                  .weight_type = u8, .weight_zero_points = true, .channel_zero_points = true}), 2},
    {"multiplier", "depthwise", conv({.batch = 3, .channels = 11, .filters = 33, .groups = 11, .size = {3, 14, 9}, .window = k5x5, .input = {i8, -4}}), 2},
    {"dilated_uneven", "depthwise", conv({.batch = 2, .channels = 48, .filters = 48, .groups = 48, .size = {7, 12, 31},
                                          .window = {.kernel = {2, 4, 3}, .stride = {1, 3, 1}, .dilation = {2, 1, 5}, .padding = {3, 0, 6}, .pad_after = {{1, 2, 3}}}}), 3},
    {"weight_zero_points", "depthwise", conv({.batch = 2, .channels = 20, .filters = 20, .groups = 20, .size = {1, 1, 300},
                                              .window = {.kernel = {1, 1, 9}, .dilation = {1, 1, 2}, .padding = {0, 0, 8}}, .input = {u8, 77, kUnaligned},
                                              .weight_type = u8, .weight_zero_points = true})},
    {"halves_3d", "depthwise", conv({.channels = 64, .filters = 64, .groups = 64, .size = {11, 10, 19}, .window = k3x3x3, .input = {f16}, .epilogue = relu_to(f16)}), 2},
    {"large_window", "depthwise", conv({.batch = 4, .channels = 22, .filters = 22, .groups = 22, .size = {1, 19, 16}, .window = k7x7Stride2, .input = {f32}, .epilogue = residual_of(f32)}), 2},

    {"plain", "separable", separable({{.batch = 7, .channels = 144, .filters = 144, .groups = 144, .size = {1, 19, 22}, .window = k3x3, .epilogue = relu_to(i8)}, 24, residual_of(i8)}), 4},
    {"zero_points_3d", "separable", separable({{.batch = 2, .channels = 45, .filters = 45, .groups = 45, .size = {9, 13, 11}, .window = k3x3x3Stride2, .input = {i8, -20},
                                                .epilogue = {.outputs = {{u8, 140}}}}, 75, {.outputs = {{u8, 3}, {f16}}}}), 3},
    {"channel_zero_points", "separable", separable({{.batch = 2, .channels = 72, .filters = 72, .groups = 72, .size = {1, 14, 17}, .window = k3x3, .input = {u8, 60}, .channel_zero_points = true,
                                                     .epilogue = relu_to(i8)}, 24, relu_to(i8)}), 3},
    {"linked", "separable", separable_chain({.batch = 3, .channels = 144, .filters = 144, .groups = 144, .size = {1, 13, 11}, .window = k3x3, .epilogue = {.outputs = {{i8, -7}}}},
                                            {{.filters = 24, .size = {1, 13, 11}, .epilogue = {.residual = TensorCase{i8}, .outputs = {{u8, 90}}}}, {{0, 200, relu_to(i8)}}})},
    {"linked_halves_3d", "separable", separable_chain({.batch = 2, .channels = 26, .filters = 26, .groups = 26, .size = {5, 9, 14}, .window = k3x3x3, .input = {f16}, .epilogue = relu_to(f16)},
                                                      {{.filters = 69, .size = {5, 9, 14}, .epilogue = relu_to(f16)}, {{0, 20, residual_of(f16)}}, {0}}), 2},
    {"wide", "separable", separable({{.channels = 960, .filters = 960, .groups = 960, .size = {1, 7, 7}, .window = k5x5, .epilogue = {.outputs = {{i8, 5}}}}, 304, relu_to(i8)})},
    {"halves_3d", "separable", separable({{.batch = 2, .channels = 26, .filters = 26, .groups = 26, .size = {6, 9, 14}, .window = k3x3x3, .input = {f16}, .epilogue = relu_to(f16)}, 64, residual_of(f16)}), 2},
    {"diagonal_halves", "separable", separable({{.batch = 3, .channels = 48, .filters = 48, .groups = 48, .size = {1, 13, 21}, .window = {.kernel = {1, 5, 5}, .stride = {1, 2, 2}, .padding = {0, 2, 2}}, .input = {f16}, .epilogue = relu_to(f16)},
                                                21, {.outputs = {{f16, 0, kPadded}}}}), 2},
  };
}

std::vector<LayerCase> banded_cases() {
  constexpr WindowCase k7x7{.kernel = {1, 7, 7}, .padding = {0, 3, 3}};
  return {
    {"halves", "banded", conv({.batch = 3, .channels = 40, .filters = 40, .groups = 40, .size = {1, 14, 13}, .window = k7x7, .input = {f16}, .epilogue = residual_of(f16)}), 4},
    {"uneven", "banded", conv({.batch = 5, .channels = 16, .filters = 16, .groups = 16, .size = {1, 17, 37},
                               .window = {.kernel = {1, 4, 5}, .dilation = {1, 2, 3}, .padding = {0, 1, 7}, .pad_after = {{0, 4, 2}}}, .input = {f16}, .epilogue = {.outputs = {{f16}, {f32}}}}), 4},
    {"bf16", "banded", conv({.batch = 2, .channels = 24, .filters = 24, .groups = 24, .size = {1, 8, 8}, .window = k5x5, .input = {bf16}, .epilogue = {.outputs = {{f32, 0, kFirst}}}})},
  };
}

std::vector<LayerCase> inverted_residual_cases() {
  constexpr WindowCase k5x5Stride2{.kernel = {1, 5, 5}, .stride = {1, 2, 2}, .padding = {0, 2, 2}};
  constexpr WindowCase kUneven{.kernel = {1, 4, 7}, .stride = {1, 2, 1}, .padding = {0, 3, 0}, .pad_after = {{0, 1, 5}}};
  const char* const family = "inverted_residual";
  return {
    {"whole_block", family, inverted_residual({{.batch = 2, .channels = 24, .filters = 144, .size = {1, 19, 37}, .epilogue = relu_to(u8)}, k3x3, relu_to(u8), 24, residual_of(i8)}), 4},
    {"zero_points", family, inverted_residual({{.batch = 2, .channels = 45, .filters = 75, .size = {1, 21, 70}, .input = {u8, 120}, .epilogue = {.outputs = {{i8, -17}}}},
                                               k5x5Stride2, {.outputs = {{u8, 140}}}, 21, {.outputs = {{u8, 3}, {f16}}}}), 4},
    {"small_samples", family, inverted_residual({{.batch = 3, .channels = 72, .filters = 200, .size = {1, 7, 7}, .epilogue = {.outputs = {{u8, 31}}}}, k5x5, relu_to(i8)}), 8},
    {"uneven_window", family, inverted_residual({{.batch = 2, .channels = 16, .filters = 37, .size = {1, 13, 18}, .epilogue = {.outputs = {{i8, 5}}}}, kUneven, {.outputs = {{f16}}}}), 2},
    {"rows_of_padding", family, inverted_residual({{.batch = 2, .channels = 16, .filters = 32, .size = {1, 6, 9}, .epilogue = {.outputs = {{i8, 5}}}},
                                                   {.kernel = {1, 1, 3}, .padding = {0, 1, 1}}, relu_to(i8)}), 1},
    {"halves", family, inverted_residual({{.batch = 3, .channels = 44, .filters = 136, .size = {1, 8, 8}, .input = {f16}, .epilogue = relu_to(f16)}, k5x5, relu_to(f16)}), 8},
    {"block_of_halves", family, inverted_residual({{.batch = 2, .channels = 16, .filters = 96, .size = {1, 35, 40}, .input = {f16}, .epilogue = relu_to(f16)}, k3x3Stride2, relu_to(f16), 24, residual_of(f16)}), 4},
    {"bf16", family, inverted_residual({{.batch = 2, .channels = 24, .filters = 64, .size = {1, 14, 14}, .input = {bf16}, .epilogue = relu_to(bf16)}, k3x3, {.outputs = {{bf16}}}}), 4},
    {"fp8", family, inverted_residual({{.batch = 2, .channels = 24, .filters = 96, .size = {1, 13, 11}, .input = {f8e4m3}, .epilogue = relu_to(f8e4m3)}, k3x3, relu_to(f8e4m3), 24, relu_to(f8e4m3)}), 4},
  };
}

std::vector<LayerCase> planar_cases() {
  const auto planes_of = [](DType type, std::int32_t zero_point = 0) { return EpilogueCase{.outputs = {{type, zero_point, kFirst}}}; };
  return {
    {"odd_rows_3d", "planar", conv({.batch = 2, .channels = 5, .filters = 5, .groups = 5, .size = {11, 19, 171}, .window = k3x3x3, .input = {f16, 0, kFirst},
                                    .epilogue = planes_of(f16)}), 2},
    {"uneven_codes_3d", "planar", conv({.channels = 3, .filters = 6, .groups = 3, .size = {13, 23, 41},
                                        .window = {.kernel = {3, 2, 4}, .stride = {2, 3, 2}, .dilation = {3, 2, 1}, .padding = {4, 0, 5}, .pad_after = {{1, 3, 6}}},
                                        .input = {i8, -9, kFirst}, .weight_type = u8, .weight_zero_points = true,
                                        .epilogue = {.residual = TensorCase{u8, 7, kFirst}, .relu = true, .outputs = {{u8, 30, kFirst}, {i8}}}}), 4},
    {"quantizes", "planar", conv({.batch = 2, .channels = 7, .filters = 7, .groups = 7, .size = {1, 29, 13}, .window = k7x7Stride2, .input = {u8, 114, kFirst},
                                  .extreme_weights = true, .epilogue = planes_of(i8, -3), .converts_from = f32, .converts_through = f16})},
    {"one_dimension", "planar", conv({.batch = 2, .channels = 6, .filters = 6, .groups = 6, .size = {1, 1, 2501},
                                      .window = {.kernel = {1, 1, 15}, .dilation = {1, 1, 20}, .padding = {0, 0, 700}, .pad_after = {{0, 0, 900}}},
                                      .input = {f16, 0, kFirst}, .epilogue = planes_of(f32), .converts_from = f32})},
    {"large_window", "planar", conv({.channels = 2, .filters = 2, .groups = 2, .size = {3, 9, 1}, .window = {.kernel = {5, 9, 11}, .padding = {2, 4, 5}},
                                     .input = {f32, 0, kFirst}, .epilogue = planes_of(f32)})},
  };
}

std::vector<LayerCase> resampling_cases() {
  return {
    {"nearest", "resampling", resampling({.input = {.batch = 2, .channels = 37, .size = {1, 5, 7}, .input = {i8, 0, kSlice}}, .extents = {0, 0, 11, 13}})},
    {"linear_3d", "resampling", resampling({.input = {.batch = 2, .channels = 20, .size = {3, 4, 5}, .input = {u8, 114}, .epilogue = residual_of(u8)},
                                            .extents = {0, 5, 9, 7}, .taps = {1, 2, 2, 3}})},
    {"wide_codes", "resampling", resampling({.input = {.channels = 32, .size = {2, 3, 4}, .input = {i8, -7}, .epilogue = residual_of(i8)},
                                             .extents = {0, 4, 6, 7}, .taps = {1, 2, 2, 2}})},
    {"wide_halves", "resampling", resampling({.input = {.channels = 48, .size = {1, 4, 5}, .input = {f16}, .epilogue = relu_to(f16)},
                                              .extents = {0, 0, 9, 11}, .taps = {1, 1, 2, 2}})},
    {"channels", "resampling", resampling({.input = {.batch = 3, .channels = 12, .size = {1, 6, 5}, .input = {f16}, .epilogue = relu_to(f32)}, .extents = {19, 0, 0, 9}})},
    {"channels_first", "resampling", resampling({.input = {.channels = 5, .size = {1, 9, 8}, .input = {f32, 0, kFirst}, .epilogue = {.outputs = {{f32, 0, kFirst}}}},
                                                 .extents = {7, 0, 17, 0}, .taps = {2, 1, 4, 1}})},
  };
}

std::vector<LayerCase> general_cases() {
  constexpr auto kAverage = plan::Pooling::Kind::average;
  return {
    {"grouped", "general", conv({.batch = 2, .channels = 15, .filters = 18, .groups = 3, .size = {4, 7, 9}, .window = k3x3x3, .input = {u8, 100, kUnaligned}, .epilogue = residual_of(i8)})},
    {"weight_zero_points", "general", conv({.batch = 2, .channels = 9, .filters = 7, .size = {1, 11, 8}, .window = k3x3Stride2, .input = {i8, 3, kUnaligned},
                                            .weight_type = u8, .weight_zero_points = true, .epilogue = {.outputs = {{u8, 77, kFirst}}, .divide = true}})},
    {"long_stride", "general", conv({.channels = 16, .filters = 8, .size = {1, 40, 41}, .window = {.kernel = {1, 2, 2}, .stride = {1, 9, 11}}})},
    {"fp32", "general", conv({.batch = 2, .channels = 130, .filters = 21, .size = {1, 6, 7}, .window = k3x3, .input = {f32, 0, kFirst}, .epilogue = residual_of(f32)})},
    {"grouped_halves", "general", conv({.channels = 10, .filters = 20, .groups = 5, .size = {1, 9, 9}, .window = k3x3, .input = {f16, 0, kUnaligned}, .epilogue = relu_to(f16)})},
    {"chain", "pyramid", pyramid({.batch = 2, .channels = 37, .size = {1, 23, 27}, .input = {i8, 0, kSlice}, .epilogue = {.outputs = {{i8}, {i8, 0, kUnaligned}, {i8}}}},
                                 {{0, 2, 2}, {0, 4, 4}, {0, 6, 6}})},
    {"uneven", "pyramid", pyramid({.channels = 16, .size = {2, 3, 9}, .input = {u8}, .epilogue = {.outputs = {{u8}, {u8}}}}, {{0, 0, 1}, {0, 4, 1}})},
    {"halves", "pyramid", pyramid({.channels = 10, .size = {1, 7, 6}, .input = {f16}, .epilogue = {.outputs = {{f16}, {f16, 0, kFirst}}}}, {{0, 1, 1}, {0, 2, 3}})},
    {"maximum", "pooling", pool({.batch = 2, .channels = 37, .size = {1, 15, 12}, .window = k3x3Stride2})},
    {"maximum_halves", "pooling", pool({.channels = 12, .size = {5, 6, 7}, .window = k3x3x3, .input = {f16, 0, kFirst}})},
    {"global", "pooling", pool({.batch = 3, .channels = 200, .size = {1, 9, 8}, .window = {.kernel = {1, 9, 8}}, .kind = kAverage, .input = {u8, 60},
                                .epilogue = EpilogueCase{}})},
    {"padding_counted", "pooling", pool({.batch = 2, .channels = 5, .size = {1, 10, 8}, .window = {.kernel = {1, 3, 3}, .stride = {1, 2, 2}, .padding = {0, 1, 1}, .ceil_mode = true},
                                         .kind = kAverage, .count_padding = true, .input = {f32}, .epilogue = relu_to(f32)})},
    {"only_padding", "pooling", pool({.channels = 5, .size = {1, 4, 3}, .window = {.kernel = {1, 2, 2}, .padding = {0, 2, 2}}, .kind = kAverage})},
    {"quantize", "pointwise", pointwise({.batch = 2, .channels = 19, .size = {1, 7, 9}, .input = {f32, 0, kFirst}, .epilogue = {.outputs = {{u8, 128}, {i8}}, .divide = true}})},
    {"add", "pointwise", pointwise({.batch = 3, .channels = 48, .size = {2, 3, 5}, .epilogue = {.residual = TensorCase{u8, 9}, .outputs = {{f16, 0, kFirst}, {i8, -3}}}})},
  };
}

std::vector<LayerCase> few_pixels_cases() {
  const EpilogueCase to_u8{.relu = true, .outputs = {{u8, 9, kSlice}}};
  return {
    {"classifier", "few_pixels", conv({.batch = 3, .channels = 1000, .filters = 203, .epilogue = {.outputs = {{f32}}}})},
    {"strided_3d", "few_pixels", conv({.batch = 2, .channels = 72, .filters = 50, .size = {3, 7, 9}, .window = {.stride = {2, 2, 2}}, .input = {u8, 77, kSlice}, .epilogue = to_u8})},
    {"dilated_halves", "few_pixels", conv({.channels = 37, .filters = 45, .size = {1, 11, 13}, .window = {.kernel = {1, 3, 3}, .dilation = {1, 2, 2}, .padding = {0, 2, 2}}, .input = {f16}, .epilogue = residual_of(f16)})},
    {"bottleneck", "few_pixels", chain({{.channels = 256, .filters = 256, .size = {1, 13, 11}, .window = k3x3, .epilogue = relu_to(i8)},
                                        {{0, 1024, residual_of(i8)}, {1, 256, relu_to(i8)}}, {0}})},
    {"siblings", "few_pixels", chain({{.batch = 2, .channels = 40, .filters = 72, .size = {1, 15, 13}, .window = k3x3Stride2, .input = {i8, -20}, .epilogue = to_u8},
                                      {{0, 40, to_u8}, {0, 33, relu_to(i8)}, {1, 100, residual_of(i8)}}}), 32},
    {"bf16", "few_pixels", chain({{.channels = 21, .filters = 68, .size = {1, 9, 7}, .input = {bf16}, .epilogue = relu_to(bf16)}, {{0, 24, {.outputs = {{f32, 0, kFirst}}}}}, {0}}), 8},
  };
}

std::vector<LayerCase> shortcut_cases() {
  constexpr WindowCase kStride2{.stride = {1, 2, 2}};
  return {
    {"projection", "shortcut_gemm", shortcut({.channels = 200, .size = {1, 27, 31}, .window = kStride2},
                                             {.batch = 3, .channels = 128, .filters = 250, .size = {1, 14, 16}, .epilogue = {.residual = TensorCase{f16}, .relu = true}}), 4},
    {"zero_points", "shortcut_gemm", shortcut({.channels = 24, .size = {3, 9, 11}, .window = k3x3x3, .input = {u8, 77, kSlice}},
                                              {.batch = 2, .channels = 40, .filters = 45, .size = {3, 9, 11}, .window = k3x3, .input = {i8, -9},
                                               .epilogue = {.residual = TensorCase{u8, 120}, .outputs = {{u8, 9, kSlice}, {f32}}}}), 2},
    {"halves", "shortcut_gemm", shortcut({.channels = 37, .size = {1, 21, 19}, .input = {f16}},
                                         {.channels = 70, .filters = 60, .size = {1, 21, 19}, .input = {f16}, .epilogue = residual_of(f16)}), 2},
  };
}

std::vector<LayerCase> chain_cases() {
  const EpilogueCase to_u8{.relu = true, .outputs = {{u8, 9, kSlice}}};
  return {
    {"bottleneck", "chain", chain({{.batch = 3, .channels = 64, .filters = 64, .size = {1, 19, 17}, .window = k3x3, .epilogue = relu_to(i8)},
                                   {{0, 256, residual_of(i8)}, {1, 64, relu_to(i8)}}, {0}}), 2},
    {"streamed", "chain", chain({{.batch = 2, .channels = 128, .filters = 128, .size = {1, 21, 15}, .window = k3x3, .epilogue = relu_to(i8)},
                                 {{0, 512, residual_of(i8)}, {1, 128, relu_to(i8)}}, {0}}), 2},
    {"ragged_3d", "chain", chain({{.batch = 2, .channels = 24, .filters = 45, .size = {3, 9, 11}, .window = {.kernel = {3, 3, 3}, .stride = {1, 2, 2}, .padding = {1, 1, 1}},
                                   .input = {u8, 100}, .epilogue = {.residual = TensorCase{i8}, .outputs = {{u8, 131}, {f16, 0, kFirst}}}},
                                  {{0, 10, to_u8}, {0, 77, {.outputs = {{i8, -3, kPadded}}}}, {1, 150, {.residual = TensorCase{f16}, .outputs = {{f32}, {i8, 0, kUnaligned}}}}}, {1}}), 2},
    {"groups", "chain", chain({{.batch = 2, .channels = 128, .filters = 128, .groups = 32, .size = {1, 13, 11}, .window = k3x3, .epilogue = relu_to(i8)}, {{0, 200, residual_of(i8)}}, {0}}), 2},
    {"wide_first", "chain", chain({{.batch = 3, .channels = 128, .filters = 512, .size = {1, 15, 13}, .epilogue = residual_of(i8)}, {{0, 96, relu_to(i8)}}}), 2},
    {"siblings", "chain", chain({{.batch = 3, .channels = 72, .filters = 24, .size = {1, 23, 19}, .input = {u8, 77, kSlice}, .epilogue = to_u8},
                                 {{-1, 40, to_u8}, {1, 19, {.outputs = {{f32, 0, kFirst}}}}}, {1}}), 1},
    {"halves", "chain", chain({{.batch = 2, .channels = 40, .filters = 37, .size = {1, 15, 18}, .window = k3x3, .input = {f16}, .epilogue = relu_to(f16)},
                               {{0, 70, residual_of(f16)}, {1, 21, {.outputs = {{f32}}}}}, {0}}), 2},
    {"bf16", "chain", chain({{.batch = 2, .channels = 21, .filters = 70, .size = {1, 15, 18}, .input = {bf16}, .epilogue = relu_to(bf16)}, {{0, 24, {.outputs = {{f32}}}}}, {0}}), 2},
    {"fp8", "chain", chain({{.batch = 3, .channels = 45, .filters = 70, .size = {1, 15, 18}, .input = {f8e4m3}, .epilogue = {.residual = TensorCase{f16}, .relu = true, .outputs = {{f8e4m3}, {f16}}}},
                            {{0, 40, relu_to(f8e4m3)}}, {0}}), 2},
    {"paired", "chain", chain({{.batch = 2, .channels = 16, .filters = 32, .size = {1, 37, 90}, .window = k3x3Stride2, .input = {u8, 40}, .epilogue = relu_to(i8)},
                               {{0, 32, to_u8}}, {0}}), 2},
    {"streamed_codes", "mlp", chain({{.batch = 3, .channels = 144, .filters = 1024, .size = {1, 19, 17}, .input = {u8, 77, kSlice}, .epilogue = {.relu = true, .outputs = {{u8, 9}}}},
                                     {{0, 200, residual_of(i8)}}, {0}}), 2},
    {"streamed_halves", "mlp", chain({{.batch = 2, .channels = 192, .filters = 768, .size = {1, 15, 23}, .input = {f16}, .epilogue = relu_to(f16)}, {{0, 192, residual_of(f16)}}, {0}}), 2},
    {"one_slice", "mlp", chain({{.batch = 2, .channels = 16, .filters = 32, .size = {3, 9, 11}, .input = {bf16}, .epilogue = relu_to(bf16)}, {{0, 5, {.outputs = {{f32, 0, kFirst}}}}}, {0}}), 2},
    {"fp8", "mlp", chain({{.batch = 3, .channels = 96, .filters = 192, .size = {1, 15, 18}, .input = {f8e4m3}, .epilogue = relu_to(f8e4m3)}, {{0, 40, relu_to(f8e4m3)}}, {0}}), 2},
    {"prologue", "mlp", chain({{.batch = 3, .channels = 48, .filters = 48, .size = {1, 15, 18}, .input = {f16}, .epilogue = residual_of(i8)},
                               {{0, 192, relu_to(i8)}, {1, 48, {.outputs = {{f16}, {i8}}}}}, {0, 1}, true}), 2},
    {"prologue", "chain", chain({{.batch = 3, .channels = 144, .filters = 144, .size = {1, 15, 18}, .input = {f16}, .epilogue = relu_to(i8)},
                                 {{0, 24, residual_of(i8)}, {1, 144, relu_to(i8)}}, {0}, true}), 2},
    {"ragged_prologue", "chain", chain({{.batch = 2, .channels = 45, .filters = 45, .size = {3, 9, 11}, .input = {u8, 100, kUnaligned},
                                         .epilogue = {.residual = TensorCase{f32, 0, kFirst}, .outputs = {{u8, 131}, {f16, 0, kPadded}}}}, {{0, 19, to_u8}}, {}, true}), 2},
    {"prologue_of_halves", "chain", chain({{.batch = 2, .channels = 37, .filters = 37, .size = {1, 15, 18}, .input = {f32}, .epilogue = relu_to(f16)}, {{0, 70, residual_of(f16)}}, {0}, true}), 2},
  };
}

std::vector<LayerCase> float8_cases() {
  constexpr DType e4m3 = f8e4m3;
  constexpr DType e5m2 = f8e5m2;
  return {
    {"fp8", "window", conv({.batch = 3, .channels = 72, .filters = 70, .size = {1, 15, 18}, .window = k3x3, .input = {e4m3},
                            .epilogue = {.residual = TensorCase{e4m3}, .relu = true, .outputs = {{e4m3}, {f32}}}}), 4},
    {"fp8_promoted", "window", conv({.batch = 4, .channels = 640, .filters = 64, .size = {1, 13, 11}, .window = k3x3, .input = {e4m3}, .epilogue = {.outputs = {{f32}}}}), 2},
    {"e5m2_promoted", "implicit_gemm", conv({.batch = 3, .channels = 384, .filters = 96, .size = {1, 21, 19}, .window = k3x3Stride2, .input = {e5m2},
                                             .epilogue = {.residual = TensorCase{f16}, .outputs = {{e5m2}, {f16}}}}), 2},
    {"fp8_groups_3d", "window", conv({.batch = 2, .channels = 128, .filters = 128, .groups = 32, .size = {4, 7, 9}, .window = k3x3x3, .input = {e4m3},
                                      .epilogue = {.residual = TensorCase{f32}, .outputs = {{e4m3}, {f32}}}}), 4},
    {"fp8_parallel", "implicit_gemm", parallel({.batch = 3, .channels = 64, .size = {1, 19, 17}, .input = {e4m3}}, {{72, {.outputs = {{f16}}}}, {24, relu_to(e4m3)}}), 4},
    {"fp8_pooled", "stem", conv({.batch = 2, .channels = 3, .filters = 64, .size = {1, 50, 64}, .window = k7x7Stride2, .input = {e4m3, 0, kFirst},
                                 .epilogue = {.outputs = {{e4m3}}}, .converts_from = f32, .max_pool = k3x3Stride2}), 3},
    {"fp8", "depthwise", conv({.batch = 3, .channels = 80, .filters = 80, .groups = 80, .size = {1, 13, 11}, .window = {.kernel = {1, 4, 5}, .dilation = {1, 1, 2}, .padding = {0, 1, 3}}, .input = {e4m3}, .epilogue = residual_of(e4m3)}), 2},
    {"fp8", "separable", separable({{.batch = 2, .channels = 45, .filters = 45, .groups = 45, .size = {1, 13, 11}, .window = k3x3, .input = {e4m3}, .epilogue = relu_to(e4m3)},
                                    40, {.outputs = {{e4m3}, {f32}}}}), 2},
    {"fp8", "planar", conv({.batch = 2, .channels = 5, .filters = 5, .groups = 5, .size = {1, 19, 23}, .window = k3x3, .input = {e4m3, 0, kFirst},
                            .epilogue = {.outputs = {{f32, 0, kFirst}}}, .converts_from = f32})},
    {"fp8", "general", conv({.batch = 2, .channels = 9, .filters = 7, .size = {1, 11, 8}, .window = k3x3, .input = {e5m2, 0, kUnaligned}, .epilogue = residual_of(e4m3)})},
    {"fp8", "pyramid", pyramid({.channels = 21, .size = {1, 7, 6}, .input = {e4m3}, .epilogue = {.outputs = {{e4m3}, {e4m3}}}}, {{0, 1, 1}, {0, 2, 2}})},
  };
}

std::vector<LayerCase> bfloat16_cases() {
  return {
    {"bf16", "window", conv({.batch = 3, .channels = 40, .filters = 70, .size = {1, 15, 18}, .window = k3x3, .input = {bf16},
                             .epilogue = {.residual = TensorCase{bf16}, .relu = true, .outputs = {{bf16}, {f32}}}}), 4},
    {"bf16_pooled", "stem", conv({.batch = 2, .channels = 3, .filters = 40, .size = {1, 50, 64}, .window = k7x7Stride2, .input = {bf16, 0, kFirst},
                                  .epilogue = {.outputs = {{bf16}}}, .converts_from = f32, .max_pool = k3x3Stride2}), 3},
    {"bf16", "separable", separable({{.batch = 2, .channels = 45, .filters = 45, .groups = 45, .size = {1, 13, 11}, .window = k3x3, .input = {bf16}, .epilogue = relu_to(bf16)},
                                     40, {.outputs = {{bf16}, {f32}}}}), 2},
    {"bf16", "depthwise", conv({.batch = 3, .channels = 48, .filters = 48, .groups = 48, .size = {1, 13, 11}, .window = {.kernel = {1, 5, 5}, .padding = {0, 2, 2}}, .input = {bf16}, .epilogue = residual_of(bf16)}), 2},
    {"through_bf16", "planar", conv({.batch = 2, .channels = 5, .filters = 5, .groups = 5, .size = {1, 19, 23}, .window = k3x3, .input = {i8, 0, kFirst},
                                     .epilogue = {.outputs = {{bf16, 0, kFirst}}}, .converts_from = f32, .converts_through = bf16})},
    {"bf16", "pyramid", pyramid({.channels = 21, .size = {1, 7, 6}, .input = {bf16}, .epilogue = {.outputs = {{bf16}, {bf16}}}}, {{0, 1, 1}, {0, 2, 2}})},
  };
}
// clang-format on

}  // namespace

std::vector<LayerCase> layer_cases() {
  std::vector<LayerCase> all;
  for (const auto& cases :
       {window_cases(), implicit_gemm_cases(), tiled_cases(), stem_cases(), grouped_cases(),
        parallel_cases(), chain_cases(), few_pixels_cases(), shortcut_cases(), depthwise_cases(),
        banded_cases(), inverted_residual_cases(), planar_cases(), resampling_cases(),
        general_cases(), float8_cases(), bfloat16_cases()})
    for (LayerCase each : cases) {
      each.name = each.family + "_" + each.name;
      all.push_back(each);
    }
  return all;
}

}  // namespace qfuse::test

// Times cuDNN's fastest plan for one convolution. It takes turns as bench/peers/turns.py describes.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <limits>
#include <string>

#include "plans.h"
#include "timing.h"

namespace peer {
namespace {

constexpr const char* kUsage =
    "usage: cudnn_layer int8|fp8|fp16 N C K GROUPS D H W KD KH KW SD SH SW";
constexpr int kNumbers = 13;

Convolution parse_convolution(char** words) {
  Dims numbers;
  for (int i = 0; i < kNumbers; ++i) numbers.push_back(std::stoll(words[i]));
  const bool is_flat = numbers[4] == 1 && numbers[7] == 1;
  const auto spatial = [&](int depth_at) {
    return Dims(numbers.begin() + depth_at + is_flat, numbers.begin() + depth_at + 3);
  };
  return {numbers[0], numbers[1], numbers[2], numbers[3], spatial(4), spatial(7), spatial(10)};
}

void wait_for_turn() {
  std::puts("{\"ready\": true}");
  std::fflush(stdout);
  std::getchar();
}

void time_layer(const Precision& precision, const Convolution& convolution) {
  cudnnHandle_t cudnn = nullptr;
  cudaStream_t stream = nullptr;
  check(cudnnCreate(&cudnn));
  check(cudaStreamCreate(&stream));
  check(cudnnSetStream(cudnn, stream));

  const std::vector<Form> forms = forms_of(convolution, precision);
  std::vector<std::vector<Descriptor>> plans;
  for (const Form& form : forms) plans.push_back(build_plans(cudnn, form));
  wait_for_turn();

  float best = std::numeric_limits<float>::infinity();
  for (size_t i = 0; i < forms.size(); ++i)
    if (!plans[i].empty()) best = fastest_us(cudnn, stream, forms[i], plans[i], best);
  if (std::isinf(best)) throw std::runtime_error("cuDNN has no plan for this layer");
  std::printf("{\"us\": %.2f, \"version\": \"cuDNN %zu\"}\n", best, cudnnGetVersion());
  std::fflush(stdout);
}

}  // namespace
}  // namespace peer

int main(int argc, char** argv) try {
  if (argc != 2 + peer::kNumbers) throw std::runtime_error(peer::kUsage);
  peer::time_layer(peer::precision_named(argv[1]), peer::parse_convolution(argv + 2));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// Builds an engine, saves it, loads it again, and prints the best class of each image:
//
//   build/classify examples/tiny_resnet.onnx examples/images.npy build/tiny_resnet.qfe

#include <algorithm>
#include <cstdio>

#include "qfuse/qfuse.h"

int main(int count, char** words) {
  if (count != 4) {
    std::fputs("usage: classify MODEL.onnx IMAGES.npy ENGINE.qfe\n", stderr);
    return 2;
  }
  try {
    // Once, ahead of time. Only this step compiles and tunes.
    qfuse::Options options;
    options.fp16 = true;
    qfuse::Engine::build(qfuse::Model::load(words[1]), options).save(words[3]);

    // When the application starts.
    const qfuse::Engine engine = qfuse::Engine::load(words[3]);
    qfuse::ExecutionContext context = engine.create_context();
    std::printf("running on %s\n", engine.device_name().c_str());

    // For each batch, of any size.
    const qfuse::NamedTensors outputs =
        context.run({{engine.inputs().front().name, qfuse::read_npy(words[2])}});

    const qfuse::Tensor& scores = outputs.at(engine.outputs().front().name);
    const std::int64_t classes = scores.shape().back();
    for (int image = 0; image < scores.shape().front(); ++image) {
      const auto row = scores.values<float>().subspan(image * classes, classes);
      const auto best = std::ranges::max_element(row);
      std::printf("image %d: class %td, score %.2f\n", image, best - row.begin(), *best);
    }
  } catch (const qfuse::Error& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 1;
  }
}

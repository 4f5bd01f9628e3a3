/* Classifies images from C:  classify_c MODEL IMAGES.bin
 *
 * The file holds any number of images, as raw numbers in the type and order of the model's input.
 */

#include <qfuse/c.h>
#include <stdio.h>
#include <stdlib.h>

static void require(qfuse_status status) {
  if (status == QFUSE_OK) return;
  fprintf(stderr, "error: %s\n", qfuse_last_error());
  exit(1);
}

static size_t best_of(const float* scores, size_t count) {
  size_t best = 0;
  for (size_t i = 1; i < count; ++i)
    if (scores[i] > scores[best]) best = i;
  return best;
}

int main(int count, char** words) {
  FILE* file = count == 3 ? fopen(words[2], "rb") : NULL;
  if (file == NULL) {
    fprintf(stderr, "usage: %s MODEL IMAGES.bin\n", words[0]);
    return 2;
  }

  qfuse_engine* engine = NULL;
  qfuse_context* context = NULL;
  qfuse_tensor input, output;
  require(qfuse_engine_load(words[1], NULL, &engine));
  require(qfuse_context_create(engine, &context));
  require(qfuse_context_set_batch(context, 1));
  require(qfuse_context_input(context, 0, &input));
  require(qfuse_context_output(context, 0, &output));

  void* image = malloc(input.bytes);
  void* scores = malloc(output.bytes);
  const void* inputs[] = {image};
  for (int number = 0; fread(image, input.bytes, 1, file) == 1; ++number) {
    require(qfuse_context_run(context, inputs, &scores));
    printf("image %d: class %zu\n", number, best_of(scores, output.bytes / sizeof(float)));
  }

  free(scores);
  free(image);
  fclose(file);
  qfuse_context_destroy(context);
  qfuse_engine_destroy(engine);
  return 0;
}

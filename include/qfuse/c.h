/* The C interface of qfuse, in libqfuse_c. It is C99, and no exception crosses it.
 *
 * Within one QFUSE_C_ABI, a later release only adds functions and constants, so a program need not
 * be compiled again. Every function that can fail returns a status. The pointers that it was to set
 * then stay as they were, and qfuse_last_error() has the message. */
#ifndef QFUSE_C_H
#define QFUSE_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define QFUSE_C_ABI 1

typedef int32_t qfuse_status;
enum {
  QFUSE_OK = 0,
  QFUSE_ERROR = 1,            /* A bad model, file, option, input or device. */
  QFUSE_INVALID_ARGUMENT = 2, /* A null pointer, an unknown constant, or an index out of range. */
  QFUSE_OUT_OF_HOST_MEMORY = 3,
  QFUSE_INTERNAL_ERROR = 4 /* A bug in qfuse. */
};

/* Of this thread's last call that failed. It stays valid until the next one fails. */
const char* qfuse_last_error(void);

/* Of the library, as MAJOR.MINOR.PATCH. */
const char* qfuse_version(void);

/* ---- Options, as qfuse::Options describes them. What is not set comes from the engine file. ----
 */

typedef struct qfuse_options qfuse_options;

typedef int32_t qfuse_option;
enum {
  /* These take an integer, which for a switch is 0 or 1. */
  QFUSE_OPTION_DEVICE = 0, /* The number of a GPU, or QFUSE_CPU. */
  QFUSE_OPTION_FP16 = 1,
  QFUSE_OPTION_BF16 = 2,
  QFUSE_OPTION_TF32 = 3,
  QFUSE_OPTION_TENSOR_CORES = 4,
  QFUSE_OPTION_TUNE = 5,
  QFUSE_OPTION_TARGET_SM = 6,
  QFUSE_OPTION_RESTRICT_TO_SM = 7,
  QFUSE_OPTION_CACHED_SIZES = 8,
  QFUSE_OPTION_MAX_DYNAMIC_SIZE = 9,
  QFUSE_OPTION_MAX_ITERATIONS = 10,
  QFUSE_OPTION_FLEXIBLE = 11,
  QFUSE_OPTION_SPECIALIZE_AFTER = 12,
  /* These take a text. */
  QFUSE_OPTION_CACHE_FOLDER = 100,
  QFUSE_OPTION_TIMING_CACHE = 101,
  QFUSE_OPTION_DISABLE_PASS = 102, /* Each call adds one. */
  QFUSE_OPTION_EFFORT = 103        /* "none", "quick", "normal" or "exhaustive". */
};
enum { QFUSE_CPU = -1 };

typedef int32_t qfuse_type;
enum {
  QFUSE_FLOAT32 = 0,
  QFUSE_FLOAT16 = 1,
  QFUSE_BFLOAT16 = 2,
  QFUSE_FLOAT64 = 3,
  QFUSE_FLOAT8_E4M3 = 4,
  QFUSE_FLOAT8_E5M2 = 5,
  QFUSE_INT8 = 6,
  QFUSE_UINT8 = 7,
  QFUSE_INT32 = 8,
  QFUSE_INT64 = 9,
  QFUSE_BOOL = 10
};

/* It may be called from any thread, for as long as the engine lives, but never twice at once. */
typedef void (*qfuse_message_function)(void* user, int32_t is_warning, const char* message);

qfuse_status qfuse_options_create(qfuse_options** options);
void qfuse_options_destroy(qfuse_options* options);
qfuse_status qfuse_options_set_integer(qfuse_options* options, qfuse_option which, int64_t value);
qfuse_status qfuse_options_set_text(qfuse_options* options, qfuse_option which, const char* text);
/* The shape to tune for, in the model's order. */
qfuse_status qfuse_options_set_shape(qfuse_options* options, const char* input,
                                     const int64_t* extents, size_t rank);
/* The smallest and the largest shape to expect. They do not limit what the engine runs. */
qfuse_status qfuse_options_set_shape_range(qfuse_options* options, const char* input,
                                           const int64_t* smallest, const int64_t* largest,
                                           size_t rank);
/* Such as "fp16:hwc8". */
qfuse_status qfuse_options_set_format(qfuse_options* options, const char* tensor,
                                      const char* format);
qfuse_status qfuse_options_set_layer_precision(qfuse_options* options, const char* nodes,
                                               qfuse_type type);
qfuse_status qfuse_options_set_message_function(qfuse_options* options,
                                                qfuse_message_function function, void* user);

/* Loads a library of custom operators, for the whole process. */
qfuse_status qfuse_load_operators(const char* path);

/* ---- Engines. Any number of threads may use one at once. ---- */

typedef struct qfuse_engine qfuse_engine;

/* Both take an ONNX model or an engine file. `options` may be null. */
qfuse_status qfuse_engine_load(const char* path, const qfuse_options* options,
                               qfuse_engine** engine);
qfuse_status qfuse_engine_from_bytes(const void* bytes, size_t size, const qfuse_options* options,
                                     qfuse_engine** engine);
/* A new engine with the same kernels, and the weights of the model at `path`. */
qfuse_status qfuse_engine_refit(const qfuse_engine* engine, const char* path,
                                qfuse_engine** refitted);
qfuse_status qfuse_engine_save(const qfuse_engine* engine, const char* path);
/* Returns once no input size is being specialised in the background. */
qfuse_status qfuse_engine_wait_for_specializations(const qfuse_engine* engine);
/* Its contexts stay usable. Like all that destroy, it takes null too. */
void qfuse_engine_destroy(qfuse_engine* engine);

/* The number of its GPU, or QFUSE_CPU. */
qfuse_status qfuse_engine_device(const qfuse_engine* engine, int32_t* device);
/* Whether other batch sizes run without compiling. */
qfuse_status qfuse_engine_batch_is_dynamic(const qfuse_engine* engine, int32_t* is_dynamic);
/* The text or the JSON of `qfuse explain`, to be given to qfuse_free(). */
qfuse_status qfuse_engine_explain(const qfuse_engine* engine, int32_t as_json, char** text);
void qfuse_free(char* text);

/* ---- Contexts: the working memory of one run at a time. One thread at a time may use one. ---- */

typedef struct qfuse_context qfuse_context;

enum { QFUSE_MAX_RANK = 32 };

/* A dense row-major array that a run reads or writes. */
typedef struct qfuse_tensor {
  const char* name; /* It lives as long as the context. */
  qfuse_type type;
  int32_t shape_depends_on_data; /* If so, this is the largest that it can be. */
  size_t bytes;
  size_t rank;
  int64_t extents[QFUSE_MAX_RANK];
  float scale; /* Of codes that stand for floats, or else 0. */
  int32_t zero_point;
} qfuse_tensor;

qfuse_status qfuse_context_create(const qfuse_engine* engine, qfuse_context** context);
/* It waits for the context's runs. */
void qfuse_context_destroy(qfuse_context* context);

/* At the present shapes, which are at first those that the engine was tuned for. */
qfuse_status qfuse_context_tensor_counts(const qfuse_context* context, size_t* inputs,
                                         size_t* outputs);
qfuse_status qfuse_context_input(const qfuse_context* context, size_t index, qfuse_tensor* input);
qfuse_status qfuse_context_output(const qfuse_context* context, size_t index, qfuse_tensor* output);

/* Sets the shapes of `count` inputs at once, from their names, ranks and extents. A new image size
 * compiles. The bindings stay. */
qfuse_status qfuse_context_set_shapes(qfuse_context* context, const qfuse_tensor* inputs,
                                      size_t count);
qfuse_status qfuse_context_set_batch(qfuse_context* context, int64_t batch);

/* Addresses are multiples of 16, in the memory of the engine's device. */
qfuse_status qfuse_context_bind_input(qfuse_context* context, const char* name, const void* data);
qfuse_status qfuse_context_bind_output(qfuse_context* context, const char* name, void* data);
/* Queues a run on `stream`, a cudaStream_t. On the CPU it returns when the run is done. */
qfuse_status qfuse_context_enqueue(qfuse_context* context, void* stream);
/* Waits for this context's runs, and fails if one of them met bad data. */
qfuse_status qfuse_context_synchronize(qfuse_context* context);

/* Runs on arrays in host memory, one for each input and output in their order, on any device. It
 * neither uses nor changes the bindings. */
qfuse_status qfuse_context_run(qfuse_context* context, const void* const* inputs,
                               void* const* outputs);

/* An output as the last run left it, with its real shape. It waits if that depends on the data. */
qfuse_status qfuse_context_result(qfuse_context* context, size_t index, qfuse_tensor* output);

#ifdef __cplusplus
}
#endif

#endif

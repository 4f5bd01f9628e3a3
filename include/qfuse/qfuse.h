#pragma once

// All of the public API.

#include "qfuse/benchmark.h"
#include "qfuse/context.h"
#include "qfuse/custom.h"
#include "qfuse/data.h"
#include "qfuse/engine.h"
#include "qfuse/error.h"
#include "qfuse/evaluate.h"
#include "qfuse/files.h"
#include "qfuse/gpu.h"
#include "qfuse/images.h"
#include "qfuse/interrupt.h"
#include "qfuse/layout.h"
#include "qfuse/model.h"
#include "qfuse/model_builder.h"
#include "qfuse/npy.h"
#include "qfuse/options.h"
#include "qfuse/quantize.h"
#include "qfuse/tensor.h"
#include "qfuse/version.h"

// How a warp multiplies pixels in shared memory by one tile of filters, on either kind of cores.
//
// A step is 32 bytes of each pixel. Products supplies:
//   Weights                   one step of the tile, as fragments/multiplier.h packs it
//   first_row(), kRowStep     a lane reads the rows first_row() + i * kRowStep of the warp's pixels
//   add(fragments, address, weights)   where address(i, byte) points to a byte of the step in the
//                             lane's row i
#pragma once

#include "device/fragments/cuda_core_products.cuh"
#include "device/fragments/tensor_core_products.cuh"

template <class Config>
using ProductsOf = typename Choose<Config::kOnTensorCores, TensorCoreProducts<Config>,
                                   CudaCoreProducts<Config>>::Result;

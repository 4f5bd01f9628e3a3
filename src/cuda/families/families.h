#pragma once

#include <array>
#include <string>

#include "cuda/tactic.h"

namespace qfuse::cuda {

// Each is defined in the folder of its name.
extern const Family kWindow;
extern const Family kImplicitGemm;
extern const Family kChain;
extern const Family kFewPixels;
extern const Family kTokenGemm;
extern const Family kAnchorGemm;
extern const Family kShortcutGemm;
extern const Family kDenseSweep;
extern const Family kMlp;
extern const Family kStem;
extern const Family kDepthwise;
extern const Family kSeparable;
extern const Family kInvertedResidual;
extern const Family kBanded;
extern const Family kPlanar;
extern const Family kGeneral;
extern const Family kPooling;
extern const Family kGlobalPool;
extern const Family kExcitation;
extern const Family kPyramid;
extern const Family kResampling;
extern const Family kPointwise;
extern const Family kReduction;
extern const Family kLinearAttention;
extern const Family kBoxDecode;
extern const Family kNormalization;
extern const Family kCustom;

// These share a host side, mma/mma.cpp.
extern const Family kMma;
extern const Family kCudaCores;

// These share a host side, attention/attention.cpp.
extern const Family kAttention;
extern const Family kGeneralAttention;

// These have their host sides in elements/.
extern const Family kRanking;
extern const Family kGather;
extern const Family kMatrixProduct;
extern const Family kMmaProduct;
extern const Family kIntegers;
extern const Family kIntegerRows;
extern const Family kOverwrite;
extern const Family kScatter;
extern const Family kScatterRows;
extern const Family kCumSum;
extern const Family kPositions;
extern const Family kSuppress;
extern const Family kGridSample;
extern const Family kWeightedSamples;
extern const Family kPoolRegions;
extern const Family kFitFrame;

/// Every one that applies to a layer offers its tactics.
inline constexpr std::array kFastFamilies{
    &kCudaCores,        &kImplicitGemm,    &kWindow,      &kMma,           &kStem,
    &kDepthwise,        &kPlanar,          &kChain,       &kSeparable,     &kExcitation,
    &kGlobalPool,       &kPooling,         &kPyramid,     &kResampling,    &kReduction,
    &kIntegerRows,      &kRanking,         &kGather,      &kMatrixProduct, &kIntegers,
    &kScatter,          &kCumSum,          &kPositions,   &kSuppress,      &kGridSample,
    &kPoolRegions,      &kCustom,          &kAttention,   &kOverwrite,     &kFitFrame,
    &kMmaProduct,       &kWeightedSamples, &kScatterRows, &kNormalization, &kTokenGemm,
    &kBoxDecode,        &kLinearAttention, &kAnchorGemm,  &kDenseSweep,    &kMlp,
    &kInvertedResidual, &kBanded,          &kFewPixels,   &kShortcutGemm};

/// For what none of those takes, and to verify them.
inline constexpr std::array kGeneralFamilies{&kGeneral, &kPointwise, &kGeneralAttention,
                                             &kMatrixProduct};

struct Candidates {
  Tactics tactics;     ///< The cost model's favourite first. Empty if no family applies.
  std::string note;    ///< Why no fast family applies, if none does.
  std::string remedy;  ///< What would let one apply.
};

/// The tactics of every fast family that applies to the layer, or else of its general family.
Candidates find_candidates(const plan::Layer& layer, const Target& whole);

/// Tactic::resized(), if the tactic's family applies to the layer. Otherwise null.
std::shared_ptr<const Tactic> resize(const Tactic& tactic, const plan::Layer& layer,
                                     const Target& target);

/// The simplest kernel for a basic convolution, pool, matrix product, attention or pointwise layer,
/// or for parallel convolutions. Null for any other layer.
std::shared_ptr<const Tactic> plain_tactic(const plan::Layer& layer, const Target& target);

}  // namespace qfuse::cuda

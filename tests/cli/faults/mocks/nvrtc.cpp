// A compiler whose cubin is its first option, which names the GPU, its version and the source.
//
//   MOCK_MINOR  its minor version, 9 by default

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <string>

constexpr std::array kArchitectures{75, 80, 86, 89, 90, 100, 120};

struct _nvrtcProgram {
  std::string text;
};

nvrtcResult nvrtcVersion(int* major, int* minor) {
  const char* given = std::getenv("MOCK_MINOR");
  *major = std::stoi(MOCK_MAJOR);
  *minor = given != nullptr ? std::stoi(given) : 9;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* prog, const char* src, const char*, int,
                               const char* const*, const char* const*) {
  *prog = new _nvrtcProgram{src};
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* prog) {
  delete *prog;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int, const char* const* options) {
  prog->text.insert(0, std::string(options[0]) + " by NVRTC " MOCK_MAJOR "\n");
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t* cubinSizeRet) {
  *cubinSizeRet = prog->text.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char* cubin) {
  prog->text.copy(cubin, prog->text.size());
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetPTXSize(nvrtcProgram prog, size_t* ptxSizeRet) {
  return nvrtcGetCUBINSize(prog, ptxSizeRet);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram prog, char* ptx) { return nvrtcGetCUBIN(prog, ptx); }

nvrtcResult nvrtcGetNumSupportedArchs(int* numArchs) {
  *numArchs = kArchitectures.size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* supportedArchs) {
  std::ranges::copy(kArchitectures, supportedArchs);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult) { return "the mock has no log"; }
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram, size_t*) { return NVRTC_ERROR_INTERNAL_ERROR; }
nvrtcResult nvrtcGetProgramLog(nvrtcProgram, char*) { return NVRTC_ERROR_INTERNAL_ERROR; }

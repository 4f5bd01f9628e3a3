#include "qfuse/version.h"

namespace qfuse {

std::string_view version() { return QFUSE_VERSION; }

}  // namespace qfuse

#pragma once

#include <string>
#include <string_view>

namespace qfuse {

/// What a file of the wrong kind looks like: `43 bytes that begin with "GIF89a\x01..."`.
std::string describe_start(std::string_view bytes);

}  // namespace qfuse

#pragma once

#include <string>
#include <string_view>

namespace qfuse {

/// What a file of the wrong kind looks like, to follow "it": `is empty`, `begins with "GIF89a"`.
std::string describe_start(std::string_view bytes);

}  // namespace qfuse

#pragma once

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>
#include <string_view>

namespace qfuse::onnx {

/// Calls `visit(number, bytes)` for each field that is a string or a message, unparsed.
void for_each_field(std::string_view message, const auto& visit) {
  using Wire = google::protobuf::internal::WireFormatLite;
  google::protobuf::io::CodedInputStream stream(
      reinterpret_cast<const std::uint8_t*>(message.data()), static_cast<int>(message.size()));
  while (const std::uint32_t tag = stream.ReadTag()) {
    if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
      if (!Wire::SkipField(&stream, tag)) return;
      continue;
    }
    int length = 0;
    if (!stream.ReadVarintSizeAsInt(&length) || !stream.Skip(length)) return;
    visit(Wire::GetTagFieldNumber(tag), message.substr(stream.CurrentPosition() - length, length));
  }
}

}  // namespace qfuse::onnx

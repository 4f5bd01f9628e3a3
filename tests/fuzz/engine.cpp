#include <cstring>

#include "core/hash.h"
#include "engine/engine_file.h"
#include "expand/expand.h"
#include "graph/bind.h"
#include "harness.h"
#include "passes/adapt_ports.h"
#include "passes/port_formats.h"

void qfuse::fuzz::consume(std::string_view bytes) {
  // The header's fields, as docs/internals.md gives them.
  constexpr std::size_t kChecksum = 8;
  constexpr std::size_t kFormat = 16;
  constexpr std::size_t kFileBytes = 24;
  std::string file(bytes);
  const auto set = [&](std::size_t field, std::uint64_t value) {
    std::memcpy(file.data() + field, &value, sizeof value);
  };
  if (file.size() >=
      kFileBytes + 8) {  // A right size and checksum let the change reach the parser.
    set(kFileBytes, file.size());
    set(kChecksum, checksum(std::string_view(file).substr(kFormat)));
  }

  const engine::Source source = engine::decode_engine(std::move(file));
  const graph::Graph bound =
      expand::expand(source.graph, source.settings.shapes, source.settings.bounds).graph;
  passes::adapt_ports(bound, passes::interface_of(bound, source.settings.formats));
}

#include "engine/engine_file.h"

#include <array>
#include <bit>
#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>

#include "core/error.h"
#include "core/hash.h"
#include "core/math.h"
#include "engine/archive_table.h"
#include "onnx/export.h"
#include "onnx/import.h"
#include "qfuse/version.h"

namespace qfuse::engine {
namespace {

// No text file begins with 0x89, and a transfer that converts line ends changes the last two bytes.
constexpr std::string_view kMagic = "\x89QFUSE\r\n";
constexpr std::uint64_t kLatestFormat = 2;
constexpr std::int64_t kWeightsAlignment = 64;

/// The description follows it directly.
struct Header {
  std::array<char, kMagic.size()> magic;
  std::uint64_t checksum;  ///< Of all bytes after this field.
  std::uint64_t format_version;
  std::uint64_t file_bytes;
  std::uint64_t description_bytes;
  std::uint64_t weights_offset;  ///< The weights reach to the end of the file.
};
static_assert(sizeof(Header) == 48 && std::endian::native == std::endian::little);

std::uint64_t checksum_of(std::string_view file) {
  return checksum(file.substr(offsetof(Header, format_version)));
}

auto add_formats(flatbuffers::FlatBufferBuilder& builder, const Settings& settings) {
  std::vector<flatbuffers::Offset<schema::PortFormat>> tables;
  for (const auto& [name, format] : settings.formats) {
    const auto stored_name = builder.CreateString(name);
    schema::PortFormatBuilder table(builder);
    table.add_name(stored_name);
    if (format.type) table.add_type(static_cast<std::uint8_t>(*format.type));
    table.add_layout(static_cast<std::uint8_t>(format.layout));
    if (format.scale) table.add_scale(*format.scale);
    table.add_zero_point(format.zero_point);
    tables.push_back(table.Finish());
  }
  return builder.CreateVector(tables);
}

auto add_precisions(flatbuffers::FlatBufferBuilder& builder, const Settings& settings) {
  std::vector<flatbuffers::Offset<schema::LayerPrecision>> tables;
  for (const auto& [nodes, type] : settings.layer_precisions)
    tables.push_back(schema::CreateLayerPrecision(builder, builder.CreateString(nodes),
                                                  static_cast<std::uint8_t>(type)));
  return builder.CreateVector(tables);
}

flatbuffers::Optional<std::int64_t> stored(std::optional<std::int64_t> number) {
  return number ? flatbuffers::Optional<std::int64_t>(*number) : flatbuffers::nullopt;
}

auto add_shapes(flatbuffers::FlatBufferBuilder& builder, const graph::InputShapes& shapes) {
  std::vector<flatbuffers::Offset<schema::InputShape>> tables;
  for (const auto& [name, shape] : shapes)
    tables.push_back(
        schema::CreateInputShape(builder, builder.CreateString(name), builder.CreateVector(shape)));
  return builder.CreateVector(tables);
}

std::string encode_description(std::string_view model, const Settings& settings,
                               const plan::KernelArchive& archive) {
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<schema::InputSize>> tuned_sizes;
  for (const graph::InputShapes& shapes : settings.tuned_sizes)
    tuned_sizes.push_back(schema::CreateInputSize(builder, add_shapes(builder, shapes)));
  builder.Finish(schema::CreateDescription(
      builder, builder.CreateString(std::string(version())), add_bytes(builder, model),
      add_shapes(builder, settings.shapes), settings.plan.fp16, settings.plan.tf32,
      settings.tensor_cores, builder.CreateVectorOfStrings(settings.plan.disabled),
      add_archive(builder, archive), settings.plan.bf16, add_formats(builder, settings),
      add_precisions(builder, settings), builder.CreateString(settings.caveat), settings.is_for_cpu,
      stored(settings.bounds.max_dynamic_size), stored(settings.bounds.max_iterations),
      static_cast<std::uint8_t>(settings.effort), settings.is_flexible,
      add_shapes(builder, settings.min_shapes), add_shapes(builder, settings.max_shapes),
      builder.CreateVector(tuned_sizes)));
  return std::string(view_of(builder));
}

Header verified_header(std::string_view file) {
  Header header{};
  if (file.size() < sizeof header)
    fail("the engine file is truncated: it has {} bytes; expected at least {}", file.size(),
         sizeof header);
  std::memcpy(&header, file.data(), sizeof header);
  if (header.format_version < 1 || header.format_version > kLatestFormat)
    fail(
        "the engine file has format {}; expected format 1 to {}\n"
        "  help: use a later qfuse, or build the engine again from its ONNX file",
        header.format_version, kLatestFormat);
  if (header.file_bytes != file.size())
    fail("the engine file is {}: it has {} bytes; expected {}",
         file.size() < header.file_bytes ? "truncated" : "damaged", file.size(), header.file_bytes);
  if (const std::uint64_t found = checksum_of(file); found != header.checksum)
    fail("the engine file is damaged: its checksum is {:016x}; expected {:016x}", found,
         header.checksum);
  if (header.weights_offset < sizeof header || header.weights_offset > file.size() ||
      header.weights_offset % kWeightsAlignment != 0 ||
      header.description_bytes > header.weights_offset - sizeof header ||
      header.description_bytes >= FLATBUFFERS_MAX_BUFFER_SIZE)
    fail("the engine file is damaged: its sections do not fit its {} bytes", file.size());
  return header;
}

const schema::Description& verified_description(std::string_view bytes) {
  flatbuffers::Verifier verifier(reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
  if (!schema::VerifyDescriptionBuffer(verifier))
    fail("the engine file is damaged: its description is malformed");
  return *schema::GetDescription(bytes.data());
}

template <class Enum>
Enum decode_enum(std::uint8_t number, Enum last) {
  if (number > static_cast<std::uint8_t>(last))
    fail("the engine file is damaged: it names a type or layout {}, which there is not", number);
  return static_cast<Enum>(number);
}

PortFormat decode_format(const schema::PortFormat& table) {
  PortFormat format{.layout = decode_enum(table.layout(), MemoryLayout::cdhw32),
                    .zero_point = table.zero_point()};
  if (const auto type = table.type()) format.type = decode_enum(*type, DType::boolean);
  if (const auto scale = table.scale()) format.scale = *scale;
  return format;
}

graph::InputShapes decode_shapes(
    const flatbuffers::Vector<flatbuffers::Offset<schema::InputShape>>* tables) {
  graph::InputShapes shapes;
  if (tables != nullptr)
    for (const schema::InputShape* input : *tables)
      shapes[input->name()->str()] = {input->extents()->begin(), input->extents()->end()};
  return shapes;
}

Settings decode_settings(const schema::Description& description) {
  Settings settings{
      .plan = {.fp16 = description.fp16(), .bf16 = description.bf16(), .tf32 = description.tf32()},
      .tensor_cores = description.tensor_cores()};
  settings.shapes = decode_shapes(description.shapes());
  settings.is_flexible = description.is_flexible();
  settings.min_shapes = decode_shapes(description.min_shapes());
  settings.max_shapes = decode_shapes(description.max_shapes());
  if (description.tuned_sizes() != nullptr)
    for (const schema::InputSize* size : *description.tuned_sizes())
      settings.tuned_sizes.push_back(decode_shapes(size->shapes()));
  for (const flatbuffers::String* name : *description.disabled_passes())
    settings.plan.disabled.push_back(name->str());
  if (description.formats() != nullptr)
    for (const schema::PortFormat* table : *description.formats())
      settings.formats[table->name()->str()] = decode_format(*table);
  if (description.layer_precisions() != nullptr)
    for (const schema::LayerPrecision* table : *description.layer_precisions())
      settings.layer_precisions.push_back(
          {table->nodes()->str(), decode_enum(table->type(), DType::boolean)});
  settings.caveat = flatbuffers::GetString(description.caveat());
  settings.is_for_cpu = description.is_for_cpu();
  if (const auto bound = description.max_dynamic_size()) settings.bounds.max_dynamic_size = *bound;
  if (const auto bound = description.max_iterations()) settings.bounds.max_iterations = *bound;
  settings.effort =
      std::clamp(static_cast<Effort>(description.effort()), Effort::quick, Effort::exhaustive);
  return settings;
}

}  // namespace

bool is_engine_file(std::string_view bytes) {
  return !bytes.empty() && kMagic.starts_with(bytes.substr(0, kMagic.size()));
}

std::string encode_engine(const graph::Graph& graph, const Settings& settings,
                          const plan::KernelArchive& archive) {
  const onnx::ExportedModel exported = onnx::export_model(graph);
  const std::string description = encode_description(exported.model, settings, archive);
  const std::span<const std::byte> weights = exported.weights.bytes();

  Header header{.format_version = kLatestFormat, .description_bytes = description.size()};
  kMagic.copy(header.magic.data(), header.magic.size());
  header.weights_offset =
      round_up(std::int64_t{sizeof header} + std::ssize(description), kWeightsAlignment);
  header.file_bytes = header.weights_offset + weights.size();

  std::string file(reinterpret_cast<const char*>(&header), sizeof header);
  file += description;
  file.resize(header.weights_offset);
  file.append(reinterpret_cast<const char*>(weights.data()), weights.size());
  header.checksum = checksum_of(file);
  std::memcpy(file.data(), &header, sizeof header);
  return file;
}

Source decode_engine(std::string bytes) {
  const auto file = std::make_shared<std::string>(std::move(bytes));
  const Header header = verified_header(*file);
  const schema::Description& description =
      verified_description(std::string_view(*file).substr(sizeof header, header.description_bytes));
  const Tensor weights(DType::u8,
                       {static_cast<std::int64_t>(header.file_bytes - header.weights_offset)},
                       {file, reinterpret_cast<std::byte*>(file->data() + header.weights_offset)});

  return {.graph = onnx::import_model(view_of(*description.onnx()), weights),
          .settings = decode_settings(description),
          .archive = read_archive(description.archive()),
          .is_engine_file = true};
}

}  // namespace qfuse::engine

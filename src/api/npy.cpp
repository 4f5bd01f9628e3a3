#include "qfuse/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cstring>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/file_start.h"
#include "core/files.h"
#include "core/math.h"

namespace qfuse {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::int64_t kDataAlignment = 64;

struct TypeCode {
  DType type;
  std::string_view code;
};
constexpr std::array<TypeCode, 9> kTypeCodes{{{DType::f32, "f4"},
                                              {DType::f16, "f2"},
                                              {DType::bf16, "V2"},  // as ml_dtypes saves it
                                              {DType::f64, "f8"},
                                              {DType::i8, "i1"},
                                              {DType::u8, "u1"},
                                              {DType::i32, "i4"},
                                              {DType::i64, "i8"},
                                              {DType::boolean, "b1"}}};

/// Removes the first `count` bytes from `rest` and returns them.
std::string_view take(std::string_view& rest, std::size_t count) {
  if (rest.size() < count) fail("it is truncated: it ends inside its header");
  const std::string_view taken = rest.substr(0, count);
  rest.remove_prefix(count);
  return taken;
}

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

/// Removes everything before the elements from `file` and returns the header's Python dictionary.
std::string_view take_header(std::string_view& file) {
  if (file.starts_with("PK")) fail("it is a zip archive, such as .npz; expected a .npy file");
  if (!file.starts_with(kMagic))
    fail("found {}; expected a .npy file, as numpy.save writes", describe_start(file));
  take(file, kMagic.size());
  const int version = static_cast<unsigned char>(take(file, 2).front());
  if (version < 1 || version > 3) fail("it has .npy format {}; expected 1, 2 or 3", version);
  const std::string_view length_bytes = take(file, version == 1 ? 2 : 4);
  std::uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  return take(file, length);
}

/// The header from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(key);
  if (at == std::string_view::npos) fail("its header has no '{}'", key);
  return skip(header.substr(at + key.size()), "'\": ");
}

/// NumPy's name for a code such as "i2".
std::string type_name(std::string_view code) {
  int bytes = 0;
  if (!code.empty()) std::from_chars(code.data() + 1, code.data() + code.size(), bytes);
  for (const std::string_view kind : {"int", "uint", "float", "complex"})
    if (code.starts_with(kind.front()) && bytes > 0) return formatted("{}{}", kind, bytes * 8LL);
  return "not numbers";
}

DType parse_type(std::string_view descr) {
  const std::string_view code = skip(descr.substr(0, descr.find_first_of("'\"")), "<>|=");
  const auto* found = std::ranges::find(kTypeCodes, code, &TypeCode::code);
  if (found == kTypeCodes.end())
    fail("its elements are {}, which qfuse does not read", type_name(code));
  return found->type;
}

Shape parse_shape(std::string_view tuple) {
  Shape shape;
  // Python 2 wrote an L after each number.
  for (tuple = skip(tuple, "( "); !tuple.starts_with(')'); tuple = skip(tuple, "L, ")) {
    const auto [end, error] =
        std::from_chars(tuple.data(), tuple.data() + tuple.size(), shape.emplace_back());
    if (error != std::errc{}) fail("the shape in its header is not a tuple of integers");
    tuple.remove_prefix(static_cast<std::size_t>(end - tuple.data()));
  }
  return shape;
}

void copy_from_fortran_order(std::string_view source, Tensor& tensor) {
  const Shape& shape = tensor.shape();
  const std::int64_t width = size_of(tensor.type());
  for (std::int64_t from = 0; from < tensor.size(); ++from) {
    std::int64_t to = 0;
    std::int64_t rest = from;
    for (const std::int64_t extent : shape) {
      to = to * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(tensor.bytes().data() + to * width, source.data() + from * width, width);
  }
}

void swap_byte_order(Tensor& tensor) {
  const std::int64_t width = size_of(tensor.type());
  for (auto element = tensor.bytes().begin(); element != tensor.bytes().end(); element += width)
    std::reverse(element, element + width);
}

Tensor parse_npy(std::string_view file) {
  const std::string_view header = take_header(file);
  const std::string_view descr = value_of(header, "descr");
  const DType type = parse_type(descr);
  const Shape shape = parse_shape(value_of(header, "shape"));
  const auto bytes = static_cast<std::size_t>(element_count(shape) * size_of(type));
  if (file.size() < bytes)
    fail("it is truncated: it has {} bytes of elements; expected {} for {} {}", file.size(), bytes,
         to_string(type), to_string(shape));

  Tensor tensor(type, shape);
  if (value_of(header, "fortran_order").starts_with("True"))
    copy_from_fortran_order(file, tensor);
  else
    std::memcpy(tensor.bytes().data(), file.data(), bytes);
  if (descr.starts_with('>')) swap_byte_order(tensor);
  return tensor;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path) {
  const std::string file = read_file(path);
  try {
    return parse_npy(file);
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path.string(), error.what());
  }
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const auto* type = std::ranges::find(kTypeCodes, tensor.type(), &TypeCode::type);
  if (type == kTypeCodes.end())
    fail("cannot write '{}': .npy has no {} type", path.string(), to_string(tensor.type()));

  std::string extents;
  for (const std::int64_t extent : tensor.shape()) extents += formatted("{}, ", extent);
  std::string header =
      formatted("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}", type->code, extents);
  constexpr std::int64_t kPrefix = kMagic.size() + 4;  // with the version and the header's length
  header.resize(round_up(kPrefix + std::ssize(header) + 1, kDataAlignment) - kPrefix, ' ');
  header.back() = '\n';

  std::string file(kMagic);
  file += {1, 0, static_cast<char>(header.size() % 256), static_cast<char>(header.size() / 256)};
  file += header;
  file.append(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  replace_file(path, file);
}

}  // namespace qfuse

#include "qfuse/npy.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "api/npy_file.h"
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
    throw UnreadType(formatted("its elements are {}, which qfuse does not read", type_name(code)));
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

/// Removes everything before the elements from `file`.
NpyHeader parse_header(std::string_view& file) {
  const std::string_view header = take_header(file);
  const std::string_view descr = value_of(header, "descr");
  return {parse_type(descr), parse_shape(value_of(header, "shape")),
          value_of(header, "fortran_order").starts_with("True"), descr.starts_with('>')};
}

std::size_t bytes_of(const NpyHeader& header) {
  return static_cast<std::size_t>(element_count(header.shape) * size_of(header.type));
}

void require_elements(const NpyHeader& header, std::size_t bytes) {
  if (bytes < bytes_of(header))
    fail("it is truncated: it has {} bytes of elements; expected {} for {} {}", bytes,
         bytes_of(header), to_string(header.type), to_string(header.shape));
}

Tensor parse_elements(const NpyHeader& header, std::string_view elements) {
  require_elements(header, elements.size());
  Tensor tensor(header.type, header.shape);
  if (header.fortran_order)
    copy_from_fortran_order(elements, tensor);
  else
    std::memcpy(tensor.bytes().data(), elements.data(), tensor.bytes().size());
  if (header.big_endian) swap_byte_order(tensor);
  return tensor;
}

std::string read_part(const std::filesystem::path& path, std::size_t offset, std::size_t count) {
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> file(std::fopen(path.c_str(), "rb"));
  if (!file) fail("{}", std::strerror(errno));
  return read_at(file.get(), offset, count);
}

std::size_t size_of_file(const std::filesystem::path& path) {
  std::error_code error;
  const std::size_t bytes = std::filesystem::file_size(path, error);
  if (error) fail("cannot read '{}': {}", path.string(), error.message());
  return bytes;
}

auto naming(const std::filesystem::path& path, const auto& read) {
  try {
    return read();
  } catch (const UnreadType& error) {
    throw UnreadType(formatted("cannot read '{}': {}", path.string(), error.what()));
  } catch (const Error& error) {
    fail("cannot read '{}': {}", path.string(), error.what());
  }
}

}  // namespace

std::string read_at(std::FILE* file, std::size_t offset, std::size_t count) {
  std::string bytes(count, 0);
  const bool is_there = fseeko(file, static_cast<off_t>(offset), SEEK_SET) == 0;
  bytes.resize(is_there ? std::fread(bytes.data(), 1, count, file) : 0);
  return bytes;
}

Tensor read_npy(const std::filesystem::path& path) {
  const std::string file = read_file(path);
  return naming(path, [&] {
    std::string_view rest = file;
    const NpyHeader header = parse_header(rest);
    return parse_elements(header, rest);
  });
}

NpyFile::NpyFile(const std::filesystem::path& path)
    : NpyFile(path.string(), size_of_file(path), [path](std::size_t offset, std::size_t count) {
        return read_part(path, offset, count);
      }) {}

NpyFile::NpyFile(std::string name, std::size_t bytes, Reader read)
    : name_(std::move(name)), read_(std::move(read)) {
  constexpr std::size_t kLongestHeader = 1 << 14;  // NumPy itself stops at 10,000 bytes.
  naming(name_, [&] {
    const std::string start = read_(0, kLongestHeader);
    std::string_view rest = start;
    header_ = parse_header(rest);
    offset_ = start.size() - rest.size();
    require_elements(header_, bytes - offset_);
  });
}

Tensor NpyFile::read() const {
  return naming(name_, [&] { return parse_elements(header_, read_(offset_, bytes_of(header_))); });
}

Tensor NpyFile::read_rows(std::int64_t first, std::int64_t count) const {
  return naming(name_, [&] {
    NpyHeader part = header_;
    const std::int64_t rows = std::exchange(part.shape.front(), count);
    const std::size_t bytes = bytes_of(part);
    if (!part.fortran_order)
      return parse_elements(part, read_(offset_ + first * (bytes / count), bytes));

    const std::size_t width = size_of(part.type);
    const std::size_t stride = rows * width;
    // Reading through the gaps between the runs pays only while those are short.
    constexpr std::size_t kLongestGap = 16 << 10;
    const std::size_t run = count * width;
    const std::size_t runs_in_piece = stride - run > kLongestGap ? 1 : (1 << 20) / stride + 1;
    std::string elements;
    for (std::size_t start = first * width; start < bytes_of(header_);
         start += runs_in_piece * stride) {
      const std::size_t wanted = (runs_in_piece - 1) * stride + run;
      const std::string piece = read_(offset_ + start, std::min(wanted, bytes_of(header_) - start));
      for (std::size_t at = 0; at < piece.size(); at += stride) elements.append(piece, at, run);
    }
    return parse_elements(part, elements);
  });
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
  write_file(path, file);
}

}  // namespace qfuse

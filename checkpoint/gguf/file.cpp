#include "checkpoint/gguf/file.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "checkpoint/values.hpp"
#include "io/files.hpp"
#include "io/printable.hpp"

namespace quantcheck::gguf {
namespace {

using nlohmann::ordered_json;

// The limits of docs/formats/gguf.md.
constexpr Index kMostHeaderBytes = Index{256} << 20;
constexpr Index kMostPairs = 20'000;
constexpr Index kMostNameBytes = 65'535;
constexpr int kMostArrayDepth = 8;
constexpr std::uint32_t kMostRank = 4;
constexpr Index kMostExtent = Index{1} << 48;
constexpr Index kMostOffset = Index{1} << 56;

constexpr Index kDefaultAlignment = 32;

struct ValueForm {
  std::string_view name;
  Index least_bytes;  // A string or an array may be longer.
};

constexpr auto kValueForms = std::to_array<ValueForm>({{"u8", 1},
                                                       {"i8", 1},
                                                       {"u16", 2},
                                                       {"i16", 2},
                                                       {"u32", 4},
                                                       {"i32", 4},
                                                       {"f32", 4},
                                                       {"bool", 1},
                                                       {"string", 8},
                                                       {"array", 12},
                                                       {"u64", 8},
                                                       {"i64", 8},
                                                       {"f64", 8}});

Index least_bytes(ValueType type) { return kValueForms.at(static_cast<std::size_t>(type)).least_bytes; }

// No count or length in the file makes it allocate more than the header can hold.
class HeaderReader {
 public:
  HeaderReader(std::ifstream stream, Index file_bytes) : stream_(std::move(stream)), file_bytes_(file_bytes) {}

  [[nodiscard]] Index position() const { return position_; }

  template <class T>
  T number() {
    T value{};
    take(reinterpret_cast<char*>(&value), sizeof(value));
    return value;
  }

  // A u64 that says how many `what` there are.
  Index bounded(Index most, const char* what) {
    const auto value = number<std::uint64_t>();
    require(value <= static_cast<std::uint64_t>(most), "it claims {} {}, and the limit is {}", value, what, most);
    return static_cast<Index>(value);
  }

  // Of things that follow in the header, with at least `bytes_each`.
  Index count(Index most, Index bytes_each, const char* what) {
    const Index value = bounded(std::min(most, kMostHeaderBytes / bytes_each), what);
    require_room(value * bytes_each);
    return value;
  }

  std::string text(Index length) {
    require_room(length);
    std::string content(length, '\0');
    take(content.data(), length);
    return content;
  }

  void skip(Index length) {
    require_room(length);
    advance(stream_.ignore(length).gcount(), length);
  }

 private:
  void require_room(Index length) const {
    const Index end = position_ + length;
    require(end <= file_bytes_, "truncated: the header needs at least {} bytes, and the file has {}", end, file_bytes_);
    require(end <= kMostHeaderBytes, "the header has at least {} bytes, and the limit is {}", end, kMostHeaderBytes);
  }

  void take(char* to, Index length) {
    require_room(length);
    advance(stream_.read(to, length).gcount(), length);
  }

  void advance(Index got, Index wanted) {
    require(got == wanted, "the header could not be read at byte {}", position_);
    position_ += got;
  }

  std::ifstream stream_;
  Index file_bytes_;
  Index position_ = 0;
};

bool is_beyond_ascii(char c) { return static_cast<signed char>(c) < 0; }

bool is_valid_utf8(const std::string& text) {
  if (std::ranges::none_of(text, is_beyond_ascii)) return true;
  const auto written = [&](ordered_json::error_handler_t handler) {
    return ordered_json(text).dump(-1, ' ', false, handler);
  };
  return written(ordered_json::error_handler_t::ignore) == written(ordered_json::error_handler_t::replace);
}

Name read_name(HeaderReader& reader) {
  const std::string stored = reader.text(reader.count(kMostNameBytes, 1, "bytes for a name"));
  if (is_valid_utf8(stored)) return {stored, std::ssize(stored)};
  Name name{"", std::ssize(stored)};
  for (const char c : stored)
    name.text += is_beyond_ascii(c) ? fmt::format("\\x{:02x}", static_cast<unsigned char>(c)) : std::string(1, c);
  return name;
}

// For an error's message. In a damaged file, a name may have swallowed much of the header.
std::string place_named(const char* what, const Name& name) {
  constexpr std::size_t kShownBytes = 100;
  return fmt::format("{} '{}'", what, printable_line(name.text.substr(0, kShownBytes)));
}

ValueType read_value_type(HeaderReader& reader) {
  const auto type = reader.number<std::uint32_t>();
  require(type < kValueForms.size(), "GGUF has no type of value with the number {}", type);
  return static_cast<ValueType>(type);
}

Index read_string_length(HeaderReader& reader) { return reader.count(kMostHeaderBytes, 1, "bytes for a string"); }

Index read_array_length(HeaderReader& reader, ValueType type) {
  return reader.count(kMostHeaderBytes, least_bytes(type), "elements");
}

ordered_json read_scalar(HeaderReader& reader, ValueType type) {
  switch (type) {
    case ValueType::kU8:
      return reader.number<std::uint8_t>();
    case ValueType::kI8:
      return reader.number<std::int8_t>();
    case ValueType::kU16:
      return reader.number<std::uint16_t>();
    case ValueType::kI16:
      return reader.number<std::int16_t>();
    case ValueType::kU32:
      return reader.number<std::uint32_t>();
    case ValueType::kI32:
      return reader.number<std::int32_t>();
    case ValueType::kU64:
      return reader.number<std::uint64_t>();
    case ValueType::kI64:
      return reader.number<std::int64_t>();
    case ValueType::kF32:
      return reader.number<float>();
    case ValueType::kF64:
      return reader.number<double>();
    case ValueType::kBool:
      return reader.number<std::uint8_t>() != 0;
    default:
      return reader.text(read_string_length(reader));
  }
}

// `depth` counts the arrays around them.
void skip_elements(HeaderReader& reader, ValueType type, Index count, int depth) {
  require(depth <= kMostArrayDepth, "arrays are nested deeper than {} levels", kMostArrayDepth);
  if (type == ValueType::kString) {
    for (Index i = 0; i < count; ++i) reader.skip(read_string_length(reader));
  } else if (type == ValueType::kArray) {
    for (Index i = 0; i < count; ++i) {
      const ValueType inner = read_value_type(reader);
      skip_elements(reader, inner, read_array_length(reader, inner), depth + 1);
    }
  } else {
    reader.skip(count * least_bytes(type));
  }
}

Pair read_pair(HeaderReader& reader) {
  Pair pair{read_name(reader)};
  reading(place_named("key", pair.key), [&] {
    pair.type = read_value_type(reader);
    if (pair.type != ValueType::kArray) {
      pair.value = read_scalar(reader, pair.type);
      return;
    }
    pair.type = read_value_type(reader);
    const Index count = read_array_length(reader, pair.type);
    const Index kept = pair.type == ValueType::kArray ? 0 : std::min(count, kKeptElements);
    pair.count = count;
    pair.value = ordered_json::array();
    for (Index i = 0; i < kept; ++i) pair.value.push_back(read_scalar(reader, pair.type));
    skip_elements(reader, pair.type, count - kept, 1);
  });
  return pair;
}

TensorInfo read_tensor_info(HeaderReader& reader) {
  TensorInfo tensor{read_name(reader)};
  reading(place_named("tensor", tensor.name), [&] {
    const auto rank = reader.number<std::uint32_t>();
    require(rank <= kMostRank, "it claims {} axes, and the limit is {}", rank, kMostRank);
    for (std::uint32_t axis = 0; axis < rank; ++axis)
      tensor.shape.insert(tensor.shape.begin(), reader.bounded(kMostExtent, "elements along an axis"));
    static_cast<void>(tensor.elements());  // It refuses an absurd size.
    tensor.type = tensor_type(reader.number<std::uint32_t>());
    tensor.offset = reader.bounded(kMostOffset, "bytes before its data");
  });
  return tensor;
}

std::uint32_t read_version(HeaderReader& reader) {
  constexpr std::uint32_t kOldest = 2;
  constexpr std::uint32_t kNewest = 3;
  const auto version = reader.number<std::uint32_t>();
  require(version != 0, "not a GGUF file: it has the version 0");
  // The other byte order puts a small number into the high bytes.
  if (static_cast<std::uint16_t>(version) == 0)
    throw Unsupported("it is big-endian GGUF, and only little-endian can be read; gguf-convert-endian converts it");
  if (version < kOldest || version > kNewest)
    throw Unsupported(fmt::format("it is GGUF version {}, and only {} and {} can be read", version, kOldest, kNewest));
  return version;
}

Index alignment_of(const File& file) {
  const Pair* pair = file.find(kAlignmentKey);
  if (pair == nullptr) return kDefaultAlignment;
  require(pair->type == ValueType::kU32 && !pair->count, "{} must be one u32", kAlignmentKey);
  const auto alignment = pair->value.get<std::uint32_t>();
  require(std::has_single_bit(alignment), "{} must be a power of two, not {}", kAlignmentKey, alignment);
  return alignment;
}

}  // namespace

std::string_view type_name(ValueType type) { return kValueForms.at(static_cast<std::size_t>(type)).name; }

std::optional<Index> TensorInfo::bytes() const {
  if (!type.is_known() || row_length() % type.block_size != 0) return std::nullopt;
  return type.bytes_of(elements());
}

File::File(std::filesystem::path own_path) : path(std::move(own_path)) {
  // With an empty name, and a value of one byte or no axes.
  constexpr Index kLeastPairBytes = 13;
  constexpr Index kLeastTensorBytes = 24;
  constexpr std::string_view kLfsStart = "version https://";
  const std::string start = read_start(path, kLfsStart.size());
  bytes = static_cast<Index>(std::filesystem::file_size(path));
  HeaderReader reader(open_file(path), bytes);
  reading(path.string(), [&] {
    require(start != kLfsStart, "it is a Git LFS pointer; `git lfs pull` fetches the file itself");
    require(reader.text(std::ssize(kMagic)) == kMagic, "not a GGUF file: it does not start with '{}'", kMagic);
    version = read_version(reader);
    const Index tensor_count = reader.count(kMostTensors, kLeastTensorBytes, "tensors");
    const Index pair_count = reader.count(kMostPairs, kLeastPairBytes, "keys");
    for (Index i = 0; i < pair_count; ++i) metadata.push_back(read_pair(reader));
    for (Index i = 0; i < tensor_count; ++i) tensors.push_back(read_tensor_info(reader));
    alignment = alignment_of(*this);
    data_start = round_up(reader.position(), alignment);
  });
}

const Pair* File::find(std::string_view key) const {
  const auto found = std::ranges::find_if(metadata, [&](const Pair& pair) { return pair.key.text == key; });
  return found == metadata.end() ? nullptr : &*found;
}

std::optional<Index> File::integer(std::string_view key) const {
  const Pair* pair = find(key);
  if (pair == nullptr) return std::nullopt;
  require(pair->value.is_number_integer(), "{}: {} must be a whole number", path.string(), key);
  return pair->value.get<Index>();
}

Index File::missing_bytes(const TensorInfo& tensor) const {
  const Index size = tensor.bytes().value_or(0);
  return std::clamp<Index>(data_start + tensor.offset + size - bytes, 0, size);
}

Tensor File::read_stored(const TensorInfo& tensor, Index first, Index count) const {
  const TensorType& type = tensor.type;
  Tensor stored(type.plain ? TensorSpec{*type.plain, {count}} : TensorSpec{DType::kU8, {1, type.bytes_of(count)}});
  std::ifstream stream = open_file(path);
  stream.seekg(data_start + tensor.offset + type.bytes_of(first));
  stream.read(reinterpret_cast<char*>(stored.bytes().data()), std::ssize(stored.bytes()));
  if (!stream.good()) reject("{}: {} could not be read", path.string(), place_named("tensor", tensor.name));
  return stored;
}

Tensor File::read_floats(const TensorInfo& tensor, Index first, Index count) const {
  const Tensor stored = read_stored(tensor, first, count);
  if (tensor.type.plain) return as_floats(stored);
  Tensor values({DType::kF32, {count}});
  view_of<float>(values) = dequantize(*tensor.type.blocks, stored);
  return values;
}

}  // namespace quantcheck::gguf

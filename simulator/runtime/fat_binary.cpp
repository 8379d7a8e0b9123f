#include "simulator/runtime/fat_binary.hpp"

#include <lz4.h>
#include <zstd.h>

#include <cstring>
#include <utility>

#include "simulator/finding.hpp"
#include "simulator/runtime/target.hpp"

namespace quantcheck::sim {
namespace {

struct Wrapper {
  static constexpr std::uint32_t kMagic = 0x466243b1;

  std::uint32_t magic;
  std::uint32_t version;
  const char* container;
};

struct ContainerHeader {
  static constexpr std::uint32_t kMagic = 0xba55ed50;

  std::uint32_t magic;
  std::uint16_t version;
  std::uint16_t header_bytes;
  std::uint64_t entry_bytes;
};

struct EntryHeader {
  static constexpr std::uint16_t kPtx = 1;
  static constexpr std::uint16_t kCubin = 2;
  static constexpr std::uint64_t kLz4 = 0x2000;
  static constexpr std::uint64_t kZstd = 0x8000;

  std::uint16_t kind;
  std::uint16_t version;
  std::uint32_t header_bytes;
  std::uint64_t payload_bytes;
  std::uint32_t compressed_bytes;
  std::uint32_t options_offset;
  std::uint32_t ptx_version;
  std::uint32_t architecture;
  std::uint64_t source_name;
  std::uint64_t flags;
  std::uint64_t reserved;
  std::uint64_t plain_bytes;
};

template <class Header>
Header read_header(const void* bytes) {
  Header header{};
  std::memcpy(&header, bytes, sizeof(header));
  return header;
}

void require_intact(bool holds, std::string_view cause) {
  if (!holds) abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the embedded fat binary is malformed: {}", cause);
}

std::string decompress(const EntryHeader& entry, const char* payload) {
  constexpr std::uint64_t kMaxPtxBytes = std::uint64_t{1} << 30;
  if ((entry.flags & (EntryHeader::kLz4 | EntryHeader::kZstd)) == 0) return {payload, entry.payload_bytes};
  require_intact(entry.compressed_bytes <= entry.payload_bytes && entry.plain_bytes <= kMaxPtxBytes,
                 "the PTX has an impossible size");
  std::string text(entry.plain_bytes, '\0');
  const bool whole =
      (entry.flags & EntryHeader::kZstd) != 0
          ? ZSTD_decompress(text.data(), text.size(), payload, entry.compressed_bytes) == text.size()
          : std::cmp_equal(LZ4_decompress_safe(payload, text.data(), static_cast<int>(entry.compressed_bytes),
                                               static_cast<int>(text.size())),
                           text.size());
  require_intact(whole, "the PTX cannot be decompressed");
  return text;
}

struct Entry {
  EntryHeader header{};
  const char* payload = nullptr;
};

// Machine code runs only on cards of its own major version.
bool can_run(int architecture, const EntryHeader& entry) {
  if (std::cmp_greater(entry.architecture, architecture)) return false;
  return entry.kind == EntryHeader::kPtx || std::cmp_equal(entry.architecture / 10, architecture / 10);
}

}  // namespace

ModuleCode extract_code(const void* wrapper, int architecture) {
  const auto outer = read_header<Wrapper>(wrapper);
  require_intact(outer.magic == Wrapper::kMagic, "its wrapper is unknown");
  const auto container = read_header<ContainerHeader>(outer.container);
  require_intact(container.magic == ContainerHeader::kMagic, "its header is unknown");

  Entry ptx;
  Entry cubin;
  Entry too_new;  // The earliest such PTX, which has the best chance on another card.
  for (std::string_view left(outer.container + container.header_bytes, container.entry_bytes); !left.empty();) {
    require_intact(left.size() >= sizeof(EntryHeader), "an entry is truncated");
    const auto entry = read_header<EntryHeader>(left.data());
    require_intact(entry.header_bytes >= sizeof(EntryHeader) && entry.header_bytes <= left.size() &&
                       entry.payload_bytes <= left.size() - entry.header_bytes,
                   "an entry is truncated");
    const bool is_ptx = entry.kind == EntryHeader::kPtx;
    Entry& best = is_ptx ? ptx : cubin;
    const bool is_earlier = too_new.payload == nullptr || entry.architecture < too_new.header.architecture;
    if (is_ptx && !can_run(architecture, entry) && is_earlier) too_new = {entry, left.data() + entry.header_bytes};
    if ((is_ptx || entry.kind == EntryHeader::kCubin) && can_run(architecture, entry) &&
        entry.architecture > best.header.architecture)
      best = {entry, left.data() + entry.header_bytes};
    left.remove_prefix(entry.header_bytes + entry.payload_bytes);
  }
  if (ptx.payload == nullptr && too_new.payload != nullptr)
    refuse_later_target(decompress(too_new.header, too_new.payload), architecture);
  if (ptx.payload == nullptr) {
    abort_with(QC_SIM_UNSUPPORTED, "unsupported",
               "the binary holds no PTX for it; build with -arch=sm_{}, and without -rdc", architecture);
  }
  if (cubin.header.architecture > ptx.header.architecture) {
    abort_with(
        QC_SIM_UNSUPPORTED, "unsupported",
        "the card would run its machine code for sm_{0}, and the only PTX is for sm_{1}, which may be other code; "
        "build with -gencode=arch=compute_{0},code=compute_{0}",
        cubin.header.architecture, ptx.header.architecture);
  }
  ModuleCode code{decompress(ptx.header, ptx.payload)};
  code.ptx.resize(std::strlen(code.ptx.c_str()));
  if (cubin.header.architecture == ptx.header.architecture) code.cubin = decompress(cubin.header, cubin.payload);
  return code;
}

ModuleCode read_image(const void* image, int architecture) {
  const std::string_view text = static_cast<const char*>(image);
  if (text.starts_with("\177ELF"))
    unsupported("modules that are only machine code; load their PTX, or a fat binary that has it");
  if (text.size() < sizeof(ContainerHeader::kMagic) || read_header<std::uint32_t>(image) != ContainerHeader::kMagic)
    return {std::string(text)};
  const Wrapper wrapper{Wrapper::kMagic, 1, static_cast<const char*>(image)};
  return extract_code(&wrapper, architecture);
}

}  // namespace quantcheck::sim

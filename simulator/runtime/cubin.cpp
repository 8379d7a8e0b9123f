// NVIDIA does not document the sections. `ptxas -v` prints the same figures, and a test holds these to them.
#include "simulator/runtime/cubin.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "simulator/finding.hpp"

namespace quantcheck::sim {
namespace {

constexpr std::string_view kSharedSectionPrefix = ".nv.shared.";
constexpr std::string_view kInfoSectionPrefix = ".nv.info.";

// The section .nv.info is a list of these.
struct InfoHeader {
  static constexpr std::uint8_t kSizedFormat = 4;  // In the other formats, `size` is itself the value.
  static constexpr std::uint8_t kRegisterCount = 0x2f;
  static constexpr std::uint8_t kMovesRegisters = 0x54;  // In the section of one entry.

  std::uint8_t format;
  std::uint8_t attribute;
  std::uint16_t size;
};

struct RegisterCount {
  std::uint32_t symbol;
  std::int32_t registers;
};

std::string_view part_of(std::string_view bytes, std::uint64_t offset, std::uint64_t size) {
  if (offset > bytes.size() || size > bytes.size() - offset)
    abort_with(QC_SIM_BAD_INPUT, "malformed_ptx", "the machine code beside the PTX is truncated");
  return bytes.substr(offset, size);
}

template <class Record>
Record record_at(std::string_view bytes, std::uint64_t offset) {
  Record record{};
  const std::string_view part = part_of(bytes, offset, sizeof(record));
  std::memcpy(&record, part.data(), part.size());
  return record;
}

// Calls visit(attribute, offset of its value).
template <class Visit>
void for_each_attribute(std::string_view info, Visit visit) {
  for (std::uint64_t at = 0; at < info.size();) {
    const auto header = record_at<InfoHeader>(info, at);
    at += sizeof(header);
    visit(header.attribute, at);
    if (header.format == InfoHeader::kSizedFormat) at += header.size;
  }
}

class ElfFile {
 public:
  explicit ElfFile(std::string_view file) : file_(file), header_(record_at<Elf64_Ehdr>(file, 0)) {
    for (std::uint64_t i = 0; i < header_.e_shnum; ++i)
      sections.push_back(record_at<Elf64_Shdr>(file, header_.e_shoff + i * sizeof(Elf64_Shdr)));
  }

  [[nodiscard]] std::string_view contents(const Elf64_Shdr& section) const {
    return part_of(file_, section.sh_offset, section.sh_size);
  }
  [[nodiscard]] std::string name_of(const Elf64_Shdr& section) const {
    return text(header_.e_shstrndx, section.sh_name);
  }
  [[nodiscard]] std::string text(std::size_t table, std::uint64_t offset) const {
    const std::string_view names = table < sections.size() ? contents(sections[table]) : "";
    return std::string(part_of(names, offset, names.find('\0', offset) - offset));
  }
  // An empty one if there is none.
  [[nodiscard]] Elf64_Shdr section_named(std::string_view name) const {
    const auto found =
        std::ranges::find_if(sections, [&](const Elf64_Shdr& section) { return name_of(section) == name; });
    return found == sections.end() ? Elf64_Shdr{} : *found;
  }

  std::vector<Elf64_Shdr> sections;

 private:
  std::string_view file_;
  Elf64_Ehdr header_;
};

}  // namespace

Cubin read_cubin(std::string_view file) {
  const ElfFile elf(file);
  const Elf64_Shdr symbol_table = elf.section_named(".symtab");
  const std::string_view symbols = elf.contents(symbol_table);
  Cubin cubin;
  for (std::uint64_t at = 0; at < symbols.size(); at += sizeof(Elf64_Sym)) {
    const auto symbol = record_at<Elf64_Sym>(symbols, at);
    if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT)
      cubin.variable_offsets[elf.text(symbol_table.sh_link, symbol.st_name)] = symbol.st_value;
  }

  const std::string_view info = elf.contents(elf.section_named(".nv.info"));
  for_each_attribute(info, [&](std::uint8_t attribute, std::uint64_t at) {
    if (attribute != InfoHeader::kRegisterCount) return;
    const auto count = record_at<RegisterCount>(info, at);
    const auto symbol = record_at<Elf64_Sym>(symbols, count.symbol * sizeof(Elf64_Sym));
    cubin.entries[elf.text(symbol_table.sh_link, symbol.st_name)].registers = count.registers;
  });

  // From sm_90 on, each entry's section begins with the driver's share.
  const bool includes_reserved = elf.section_named(".nv.shared.reserved.0").sh_name != 0;
  for (const Elf64_Shdr& section : elf.sections) {
    const std::string name = elf.name_of(section);
    if (name.starts_with(kInfoSectionPrefix)) {
      for_each_attribute(elf.contents(section), [&](std::uint8_t attribute, std::uint64_t) {
        if (attribute == InfoHeader::kMovesRegisters)
          cubin.entries[name.substr(kInfoSectionPrefix.size())].moves_registers = true;
      });
    }
    if (!name.starts_with(kSharedSectionPrefix)) continue;
    const auto entry = cubin.entries.find(name.substr(kSharedSectionPrefix.size()));
    if (entry == cubin.entries.end()) continue;
    const std::uint64_t reserved = includes_reserved ? std::min(kReservedSharedBytes, section.sh_size) : 0;
    entry->second.static_shared_bytes = section.sh_size - reserved;
  }
  return cubin;
}

}  // namespace quantcheck::sim

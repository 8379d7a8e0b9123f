#include "io/safetensors.hpp"

#include <unistd.h>

#include "io/files.hpp"
#include "reference/tests/support.hpp"

namespace quantcheck {
namespace {

class Safetensors : public testing::Test {
 protected:
  ~Safetensors() override { std::filesystem::remove(path); }

  SafetensorsFile open(const std::string& bytes) const {
    write_file_atomically(path, bytes);
    return SafetensorsFile(path);
  }

  static std::string with_header(const std::string& header, std::size_t data_bytes) {
    const std::uint64_t length = header.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + std::string(data_bytes, '\0');
  }

  std::filesystem::path path = testing::TempDir() + fmt::format("quantcheck-{}.safetensors", getpid());
  TensorMap tensors{{"half", to_tensor(DType::kF16, random_values(3, 5))},
                    {"bytes", to_tensor(DType::kU8, Indices{1, 2, 3})},
                    {"empty", Tensor({DType::kF32, {0, 4}})}};
};

TEST_F(Safetensors, RoundTrip) {
  const Metadata metadata{{"note", "\"é\"\n"}};
  const SafetensorsFile file = open(serialize_safetensors(tensors, metadata));
  EXPECT_EQ(file.read_all(), tensors);
  EXPECT_EQ(file.metadata(), metadata);
}

TEST_F(Safetensors, EveryTruncationIsRefusedByName) {
  const std::string whole = serialize_safetensors(tensors, {});
  for (std::size_t length = 0; length < whole.size(); ++length)
    EXPECT_THAT([&] { open(whole.substr(0, length)); }, Rejects(path)) << length;
}

TEST_F(Safetensors, MalformedHeadersAreRefused) {
  const auto entry = [](const std::string& dtype, const std::string& shape, const std::string& offsets) {
    return fmt::format(R"({{"dtype": {}, "shape": {}, "data_offsets": {}}})", dtype, shape, offsets);
  };
  const std::string good = entry("\"U8\"", "[4]", "[0, 4]");
  EXPECT_EQ(open(with_header(R"({"t": )" + good + "}", 4)).read("t").size(), 4);
  for (const std::string& bad :
       {entry("\"U7\"", "[4]", "[0, 4]"), entry("8", "[4]", "[0, 4]"), entry("\"U8\"", "[5]", "[0, 4]"),
        entry("\"U8\"", "[-4]", "[0, 4]"), entry("\"U8\"", "[4.5]", "[0, 4]"), entry("\"U8\"", "[4]", "[4, 0]"),
        entry("\"U8\"", "[4]", "[0]"), entry("\"U8\"", "[4]", "[-4, 0]"),
        entry("\"U8\"", "[4294967296, 4294967296]", "[0, 0]"), std::string("{}"), std::string("7")}) {
    EXPECT_THAT([&] { open(with_header(R"({"t": )" + bad + "}", 4)); }, Rejects("'t'")) << bad;
  }
  for (const std::string& header :
       {std::string("[]"), std::string("{"), std::string(100000, '['), fmt::format(R"({{"a": {0}, "b": {0}}})", good),
        fmt::format(R"({{"__metadata__": {{"a": 1}}, "t": {}}})", good)}) {
    EXPECT_THAT([&] { open(with_header(header, 4)); }, Rejects(path)) << header.substr(0, 80);
  }
  EXPECT_THAT([&] { open(std::string(16, '\xff')); }, Rejects("header"));
}

TEST(AtomicFile, LeavesTheTargetOfALinkWholeUntilItIsCommitted) {
  const std::filesystem::path link = testing::TempDir() + "atomic-link-" + std::to_string(getpid());
  const std::filesystem::path target = link.string() + "-target";
  write_file_atomically(target, "old");
  std::filesystem::create_symlink(target, link);
  AtomicFile{link}.write_at(0, "abandoned");
  EXPECT_EQ(read_file(target), "old");
  write_file_atomically(link, "new");
  EXPECT_TRUE(std::filesystem::is_symlink(link));
  EXPECT_EQ(read_file(target), "new");
  for (const std::filesystem::path& file : {link, target}) std::filesystem::remove(file);
}

}  // namespace
}  // namespace quantcheck

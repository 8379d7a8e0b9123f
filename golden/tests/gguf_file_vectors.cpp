// Holds the decoding of GGUF's blocks, the reader of its files and `dequantize` to the vectors in gguf/.
#include <set>

#include "checkpoint/gguf/model.hpp"
#include "device/process.hpp"
#include "device/runner/testing.hpp"
#include "golden/tests/vector_file.hpp"
#include "io/scratch_folder.hpp"
#include "properties/judges/exact.hpp"

namespace quantcheck {
namespace {

std::set<std::filesystem::path> gguf_containers() {
  std::set<std::filesystem::path> files;
  for (const std::filesystem::path& file : std::filesystem::directory_iterator(vectors_root() / "gguf")) {
    if (file.extension() == ".gguf" && !file.filename().string().starts_with('.')) files.insert(file);
  }
  return files;
}

// In the form of the vectors' .json files. Arrays are cut as the reader cuts them.
nlohmann::json gguf_listing(const gguf::File& file) {
  nlohmann::json listing{{"version", file.version},
                         {"alignment", file.alignment},
                         {"data_start", file.data_start},
                         {"metadata", nlohmann::json::array()},
                         {"tensors", nlohmann::json::array()}};
  for (const gguf::Pair& pair : file.metadata) {
    std::vector<int> types{static_cast<int>(pair.type)};
    if (pair.count) types.insert(types.begin(), static_cast<int>(gguf::ValueType::kArray));
    listing["metadata"].push_back({{"key", pair.key.text}, {"type", types}, {"value", nlohmann::json(pair.value)}});
  }
  for (const gguf::TensorInfo& tensor : file.tensors) {
    listing["tensors"].push_back({{"name", tensor.name.text},
                                  {"type", tensor.type.id},
                                  {"dims", Shape(tensor.shape.rbegin(), tensor.shape.rend())},
                                  {"offset", tensor.offset},
                                  {"bytes", tensor.bytes().value_or(-1)}});
  }
  return listing;
}

TEST(Vectors, GgufBlocksDecodeToTheSameBits) {
  for (const gguf::BlockType& type : gguf::weight_types()) {
    const SafetensorsFile file(vectors_root() / "gguf" / fmt::format("{}.safetensors", type.name));
    EXPECT_EQ(file.metadata().at("type_id"), std::to_string(type.id));
    EXPECT_EQ(file.metadata().at("type"), gguf::tensor_type(type.id).name);
    for (const std::string prefix : {"", "random."}) {
      SCOPED_TRACE(fmt::format("{}: {}dequant", type.name, prefix));
      const Tensor blocks = file.read(prefix + "blocks");
      const Tensor expected = file.read(prefix + "dequant");
      expect_same_bits("dequant", as_f32(gguf::dequantize(type, blocks)), expected);
      // The judges take the codes and scales.
      const Floats from_fields = dequantize(gguf::decode(type, blocks), kSingleFormat).transpose();
      expect_same_bits("dequant", as_f32(from_fields), expected);
    }
  }
}

TEST(Vectors, GgufHeadersAreReadAsUpstreamReadsThem) {
  ASSERT_FALSE(gguf_containers().empty());
  for (std::filesystem::path path : gguf_containers()) {
    const gguf::Model model(path);
    EXPECT_TRUE(model.remarks.empty()) << path;
    nlohmann::json expected = nlohmann::json::parse(read_file(path.replace_extension(".json")));
    for (nlohmann::json& pair : expected.at("metadata")) {
      nlohmann::json& value = pair.at("value");
      if (value.is_array() && std::ssize(value) > gguf::kKeptElements)
        value.erase(value.begin() + gguf::kKeptElements, value.end());
    }
    EXPECT_EQ(gguf_listing(model.files.at(0)), expected) << path;
  }
}

TEST(Vectors, GgufFilesDequantizeToTheSameBits) {
  ASSERT_FALSE(gguf_containers().empty());
  const ScratchFolder scratch;
  const std::string output = scratch / "weights.safetensors";
  for (std::filesystem::path path : gguf_containers()) {
    const auto [ending, text] = run_and_transcribe({{built_installation().program, "dequantize", path, "-o", output}});
    ASSERT_EQ(ending.code, 0) << text;
    const TensorMap expected = SafetensorsFile(path.replace_extension(".expected.safetensors")).read_all();
    EXPECT_TRUE(SafetensorsFile(output).read_all() == expected) << path;
  }
}

}  // namespace
}  // namespace quantcheck

// Encoding tensor maps, with the checks of their arguments that cuda.h describes.
#include <cstring>

#include "simulator/machine/tensor_map.hpp"
#include "simulator/runtime/driver.hpp"

namespace quantcheck::sim {
namespace {

// The real driver gives only a code. A program may expect that, so the cause is a warning.
void require_valid_map(Device& device, const char* function, std::string_view fault) {
  if (fault.empty()) return;
  device.report.add({.severity = QC_SIM_WARNING,
                     .kind = "bad_descriptor",
                     .detail = fmt::format("the tensor map is refused: {}", fault),
                     .kernel = function});
  throw ApiError(cudaErrorInvalidValue);
}

// Calls change(map) on a copy, and keeps that if it is valid. It may return a fault of its own.
template <class Change>
CUresult change_map(const char* function, CUtensorMap* result, Change change) {
  return as_driver([&] {
    return api(function, [&](Device& device) {
      require_argument(device.settings.card.architecture >= kHopper, cudaErrorNotSupported);
      const bool is_aligned = result != nullptr && reinterpret_cast<std::uintptr_t>(result) % kTensorMapAlignment == 0;
      require_valid_map(device, function, is_aligned ? "" : "the map itself must lie at a multiple of 64 bytes");
      TensorMap map{};
      require_valid_map(device, function, change(map));
      require_valid_map(device, function, map.find_fault());
      std::memcpy(static_cast<void*>(result), &map, sizeof(map));
    });
  });
}

// A value that is out of range stays so.
std::uint8_t narrowed(std::uint32_t value) { return std::min<std::uint32_t>(value, UINT8_MAX); }

TensorMap::Element element_of(CUtensorMapDataType type) {
  if (type == CU_TENSOR_MAP_DATA_TYPE_FLOAT64) return TensorMap::kF64;
  if (type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16) return TensorMap::kBF16;
  if (type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ) return TensorMap::kF32Ftz;
  return static_cast<TensorMap::Element>(narrowed(type));
}

CUresult encode_tiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                      const cuuint64_t* sizes, const cuuint64_t* pitches, const cuuint32_t* box,
                      const cuuint32_t* steps, CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                      CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return change_map("cuTensorMapEncodeTiled", result, [&](TensorMap& map) -> std::string_view {
    if (rank == 0 || rank > kMaxTensorRank) return "its rank must be from 1 to 5";
    if (sizes == nullptr || box == nullptr || steps == nullptr || (pitches == nullptr && rank > 1))
      return "one of its arrays is null";
    if (narrowed(promotion) > CU_TENSOR_MAP_L2_PROMOTION_L2_256B) return "there is no such L2 promotion";
    map = {.address = reinterpret_cast<std::uintptr_t>(address),
           .last_dimension = narrowed(rank - 1),
           .element = element_of(type),
           .interleave = static_cast<TensorMap::Interleave>(narrowed(interleave)),
           .swizzle = narrowed(swizzle),
           .fills_with_nan = narrowed(fill)};
    for (cuuint32_t dimension = 0; dimension < rank; ++dimension) {
      if (sizes[dimension] - 1 > UINT32_MAX) return "each size must be from 1 to 2^32";
      map.last_indices[dimension] = sizes[dimension] - 1;
    }
    std::copy_n(pitches, rank - 1, map.pitches.begin());
    std::copy_n(box, rank, map.box.begin());
    std::copy_n(steps, rank, map.steps.begin());
    return "";
  });
}

CUresult replace_address(CUtensorMap* result, void* address) {
  return change_map("cuTensorMapReplaceAddress", result, [&](TensorMap& map) -> std::string_view {
    std::memcpy(&map, static_cast<const void*>(result), sizeof(map));
    map.address = reinterpret_cast<std::uintptr_t>(address);
    return "";
  });
}

}  // namespace

void add_tensor_map_functions(DriverTable& table) {
  QC_DRIVER_FUNCTION(cuTensorMapEncodeTiled, encode_tiled);
  QC_DRIVER_FUNCTION(cuTensorMapReplaceAddress, replace_address);
}

}  // namespace quantcheck::sim

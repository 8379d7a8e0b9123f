# What `cmake --install` puts down. The build folder has the same layout, so the program finds its files in either.
include(CMakePackageConfigHelpers)

file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${PROJECT_SOURCE_DIR}" include/*)
foreach(header IN LISTS headers)
  configure_file(${header} ${header} COPYONLY)
endforeach()

# The headers of PyTorch that launchers include.
foreach(header
    torch/all.h torch/extension.h torch/library.h torch/script.h torch/torch.h torch/types.h torch/python.h
    ATen/ATen.h ATen/Dispatch.h ATen/Tensor.h ATen/core/Tensor.h ATen/cuda/CUDAContext.h ATen/cuda/Exceptions.h
    c10/core/ScalarType.h c10/cuda/CUDAException.h c10/cuda/CUDAGuard.h c10/cuda/CUDAStream.h
    c10/util/BFloat16.h c10/util/Exception.h c10/util/Float4_e2m1fn_x2.h c10/util/Float8_e4m3fn.h c10/util/Float8_e4m3fnuz.h
    c10/util/Float8_e5m2.h c10/util/Float8_e5m2fnuz.h c10/util/Float8_e8m0fnu.h c10/util/Half.h
    c10/util/Optional.h pybind11/pybind11.h)
  file(CONFIGURE OUTPUT "${QUANTCHECK_TORCH_DIR}/${header}" CONTENT "#include <quantcheck/torch/extension.hpp>\n")
endforeach()

# Those of its stable interface.
set(stable_headers accelerator c/shim device library macros ops tensor version)
list(TRANSFORM stable_headers PREPEND csrc/stable/)
set(header_only_headers
    version macros/Macros core/DeviceType core/Dispatch core/Layout core/MemoryFormat core/ScalarType
    util/BFloat16 util/Exception util/Float4_e2m1fn_x2 util/Float8_e4m3fn util/Float8_e4m3fnuz util/Float8_e5m2
    util/Float8_e5m2fnuz util/Float8_e8m0fnu util/Half util/HeaderOnlyArrayRef util/shim_utils)
list(TRANSFORM header_only_headers PREPEND headeronly/)
foreach(header IN LISTS stable_headers header_only_headers ITEMS csrc/inductor/aoti_torch/c/shim)
  file(CONFIGURE OUTPUT "${QUANTCHECK_TORCH_DIR}/torch/${header}.h" CONTENT "#include <quantcheck/torch/stable.hpp>\n")
endforeach()

set(package_dir lib/cmake/quantcheck)
configure_file(cmake/quantcheck-config.cmake ${package_dir}/quantcheck-config.cmake COPYONLY)
write_basic_package_version_file(${package_dir}/quantcheck-config-version.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

set(plugins cpu_kernels cpu_baselines)
if(QUANTCHECK_CUDA)
  list(APPEND plugins cuda_kernels hopper_kernels cuda_baselines)
endif()
# So that they find the toolkit's libraries on a GPU.
set_target_properties(${plugins} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS quantcheck DESTINATION bin)
install(TARGETS ${plugins} DESTINATION lib/quantcheck)
install(FILES "${QUANTCHECK_LIBRARY_DIR}/gpu_report.json" DESTINATION lib/quantcheck OPTIONAL)

install(DIRECTORY "${PROJECT_BINARY_DIR}/include/quantcheck" DESTINATION include)
install(DIRECTORY "${PROJECT_BINARY_DIR}/${package_dir}" DESTINATION lib/cmake)

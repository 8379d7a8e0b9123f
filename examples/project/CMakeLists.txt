# Another project, whose kernels are ctest cases. After `cmake --install build --prefix PREFIX`:
#   cmake -S examples/project -B my-build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build my-build
#   ctest --test-dir my-build --label-exclude gpu
cmake_minimum_required(VERSION 3.25)
project(MyKernels LANGUAGES CXX)

find_package(quantcheck REQUIRED)
enable_testing()

quantcheck_add_test(NAME shuffle SOURCES ../shuffle_plugin.cu DEVICE both SEED 7 LEVEL quick)

# A plug-in that the project builds itself.
add_library(packer MODULE ../host_plugin.cpp)
target_compile_features(packer PRIVATE cxx_std_20)
target_link_libraries(packer PRIVATE quantcheck::headers)
quantcheck_add_test(NAME packer SOURCES packer)

# The simulator's yardstick, built as its first lines say and so without the project's flags.
set_directory_properties(PROPERTIES COMPILE_OPTIONS "")
set(CMAKE_CUDA_FLAGS_RELEASE -O2)
add_executable(gemv_speed gemv_speed.cu)
target_compile_options(gemv_speed PRIVATE -lineinfo)
set_target_properties(gemv_speed PROPERTIES CUDA_STANDARD 17 CUDA_ARCHITECTURES 80 EXPORT_COMPILE_COMMANDS OFF)

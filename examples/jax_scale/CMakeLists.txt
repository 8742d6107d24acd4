cmake_minimum_required(VERSION 3.24)
project(jax_scale LANGUAGES CXX CUDA)

set(CMAKE_CXX_STANDARD 17)
find_package(CUDAToolkit REQUIRED)
find_package(Python REQUIRED COMPONENTS Interpreter)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jax; print(jax.ffi.include_dir())"
  OUTPUT_VARIABLE XLA_HEADERS
  OUTPUT_STRIP_TRAILING_WHITESPACE
  COMMAND_ERROR_IS_FATAL ANY)

add_library(scale SHARED csrc/handlers.cpp csrc/kernel.cu)
target_include_directories(scale SYSTEM PRIVATE "${XLA_HEADERS}")
set_target_properties(scale PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
target_link_libraries(scale PRIVATE CUDA::cudart)
install(TARGETS scale LIBRARY DESTINATION jax_scale)

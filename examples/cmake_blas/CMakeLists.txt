cmake_minimum_required(VERSION 3.24)
project(cmake_blas LANGUAGES CXX CUDA)

find_package(CUDAToolkit REQUIRED)

add_library(linear SHARED csrc/linear_cpu.cpp csrc/linear_gpu.cu)
target_link_libraries(linear PRIVATE CUDA::cublas)
install(TARGETS linear LIBRARY DESTINATION cmake_blas)

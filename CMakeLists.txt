# Builds the CPU kernel. Where it cannot be built, the package installs with a note of why.
cmake_minimum_required(VERSION 3.18)
project(gesr_jax LANGUAGES NONE)

option(GESR_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer" OFF)
option(GESR_CUDA "Build the CUDA kernels too" OFF)
set(GESR_CUDA_ARCHITECTURES 75 80 90 CACHE STRING "The GPUs to build them for, oldest first")

# With the extra [cuda], the CUDA kernels are compiled from these on first use.
install(DIRECTORY kernels/src DESTINATION gesr_jax/kernels)

macro(install_without_kernel reason)
  message(WARNING "gesr-jax will use its slower JAX backend: ${reason}")
  file(WRITE "${CMAKE_BINARY_DIR}/not_built.txt" "${reason}")
  install(FILES "${CMAKE_BINARY_DIR}/not_built.txt" DESTINATION gesr_jax/kernels)
  return()
endmacro()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  install_without_kernel("no working C++ compiler was found when it was installed")
endif()
enable_language(CXX)
if(MSVC OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang")
  install_without_kernel("it needs GCC or Clang, and was installed with ${CMAKE_CXX_COMPILER_ID}")
endif()

if(NOT XLA_INCLUDE_DIR)
  find_package(Python REQUIRED COMPONENTS Interpreter)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0])"
    OUTPUT_VARIABLE jaxlib_folder OUTPUT_STRIP_TRAILING_WHITESPACE)
  set(XLA_INCLUDE_DIR "${jaxlib_folder}/include")
endif()
if(NOT EXISTS "${XLA_INCLUDE_DIR}/xla/ffi/api/ffi.h")
  install_without_kernel("jaxlib's headers were not found when it was installed")
endif()

# Old compilers lack the C++17 of jaxlib's headers, or the vector built-ins of the kernel's.
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_REQUIRED_INCLUDES "${XLA_INCLUDE_DIR}" "${PROJECT_SOURCE_DIR}/kernels/src/cpu")
set(CMAKE_REQUIRED_DEFINITIONS -DGESR_ISA=baseline)
include(CheckIncludeFiles)
check_include_files("xla/ffi/api/ffi.h;simd.h" GESR_COMPILER_IS_RECENT LANGUAGE CXX)
if(NOT GESR_COMPILER_IS_RECENT)
  unset(GESR_COMPILER_IS_RECENT CACHE)  # so that a mended build is checked again
  install_without_kernel(
    "its compiler, ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}, could not read its headers, and is probably too old")
endif()

add_subdirectory(kernels)

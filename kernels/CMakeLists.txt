set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
# No -ffast-math: an undefined formula is recognised by its NaN.
add_compile_options(-Wall -Wextra -fno-math-errno -ffp-contract=fast)
if(GESR_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(gesr_cpu SHARED src/cpu/ffi.cc)
target_include_directories(gesr_cpu SYSTEM PRIVATE "${XLA_INCLUDE_DIR}")
set_target_properties(gesr_cpu PROPERTIES PREFIX "lib" SUFFIX ".so" WINDOWS_EXPORT_ALL_SYMBOLS ON)

# Rows are vectorised by hand. The other loops are so short that the compiler's vectors slow them down.
function(add_machine name vector_bytes)
  add_library(machine_${name} OBJECT src/cpu/machine.cc)
  target_compile_definitions(machine_${name} PRIVATE GESR_ISA=${name} GESR_VECTOR_BYTES=${vector_bytes})
  target_compile_options(machine_${name} PRIVATE -fno-tree-vectorize -fno-tree-slp-vectorize ${ARGN})
  target_sources(gesr_cpu PRIVATE $<TARGET_OBJECTS:machine_${name}>)
endfunction()

add_machine(baseline 16)
include(CheckCXXSymbolExists)
check_cxx_symbol_exists(__x86_64__ "" GESR_X86)
if(GESR_X86)
  add_machine(avx2 32 -mavx2 -mfma)
  add_machine(avx512 64 -mavx2 -mfma -mavx512f -mavx512dq -mavx512vl -mavx512bw)
  target_compile_definitions(gesr_cpu PRIVATE GESR_X86_VARIANTS)
endif()

install(TARGETS gesr_cpu LIBRARY DESTINATION gesr_jax/kernels RUNTIME DESTINATION gesr_jax/kernels)

# nvcc is called directly, since CMake's CUDA language does not find its way round NVIDIA's wheels.
# gesr_jax/kernels/nvcc.py has the same flags.
if(GESR_CUDA)
  find_program(GESR_NVCC nvcc HINTS /usr/local/cuda/bin REQUIRED)
  get_filename_component(nvcc_folder "${GESR_NVCC}" DIRECTORY)
  foreach(architecture IN LISTS GESR_CUDA_ARCHITECTURES)
    list(APPEND targets "-gencode=arch=compute_${architecture},code=sm_${architecture}")
    set(newest "-gencode=arch=compute_${architecture},code=compute_${architecture}")  # for later GPUs
  endforeach()
  file(GLOB_RECURSE headers src/*.h)
  add_custom_command(
    OUTPUT libgesr_cuda.so
    COMMAND "${GESR_NVCC}" -std=c++17 -O2 -shared -ftz=true -lineinfo --threads 0 --resource-usage
            -Xcompiler=-fPIC,-fvisibility=hidden -isystem "${XLA_INCLUDE_DIR}" "-L${nvcc_folder}/../lib"
            ${targets} ${newest} "${CMAKE_CURRENT_SOURCE_DIR}/src/warp/cuda.cu" -o libgesr_cuda.so
    DEPENDS src/warp/cuda.cu ${headers} VERBATIM)
  add_custom_target(gesr_cuda ALL DEPENDS libgesr_cuda.so)
  install(FILES "${CMAKE_CURRENT_BINARY_DIR}/libgesr_cuda.so" DESTINATION gesr_jax/kernels)
endif()

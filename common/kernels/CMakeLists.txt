add_library(mu_kernels STATIC
  arena.c average.c compute.c dispatch.c expert.c kernels.c matrix.c plan.c pool.c product.c
  quantized.c reduce.c wave.c
  reference/folds.c reference/quantized.c reference/reference.c reference/updates.c)
target_link_libraries(mu_kernels PUBLIC mu_tensor)

# Only these files get an instruction set's flags, so that one binary runs on every CPU.
function(muster_kernel_set flags)
  target_sources(mu_kernels PRIVATE ${ARGN})
  set_source_files_properties(${ARGN} PROPERTIES COMPILE_OPTIONS "${flags}")
endfunction()

if(CMAKE_SYSTEM_PROCESSOR MATCHES "^(x86_64|AMD64|amd64)$")
  muster_kernel_set("-mavx2;-mfma;-mf16c"
    avx2/activate.c avx2/folds.c avx2/int8.c avx2/multiply.c avx2/probes.c avx2/quantized.c
    avx2/rows.c avx2/updates.c)
  set(vnni_flags -mavx512f -mavx512bw -mavx512vnni)
  set(bf16_flags ${vnni_flags} -mavx512bf16)
  if(MUSTER_AVX512_EMULATION) # the flags that tests/foreign has in their place
    set(vnni_flags ${MUSTER_AVX512_EMULATION})
    set(bf16_flags ${MUSTER_AVX512_EMULATION})
    set_source_files_properties(dispatch.c PROPERTIES COMPILE_DEFINITIONS MU_AVX512_EMULATED)
  endif()
  muster_kernel_set("${vnni_flags}"
    avx512/folds.c avx512/probes.c avx512/quantized.c avx512/updates.c)
  muster_kernel_set("${bf16_flags}" avx512/multiply.c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "^(aarch64|arm64)$")
  muster_kernel_set("" neon/int8.c neon/multiply.c neon/probes.c neon/quantized.c neon/rows.c)
  muster_kernel_set(-march=armv8.2-a+dotprod neon/dotprod.c)
endif()

# A training step gives the same bits whether or not the CPU can fuse a multiply with an add.
set_property(SOURCE reference/updates.c avx2/updates.c avx512/updates.c
  APPEND PROPERTY COMPILE_OPTIONS -ffp-contract=off)

# Tracking their variables for a debugger would take most of their time to compile.
set_property(SOURCE quantized.c avx2/multiply.c avx2/quantized.c avx512/quantized.c
  neon/dotprod.c neon/multiply.c neon/quantized.c APPEND PROPERTY COMPILE_OPTIONS -g1)

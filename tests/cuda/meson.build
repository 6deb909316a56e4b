# The tests that need a GPU. Without one, they say "skipped".
if with_nvcc
  unit_tests += ['cuda/kernels']
  kernels = static_library('kernels', nvcc.process('kernels.cu'), link_language: 'cpp', build_by_default: false)
  test_extras += {'cuda/kernels': declare_dependency(link_with: kernels, dependencies: cuda_dep)}
endif

if cuda_dep.found()
  subdir('buffers')
endif

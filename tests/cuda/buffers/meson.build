# The tests of device buffers need no kernel. They are compiled once and linked twice: with the CUDA runtime, where
# they are skipped without a GPU, and with a stand-in for it. Each file's cases run in a process of their own.
buffer_tests = ['messages', 'regions', 'relay', 'processes']

buffer_sources = []
foreach name : buffer_tests + ['stock']
  buffer_sources += name + '_test.cpp'
endforeach
buffers_combined = custom_target(
  input: buffer_sources,
  output: 'combined.cpp',
  depfile: 'combined.d',
  command: [python, files('../../project/combine.py'), '@OUTPUT@', '@DEPFILE@', '@INPUT@'],
)
cuda_headers = cuda_dep.partial_dependency(compile_args: true, includes: true)
buffer_cases = static_library('buffer_cases', buffers_combined, dependencies: [test_dep, cuda_headers])

buffer_programs = {}
foreach prefix, runtime : {'cuda/buffers': [[], cuda_dep], 'cuda-stand-in': ['stand_in.cpp', cuda_headers]}
  program = executable(
    prefix.underscorify() + '_test',
    runtime[0],
    dependencies: [test_dep, runtime[1]],
    link_whole: buffer_cases,
    link_with: test_main,
  )
  buffer_programs += {prefix: program}
  foreach name : buffer_tests
    test(prefix / name, program, args: 'cuda/buffers/@0@: *'.format(name), timeout: 300)
  endforeach
endforeach

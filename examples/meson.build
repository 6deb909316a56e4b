# Each file is a program and runs as a test. They are optimised, so that the tests cover such a build too,
# except for those on Asio, which are slow to compile.
on_asio = ['rpc_server']
# The sanitizers see more without the optimiser, and make it slow.
optimised = get_option('b_sanitize') == 'none' ? ['optimization=2'] : []

# These two are built once and unoptimised, to save time. The sanitizers would also report MPI's own leaks.
unsanitized = get_option('b_sanitize') == 'none'
jacobi_dep = ucxx_dep
foreach macro, optional : {'-DWITH_TCP': asio_dep, '-DWITH_MPI': mpi_dep, '-DWITH_PMIX': pmix_dep}
  if optional.found()
    jacobi_dep = declare_dependency(compile_args: macro, dependencies: [jacobi_dep, optional])
  endif
endforeach
jacobi = executable('jacobi', 'jacobi.cpp', dependencies: jacobi_dep, build_by_default: unsanitized)
key_value = executable('key_value', 'key_value.cpp', dependencies: ucxx_dep, build_by_default: unsanitized)
if unsanitized
  test('examples/jacobi', jacobi, timeout: 120)
  test('examples/key_value', key_value, timeout: 120)
endif

foreach file : run_command(list_cpp, meson.current_source_dir(), check: true).stdout().split()
  name = fs.stem(file)
  if name in ['jacobi', 'key_value']
    continue
  elif name not in on_asio
    program = executable(name, file, dependencies: ucxx_dep, override_options: optimised)
  elif asio_dep.found()
    program = executable(name, file, dependencies: [ucxx_dep, asio_dep])
  else
    continue
  endif
  test('examples' / name, program, timeout: 120)
endforeach

foreach file : with_nvcc ? run_command(list_cu, meson.current_source_dir(), check: true).stdout().split() : []
  name = fs.stem(file)
  test('examples' / name, executable(name, nvcc.process(file), dependencies: cuda_dep, link_language: 'cpp'), timeout: 120)
endforeach

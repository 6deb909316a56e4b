# Each file is a program and runs as a test. They are optimised, so that the tests cover such a build too,
# except for those on Asio, which are slow to compile.
on_asio = ['rpc_server']
# The sanitizers see more without the optimiser, and make it slow.
optimised = get_option('b_sanitize') == 'none' ? ['optimization=2'] : []

foreach file : run_command(list_cpp, meson.current_source_dir(), check: true).stdout().split()
  name = fs.stem(file)
  if name not in on_asio
    program = executable(name, file, dependencies: ucxx_dep, override_options: optimised)
  elif asio_dep.found()
    program = executable(name, file, dependencies: [ucxx_dep, asio_dep])
  else
    continue
  endif
  test('examples' / name, program, timeout: 120)
endforeach

# Each file is a program and runs as a test. They are optimised, so that the tests cover such a build too,
# except for those on Asio, which are slow to compile.
on_asio = ['rpc_server']

foreach file : run_command(list_cpp, meson.current_source_dir(), check: true).stdout().split()
  name = fs.stem(file)
  if name not in on_asio
    program = executable(name, file, dependencies: ucxx_dep, override_options: ['optimization=2'])
  elif asio_dep.found()
    program = executable(name, file, dependencies: [ucxx_dep, asio_dep])
  else
    continue
  endif
  test('examples' / name, program, timeout: 120)
endforeach

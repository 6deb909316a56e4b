# Each file is a program and runs as a test. They are optimised, so that the tests cover such a build too.
foreach file : run_command(list_cpp, meson.current_source_dir(), check: true).stdout().split()
  name = fs.stem(file)
  program = executable(name, file, dependencies: ucxx_dep, override_options: ['optimization=2'])
  test('examples' / name, program, timeout: 120)
endforeach

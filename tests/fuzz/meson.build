# libFuzzer comes with Clang, and finds little without the sanitizers: scripts/sanitize builds this.
if meson.get_compiler('cpp').get_id() == 'clang' and get_option('b_sanitize').contains('address')
  fuzz = executable(
    'fuzz',
    'main.cpp',
    include_directories: '..',
    dependencies: [ucxx_dep, asio_dep],
    cpp_args: ['-fsanitize=fuzzer', '-fsanitize-coverage-ignorelist=' + meson.current_source_dir() / 'no-coverage.txt'],
    link_args: ['-fsanitize=fuzzer', '-Wl,--wrap=_ZnwmSt11align_val_t'],
    override_options: ['optimization=1'],
  )

  runs_of = {
    'addresses': 3000,
    'batons': 2000,
    'callers': 800,
    'datagrams': 2000,
    'frames': 1200,
    'hellos': 2000,
    'keys': 200,
    'meetings': 300,
    'rings': 2000,
    'streams': 600,
  }
  foreach target, runs : runs_of
    test('fuzz' / target, find_program('run'), args: [fuzz, target, '-runs=@0@'.format(runs)], timeout: 300)
  endforeach
endif

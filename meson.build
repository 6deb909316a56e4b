project(
  'ucxx-hpp',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'warning_level=2'],
)

ucxx_dep = declare_dependency(include_directories: 'include')
meson.override_dependency('ucxx-hpp', ucxx_dep)

install_subdir('include/ucxx', install_dir: get_option('includedir'))
import('pkgconfig').generate(
  name: 'ucxx-hpp',
  description: 'Header-only C++20 communication library',
  install_dir: get_option('datadir') / 'pkgconfig',
)

# A project that embeds this one wants the headers alone.
if meson.is_subproject()
  subdir_done()
endif

add_project_arguments('-Wconversion', language: 'cpp')

# Gives every test the same environment, whatever the caller's holds.
add_test_setup('clean', exe_wrapper: find_program('tests/support/clean-env'), is_default: true)

fs = import('fs')

# Header-only. Without it, whatever uses TCP is left out.
boost_dep = dependency('boost', version: '>=1.81', required: get_option('asio'), include_type: 'system')
asio_dep = boost_dep.found() ? declare_dependency(dependencies: [boost_dep, dependency('threads')]) : boost_dep

# Given a folder, prints the names of its .cpp files. A new file is found at the next configuration.
list_cpp = ['sh', '-c', 'ls "$0" | sed -n "/[.]cpp$/p"']

foreach part : ['tools', 'examples', 'tests', 'benchmarks']
  if get_option(part) and fs.exists(part / 'meson.build')
    subdir(part)
  endif
endforeach

cli11_dep = dependency('CLI11', version: '>=2.1', include_type: 'system', default_options: ['werror=false'])

if not asio_dep.found()
  error('The tools need Boost 1.81 or later. Install it, or configure with -Dtools=false.')
endif

sources = []
foreach file : run_command(list_cpp, meson.current_source_dir() / 'info', check: true).stdout().split()
  sources += 'info' / file
endforeach
ucxx_info = executable('ucxx-info', sources, dependencies: [ucxx_dep, asio_dep, cli11_dep], install: true)

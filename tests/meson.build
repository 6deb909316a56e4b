# Each NAME is NAME_test.cpp. The suites' own build files add to these three lists.
unit_tests = [
  'address/codec',
  'address/records',
  'address/vectors',
  'base/containers',
  'behaviour/requests',
  'behaviour/rma',
  'behaviour/selection',
  'behaviour/streams_and_active',
  'behaviour/tagged',
  'behaviour/teardown',
  'behaviour/wireup',
  'bootstrap/spawn',
  'config',
  'processes/fault',
  'processes/resource',
  'processes/traffic',
  'proto/match',
  'proto/select',
  'proto/wire',
  'transport/scripted',
  'transport/transports',
]

# These move millions of messages and gigabytes of data.
optimised_tests = ['processes/resource']

# These need the cores to themselves.
serial_tests = []

if not asio_dep.found()
  error('The tests need Boost 1.81 or later. Install it, or configure with -Dtests=false.')
endif

catch2_dep = dependency(
  'catch2',
  version: '>=2.13',
  include_type: 'system',
  default_options: ['tests=false', 'werror=false'],
)
test_dep = declare_dependency(
  include_directories: '.',
  compile_args: '-DUCXX_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: [ucxx_dep, asio_dep, catch2_dep, dependency('threads')],
)
test_main = static_library('test-main', 'support/main.cpp', dependencies: test_dep)

python = find_program('python3')

if get_option('tools')
  test('tools/info', python, args: [files('tools/info_test.py'), ucxx_info, '--verbose'], timeout: 300)
endif

test(
  'compile_fail',
  python,
  args: [files('project/compile_fail_test.py'), meson.get_compiler('cpp').cmd_array()],
  timeout: 600,
)

# These examine the source tree, so their results are the same in every build.
foreach name : ['project/layers', 'project/listing', 'project/readme']
  test(name, python, args: files(name + '_test.py'), suite: 'project', timeout: 120)
endforeach

# Suites that need a package, a compiler or a build of their own.
foreach suite : ['asio', 'faults', 'fuzz', 'model', 'tcp', 'threads', 'ucx']
  if fs.exists(suite / 'meson.build')
    subdir(suite)
  endif
endforeach

# A program for each file rebuilds the least after a change, and one for all compiles the library only once.
# Either way, each file's cases run in a process of their own.
sources = []
foreach name : unit_tests
  if name not in optimised_tests
    sources += name + '_test.cpp'
  endif
endforeach
combined_source = custom_target(
  input: sources,
  output: 'combined.cpp',
  depfile: 'combined.d',
  command: [python, files('project/combine.py'), '@OUTPUT@', '@DEPFILE@', '@INPUT@'],
)
combined = executable('combined', combined_source, dependencies: test_dep, link_with: test_main, build_by_default: false)

foreach name : unit_tests
  program = executable(
    name.underscorify() + '_test',
    name + '_test.cpp',
    dependencies: test_dep,
    link_with: test_main,
    override_options: name in optimised_tests ? ['optimization=2'] : [],
    build_by_default: false,
  )
  arguments = []
  if get_option('combine_tests') and name not in optimised_tests
    program = combined
    arguments = [name + ': *']
  endif
  if name != 'tcp/network'
    test(name, program, args: arguments, is_parallel: name not in serial_tests, timeout: 300)
  endif
  if name == 'tcp/network' or name.startswith('behaviour/')
    test('two-hosts/' + name, on_two_hosts, args: [program, arguments], timeout: 300)
  endif
endforeach

# Each NAME is NAME_test.cpp. The suites' own build files add to these three lists.
unit_tests = [
  'address/codec',
  'address/records',
  'address/vectors',
  'api',
  'base/containers',
  'base/copy',
  'behaviour/pacing',
  'behaviour/requests',
  'behaviour/rma',
  'behaviour/selection',
  'behaviour/streams_and_active',
  'behaviour/tagged',
  'behaviour/teardown',
  'behaviour/wireup',
  'config',
  'processes/baton',
  'processes/fault',
  'processes/traffic',
  'proto/claim',
  'proto/copy_choice',
  'proto/match',
  'proto/select',
  'proto/wire',
  'rails/bounce',
  'rails/lanes',
  'rails/offload',
  'tools/figures',
  'transport/baton',
  'transport/ring',
  'transport/scripted',
  'transport/transports',
]

# These move millions of messages and gigabytes of data.
optimised_tests = ['processes/resource']

# They count allocations, memory and descriptors, which a sanitizer has its own uses for.
sanitized = get_option('b_sanitize') != 'none'
unit_tests += sanitized ? [] : optimised_tests

# These have threads. Under TSan, the combined program holds them alone.
threaded_tests = []

# What some of them link, by name. The combined program links it all.
test_extras = {}

# These need the cores to themselves.
serial_tests = []

if not asio_dep.found()
  error('The tests need Boost 1.81 or later. Install it, or configure with -Dtests=false.')
endif

catch2_dep = dependency(
  'catch2',
  'Catch2',  # CMake's name for it, which serves where there is no pkg-config.
  version: '>=2.13',
  include_type: 'system',
  default_options: ['tests=false', 'werror=false'],
)
test_dep = declare_dependency(
  include_directories: '.',
  compile_args: '-DUCXX_SOURCE_DIR="@0@"'.format(meson.project_source_root()),
  dependencies: [ucxx_dep, asio_dep, catch2_dep, dependency('threads')],
)
unit_test_dep = test_dep
test_main = static_library('test-main', 'support/main.cpp', dependencies: test_dep)

python = find_program('python3')

if with_tools
  test('tools/info', python, args: [files('tools/info_test.py'), ucxx_info, '--verbose'], timeout: 300)
  test('tools/survey', python, args: [files('tools/survey_test.py'), ucxx_info, '--verbose'], timeout: 300)
  perf_test = [files('tools/perf_test.py'), ucxx_perf, ucxx_info, pmix_dep.found() ? 'pmix' : 'no-pmix', '--verbose']
  test('tools/perf', python, args: perf_test, is_parallel: false, timeout: 300)
endif

test(
  'compile_fail',
  python,
  args: [files('project/compile_fail_test.py'), meson.get_compiler('cpp').cmd_array()],
  suite: 'project',
  timeout: 600,
)

# These examine the source tree, so their results are the same in every build.
foreach name : ['project/docs', 'project/layers', 'project/listing', 'project/readme']
  test(name, python, args: files(name + '_test.py'), suite: 'project', timeout: 300)
endforeach
test(
  'project/packaging',
  python,
  args: [files('project/packaging_test.py'), meson.project_build_root(), with_tools ? installed_tools : []],
  suite: 'project',
  timeout: 600,
)

# Suites that need a package, a compiler or a build of their own.
foreach suite : ['asio', 'bootstrap', 'cuda', 'device', 'faults', 'fuzz', 'model', 'tcp', 'threads', 'ucx', 'verbs']
  if fs.exists(suite / 'meson.build')
    subdir(suite)
  endif
endforeach

if get_option('b_sanitize') == 'thread' and get_option('combine_tests')
  unit_tests = threaded_tests
endif

# A program for each file rebuilds the least after a change, and one for all compiles the library only once.
# Either way, each file's cases run in a process of their own.
sources = []
extras = []
foreach name : unit_tests
  extras += test_extras.get(name, [])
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
combined = executable('combined', combined_source, dependencies: [unit_test_dep, extras], link_with: test_main, build_by_default: false)

over_rdma = []
foreach name : unit_tests
  program = executable(
    name.underscorify() + '_test',
    name + '_test.cpp',
    dependencies: [unit_test_dep, test_extras.get(name, [])],
    link_with: test_main,
    override_options: name in optimised_tests ? ['optimization=2'] : [],
    build_by_default: false,
  )
  arguments = []
  if get_option('combine_tests') and name not in optimised_tests
    program = combined
    arguments = [name + ': *']
  endif
  if name != 'tcp/network' and name not in verbs_tests
    test(name, program, args: arguments, is_parallel: name not in serial_tests, timeout: 300)
  endif
  if name == 'tcp/network' or (name.startswith('behaviour/') and not sanitized)
    test('two-hosts/' + name, on_two_hosts, args: [program, arguments], timeout: 300)
  endif
  if verbs_dep.found() and (name in verbs_tests or name.startswith('behaviour/'))
    over_rdma += name
    if not get_option('combine_tests')
      test('rdma/' + name, on_rdma, args: program, is_parallel: false, timeout: 900)
    endif
  endif
endforeach

# One boot of the virtual machine serves them all. Under a sanitizer it is too slow for every run.
if over_rdma != [] and get_option('combine_tests') and not sanitized
  test('rdma', on_rdma, args: [combined, over_rdma], is_parallel: false, timeout: 900)
endif

project(
  'ucxx-hpp',
  'cpp',
  version: '0.1.0',
  license: 'MIT',
  meson_version: '>=1.0.0',
  default_options: ['cpp_std=c++20', 'warning_level=2', 'buildtype=release'],
)

ucxx_dep = declare_dependency(include_directories: 'include')

# What the optional headers need. Each is not found if its feature is off or its package is absent.
absent = dependency('', required: false)

boost_dep = dependency('boost', version: '>=1.81', required: get_option('asio'), include_type: 'system')
asio_dep = boost_dep.found() ? declare_dependency(dependencies: [boost_dep, dependency('threads')]) : absent

ibverbs_dep = dependency('libibverbs', required: get_option('verbs'))
rdmacm_dep = dependency('librdmacm', required: get_option('verbs'))
verbs_dep = ibverbs_dep.found() and rdmacm_dep.found() ? declare_dependency(dependencies: [ibverbs_dep, rdmacm_dep]) : absent

cuda_dep = dependency('cuda', modules: ['cudart'], required: get_option('cuda'), include_type: 'system')

# Only the C interface is used. The C++ bindings that <mpi.h> would add need a library of their own.
mpi_c_dep = dependency('mpi-c', 'ompi-c', 'mpich', required: get_option('mpi'), include_type: 'system')
mpi_flags = ['-DOMPI_SKIP_MPICXX', '-DMPICH_SKIP_MPICXX']
mpi_dep = mpi_c_dep.found() ? declare_dependency(compile_args: mpi_flags, dependencies: mpi_c_dep) : absent

pmix_dep = dependency('pmix', required: get_option('pmix'), include_type: 'system')

subdir('packaging')

# A project that embeds this one wants the headers alone.
if meson.is_subproject()
  subdir_done()
endif

add_project_arguments('-Wconversion', language: 'cpp')

# Gives every test the same environment, whatever the caller's holds.
add_test_setup('clean', exe_wrapper: find_program('tests/support/clean-env'), is_default: true)

fs = import('fs')

# Given a folder, prints the names of its .cpp files. A new file is found at the next configuration.
list_cpp = ['sh', '-c', 'ls "$0" | sed -n "/[.]cpp$/p"']

# The same for its .cu files.
list_cu = ['sh', '-c', 'ls "$0" | sed -n "/[.]cu$/p"']

# nvcc.process(FILE) is an object to link with cuda_dep. Meson's own support for the language would pass nvcc
# the sanitizers' and the warnings' flags, and slow every configuration down.
nvcc_program = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: false)
host_compiler = meson.get_compiler('cpp')
with_nvcc = cuda_dep.found() and nvcc_program.found() and host_compiler.get_id() == 'gcc' and get_option('b_sanitize') == 'none'
if with_nvcc
  nvcc = generator(
    nvcc_program,
    output: '@BASENAME@.cu.o',
    depfile: '@BASENAME@.cu.d',
    arguments: [
      ['-std=c++20', '-ccbin', host_compiler.cmd_array()[-1], '-arch=' + get_option('gpu_arch')],
      get_option('optimization') in ['2', '3'] ? ['-O2', '-lineinfo'] : [],
      ['-Werror=all-warnings', '-I' + meson.current_source_dir() / 'include', '-I' + meson.current_source_dir() / 'tests'],
      ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
endif

cli11_dep = dependency('CLI11', version: '>=2.1', required: get_option('tools'), include_type: 'system', default_options: ['werror=false'])
with_tools = get_option('tools').require(asio_dep.found(), error_message: 'the tools need Boost 1.81 or later').allowed() and cli11_dep.found()
summary('tools', with_tools, section: 'Components', bool_yn: true)
if with_tools
  subdir('tools')
endif

foreach part : ['examples', 'tests', 'benchmarks']
  if get_option(part)
    subdir(part)
  endif
endforeach

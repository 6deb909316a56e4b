# stack.hpp has every transport that was found, and ucxx-perf every launcher.
tool_deps = [ucxx_dep, asio_dep]
foreach macro, optional : {'UCXX_TOOLS_VERBS': verbs_dep, 'UCXX_TOOLS_CUDA': cuda_dep, 'UCXX_TOOLS_PMIX': pmix_dep}
  if optional.found()
    tool_deps += declare_dependency(compile_args: '-D' + macro, dependencies: optional)
  endif
endforeach

# Nearly all the time goes to compiling the stack and CLI11, so each is in one translation unit for both tools.
# Only the stack is optimised, and that even in a debug build. A plain build has its builder's flags.
plain = get_option('buildtype') == 'plain'
with_stack = static_library(
  'with-stack',
  ['info/survey.cpp', 'perf/run.cpp'],
  dependencies: tool_deps,
  override_options: ['unity=on'] + (plain ? [] : ['optimization=2']),
  pic: false,
)
with_cli11 = static_library(
  'with-cli11',
  ['info/arguments.cpp', 'info/decode.cpp', 'perf/arguments.cpp', 'perf/report.cpp'],
  cpp_args: '-DUCXX_TOOLS_VERSION="@0@"'.format(meson.project_version()),
  dependencies: [ucxx_dep, cli11_dep],
  override_options: ['unity=on'] + (plain ? [] : ['optimization=0']),
  pic: false,
)

# The stack comes first, so that the linker takes the optimised copy of each inline function.
program = {'dependencies': tool_deps, 'link_with': [with_stack, with_cli11], 'install': true}
# Installing would strip the run path that PMIx asks for, and a cluster's is seldom the system's.
if pmix_dep.found()
  program += {'install_rpath': pmix_dep.get_variable(pkgconfig: 'libdir', default_value: '')}
endif
ucxx_info = executable('ucxx-info', 'info/main.cpp', kwargs: program)
ucxx_perf = executable('ucxx-perf', 'perf/main.cpp', kwargs: program)
installed_tools = [ucxx_info, ucxx_perf]

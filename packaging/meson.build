# The package as Meson, pkg-config and CMake see it: the core, and a component for each optional dependency.
pkgconfig = import('pkgconfig')
pkgconfig_dir = get_option('datadir') / 'pkgconfig'

meson.override_dependency('ucxx-hpp', ucxx_dep)
install_subdir('../include/ucxx', install_dir: get_option('includedir'))
pkgconfig.generate(name: 'ucxx-hpp', description: 'Header-only C++20 communication library', install_dir: pkgconfig_dir)

# The packages one by one: pkgconfig would take those inside a declared dependency for private ones.
components = {
  'tcp': [boost_dep, dependency('threads')],
  'verbs': [ibverbs_dep, rdmacm_dep],
  'cuda': [cuda_dep],
  'mpi': [mpi_c_dep, declare_dependency(compile_args: mpi_flags)],
  'pmix': [pmix_dep],
}
foreach component, packages : components
  name = 'ucxx-hpp-' + component
  found = true
  libraries = []
  foreach package : packages
    found = found and package.found()
    libraries += package.as_system('non-system')  # -isystem /usr/include would hide the standard library's headers.
  endforeach
  summary(component, found, section: 'Components', bool_yn: true)
  meson.override_dependency(name, found ? declare_dependency(dependencies: [ucxx_dep, packages]) : absent)
  if found
    pkgconfig.generate(
      name: name,
      description: 'ucxx-hpp with what its @0@ headers need'.format(component),
      libraries: libraries,
      install_dir: pkgconfig_dir,
    )
  endif
endforeach

# Not Meson's cmake module, which would need CMake on the machine that installs.
cmake_dir = get_option('datadir') / 'cmake/ucxx-hpp'
foreach file : ['ucxx-hpp-config.cmake', 'ucxx-hpp-config-version.cmake']
  configure_file(
    input: file + '.in',
    output: file,
    format: 'cmake@',
    configuration: {
      'version': meson.project_version(),
      'cmake_dir': get_option('prefix') / cmake_dir,
      'include_dir': get_option('prefix') / get_option('includedir'),
    },
    install_dir: cmake_dir,
  )
endforeach

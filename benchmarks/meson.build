# compare.py builds the sides itself, against each peer's own package. Here they only get compile commands.
foreach name : ['local', 'ring']
  executable(name, name + '.cpp', dependencies: ucxx_dep, override_options: ['optimization=3'], build_by_default: false)
endforeach

foreach side, peer : {'ucx': dependency('ucx', required: false, include_type: 'system'), 'mpi': dependency('ompi-c', required: false, include_type: 'system')}
  if peer.found()
    executable('side-' + side, 'sides' / side + '.cpp', dependencies: peer, build_by_default: false)
  endif
endforeach

if asio_dep.found()
  executable('side-ucxx', 'sides/ucxx.cpp', cpp_args: ['-DTRANSPORT=ucxx::tcp', '-DWITH_TCP'], dependencies: [ucxx_dep, asio_dep], build_by_default: false)
  executable('scale', 'scale.cpp', dependencies: [ucxx_dep, asio_dep], override_options: ['optimization=3'], build_by_default: false)
endif
if mpi_dep.found()
  executable('halo', 'halo.cpp', dependencies: [ucxx_dep, mpi_dep], override_options: ['optimization=3'], build_by_default: false)
endif
executable('threads', 'threads.cpp', dependencies: [ucxx_dep, dependency('threads')], override_options: ['optimization=3'], build_by_default: false)

# gpu_NAME.cpp and gpu_NAME.cu are one program if both exist. scripts/gpu-test runs them.
gpu_benchmarks = {}
foreach lister : with_nvcc ? [list_cpp, list_cu] : []
  foreach file : run_command(lister, meson.current_source_dir(), check: true).stdout().split()
    if file.startswith('gpu_')
      name = fs.stem(file)
      gpu_benchmarks += {name: gpu_benchmarks.get(name, []) + [file.endswith('.cu') ? nvcc.process(file) : file]}
    endif
  endforeach
endforeach
foreach name, sources : gpu_benchmarks
  benchmark(name, executable(name, sources, dependencies: [ucxx_dep, cuda_dep], link_language: 'cpp'), timeout: 120)
endforeach

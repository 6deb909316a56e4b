# compare.py builds the sides itself, against each peer's own package. Here they only get compile commands.
executable('local', 'local.cpp', dependencies: ucxx_dep, override_options: ['optimization=3'], build_by_default: false)

foreach side, peer : {'ucx': dependency('ucx', required: false, include_type: 'system'), 'mpi': dependency('ompi-c', required: false, include_type: 'system')}
  if peer.found()
    executable('side-' + side, 'sides' / side + '.cpp', dependencies: peer, build_by_default: false)
  endif
endforeach

if asio_dep.found()
  executable('side-ucxx', 'sides/ucxx.cpp', cpp_args: '-DTRANSPORT=ucxx::tcp', dependencies: [ucxx_dep, asio_dep], build_by_default: false)
  executable('scale', 'scale.cpp', dependencies: [ucxx_dep, asio_dep], override_options: ['optimization=3'], build_by_default: false)
endif
executable('threads', 'threads.cpp', dependencies: [ucxx_dep, dependency('threads')], override_options: ['optimization=3'], build_by_default: false)

unit_tests += ['bootstrap/job', 'bootstrap/rendezvous', 'bootstrap/spawn']

# Real launchers start the Jacobi example, and a program that misbehaves on request. The sanitizers would report
# the leaks of MPI and PMIx.
if get_option('b_sanitize') == 'none' and get_option('examples')
  launched = ''
  if mpi_dep.found() and pmix_dep.found()
    launched = executable('launched', 'launched.cpp', dependencies: [ucxx_dep, mpi_dep, pmix_dep, dependency('threads')])
  endif
  launchers = [files('launchers_test.py'), jacobi, launched, '--verbose']
  foreach group : ['Healthy', 'Mpi', 'Pmix']
    test('bootstrap/launchers/' + group.to_lower(), python, args: [launchers, group], timeout: 300)
  endforeach
  test(
    'two-hosts/bootstrap/launchers',
    find_program('../tcp/on-two-hosts'),
    args: [python.full_path(), launchers, 'TwoHosts'],
    timeout: 300,
  )
endif

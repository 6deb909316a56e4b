unit_tests += ['verbs/reliability']

# These need an RDMA port. They join the unit tests' program, but only `run` starts them.
verbs_tests = [
  'verbs/lanes',
  'verbs/listener',
  'verbs/rc_frames',
  'verbs/relay',
  'verbs/processes',
  'verbs/ud',
  # Last, as it takes a link down, after which librdmacm gets no answer from there on Linux 6.12.
  'verbs/rc_wireup',
]
on_rdma = find_program('run')

if verbs_dep.found()
  # The harness then has the transports in its stack, and so the behavioural files are compiled only once.
  unit_test_dep = declare_dependency(compile_args: '-DUCXX_TEST_VERBS', dependencies: [unit_test_dep, verbs_dep])
  unit_tests += ['verbs/device'] + verbs_tests
else
  test('rdma', find_program('sh'), args: ['-c', 'echo "this build lacks libibverbs or librdmacm"; exit 77'])
endif

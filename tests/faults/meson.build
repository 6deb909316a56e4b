unit_tests += ['faults/isolation', 'faults/peers']
# Its ranks sleep only if the cores are otherwise free.
serial_tests += ['faults/peers']

# It replaces operator new, so it is a program of its own.
test(
  'faults/resources',
  executable('faults_resources_test', 'resources_test.cpp', dependencies: test_dep, link_with: test_main, build_by_default: false),
  timeout: 300,
)

test(
  'threads/threads',
  executable('threads_test', 'threads_test.cpp', dependencies: test_dep, link_with: test_main),
  timeout: 300,
)

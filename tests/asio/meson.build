test(
  'asio/asio',
  executable('asio_test', 'asio_test.cpp', dependencies: test_dep, link_with: test_main),
  timeout: 300,
)

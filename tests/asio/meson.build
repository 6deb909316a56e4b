unit_tests += ['asio/asio']

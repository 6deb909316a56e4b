unit_tests += ['threads/threads']

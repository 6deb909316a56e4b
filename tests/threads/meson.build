unit_tests += ['threads/threads']
threaded_tests += ['threads/threads']

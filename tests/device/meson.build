# The device API on CPU threads. ../cuda runs the same scenarios on a GPU.
unit_tests += ['device/copy', 'device/relay', 'device/threads']
threaded_tests += ['device/relay', 'device/threads']

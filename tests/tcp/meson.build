unit_tests += ['tcp/admission', 'tcp/listener', 'tcp/network', 'tcp/stream']

unit_tests += ['tcp/admission', 'tcp/listener', 'tcp/network', 'tcp/stock_client', 'tcp/stream']
on_two_hosts = find_program('on-two-hosts')

# Stock UCX as a peer: one test program, run against a stock program that is built for each installation.
interop = executable('ucx_stock_test', 'stock_test.cpp', dependencies: test_dep, link_with: test_main)

installations = {'system': dependency('ucx', required: false, include_type: 'system')}
foreach prefix : get_option('ucx_prefixes')
  libraries = ['-L' + prefix / 'lib', '-Wl,-rpath,' + prefix / 'lib', '-lucp', '-lucs']
  found = fs.exists(prefix / 'include/ucp/api/ucp.h')
  installations += {
    fs.name(prefix): found ? declare_dependency(compile_args: ['-isystem', prefix / 'include'], link_args: libraries) : dependency('', required: false),
  }
endforeach
if get_option('ucx_prefixes').length() == 0
  installations += {'other-releases': dependency('', required: false)}
endif

foreach name, ucx : installations
  if ucx.found()
    # The sanitizers are for ucxx. UCX hooks the allocator, which they do not allow.
    stock = executable('stock-' + name, 'stock.cpp', dependencies: ucx, override_options: ['b_sanitize=none'])
    test('ucx/' + name, interop, env: {'INTEROP_STOCK': stock.full_path()}, depends: stock, timeout: 300)
    foreach prefix, program : get_variable('buffer_programs', {})
      test(prefix / 'ucx-' + name, program, args: 'cuda/buffers/stock: *', env: {'INTEROP_STOCK': stock.full_path()}, depends: stock, timeout: 300)
    endforeach
  else
    why = name == 'system' ? 'pkg-config finds no UCX' : 'the option ucx_prefixes names no such installation of UCX'
    test('ucx/' + name, find_program('sh'), args: ['-c', 'echo "$0"; exit 77', why])
  endif
endforeach

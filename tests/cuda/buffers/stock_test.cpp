// Device memory on our side, and stock UCX with host memory on the other. tests/ucx/meson.build runs it.
#include "cuda/buffers/gpu.hpp"
#include "ucx/parties.hpp"

TEST_CASE("stock UCX exchanges messages, streams, puts and gets with device memory") {
  using interop::verb;
  const interop::child process([] { interop::become_stock({}); });
  if (gpu::device_count() == 0) return support::skip("there is no GPU");
  ucxx::config chosen = interop::admitting(ucxx::ucx_error_mode::none);
  chosen.transports = "tcp,cuda";
  gpu::stack worker(chosen);
  const interop::party stock{"stock", "", [&](const interop::command& order) { return process.obey(order); },
                             [&] { worker.progress(); }};
  const auto text_of = [](ucxx::const_bytes raw) {
    return std::string(reinterpret_cast<const char*>(raw.data()), raw.size());
  };
  const auto succeed = [](ucxx::request pending) {
    REQUIRE((pending.wait_for(gpu::patience) && !pending.error()));
  };
  const std::string address = stock.ask({verb::address}).data;
  const gpu::stack::endpoint peer = worker.connect(std::as_bytes(std::span(address)));
  stock.ask({.what = verb::connect, .data = text_of(worker.address())});

  for (const std::size_t size : {std::size_t{100}, 1200 * gpu::kib + 1}) {
    CAPTURE(size);
    const gpu::bytes data = gpu::pattern(size, size);
    const std::string text(data.data(), size);
    const gpu::buffer out(data);
    const gpu::buffer in(size);
    const auto arrived = [&] {
      CHECK(in.holds(data));
      in.fill(gpu::bytes(size));
    };
    const auto stock_takes = [&](const interop::command& order, const std::function<ucxx::request()>& start) {
      const std::size_t posted = stock.post(order);
      succeed(start());
      CHECK(interop::same(stock.succeed(posted).data, text));
    };
    const auto stock_gives = [&](const interop::command& order, const std::function<ucxx::request()>& start) {
      const std::size_t posted = stock.post(order);
      succeed(start());
      stock.succeed(posted);
      arrived();
    };
    stock_takes({.what = verb::receive, .word = 7, .size = size},
                [&] { return peer.send(gpu::label, out.span()); });
    stock_takes({.what = verb::read, .size = size}, [&] { return peer.write(out.span()); });
    stock_gives({.what = verb::send, .word = 7, .data = text},
                [&] { return worker.recv(gpu::label, in.span()); });
    stock_gives({.what = verb::write, .data = text}, [&] { return peer.read(in.span()); });

    const interop::answer theirs = stock.ask({.what = verb::expose, .data = std::string(size, '-')});
    const ucxx::remote_region remote = peer.attach(std::as_bytes(std::span(theirs.data)), theirs.word, size);
    succeed(remote.put(0, out.span()));
    succeed(peer.flush());
    succeed(remote.get(0, in.span()));
    arrived();

    const ucxx::device_region ours = worker.expose(in.span());
    const std::size_t attached =
        stock.post({.what = verb::attach, .word = ours.base(), .size = size, .data = text_of(ours.key())});
    stock.perform({.what = verb::put, .subject = attached, .data = text});
    stock.perform({verb::flush});
    CHECK(interop::same(stock.perform({.what = verb::get, .subject = attached, .size = size}).data, text));
    arrived();
  }
}

// Tagged messages, active messages and streams on device memory, between workers of one process.
#include <deque>
#include <memory>

#include "cuda/buffers/gpu.hpp"

namespace {

using namespace gpu;

/// Around the short limit, a fragment, a chunk, and the whole ring of chunks.
constexpr std::array<std::size_t, 6> sizes{1, 100, 8 * kib + 1, 256 * kib, 256 * kib + 1, 1500 * kib + 7};

static_assert(ucxx::sendable<ucxx::cuda_span<const float>> && ucxx::receivable<ucxx::cuda_span<float>>);
static_assert(!ucxx::receivable<ucxx::cuda_span<const float>> &&
              !ucxx::receivable<ucxx::any_span<const float>>);
static_assert(!ucxx::sendable<ucxx::device_region&>);
static_assert(std::constructible_from<ucxx::cuda_span<float>, float*, std::size_t, ucxx::cuda_ready_t>);

void transfer(pair& both, std::size_t size, bool from_device, bool to_device, bool expected) {
  INFO(size << " bytes, from device " << from_device << ", to device " << to_device << ", expected "
            << expected);
  const bytes data = pattern(size, size);
  bytes got(size);
  const buffer out(data);
  const buffer in(size);
  const auto receive = [&] { return to_device ? both.b.recv(label, in.span()) : both.b.recv(label, got); };
  ucxx::request received = expected ? receive() : ucxx::request();
  ucxx::request sent = from_device ? both.ab.send(label, out.span()) : both.ab.send(label, data);
  if (!expected) {
    REQUIRE(both.reaches([&] { return both.b.peek(label).has_value(); }));
    received = receive();
  }
  const ucxx::completion done = both.succeed(received);
  CHECK((to_device ? in.holds(data) : got == data));
  CHECK((done.size == size && done.tag == label && done.source == both.a.id()));
  both.succeed(sent);
}

}  // namespace

TEST_CASE("a tagged message goes between any two kinds of memory") {
  each_route([](pair& both, const route& how) {
    for (const std::size_t size : sizes) {
      for (const bool expected : {true, false}) {
        transfer(both, size, true, true, expected);
        transfer(both, size, true, false, expected);
        transfer(both, size, false, true, expected);
      }
    }
    CHECK(both.direct_copies() == (how.direct ? 2 * sizes.size() : 0));
  });
}

TEST_CASE("managed memory is sent and received") {
  each_route([](pair& both, const route&) {
    const bytes data = pattern(300 * kib, 3);
    const buffer out(data, source::managed);
    const buffer in(data.size(), source::managed);
    CHECK(ucxx::any_span(in.data(), 1).on_device());
    ucxx::request sent = both.ab.send(label, out.span());
    both.succeed(both.b.recv(label, in.span()));
    both.succeed(sent);
    CHECK(in.holds(data));
  });
}

TEST_CASE("a worker sends device memory to itself, and an empty span is an empty message") {
  on_route({"self,cuda,shm", true}, [](pair& both) {
    const bytes data = pattern(100 * kib, 1);
    const buffer out(data);
    const buffer in(data.size());
    const stack::endpoint own = both.a.connect(both.a.address());
    ucxx::request sent = own.send_sync(label, out.span());
    both.succeed(both.a.recv(label, in.span()));
    both.succeed(sent);
    CHECK((in.holds(data) && both.direct_copies() == 1));

    both.succeed(own.send(label, ucxx::cuda_span<char>{nullptr, 0}));
    CHECK(both.succeed(both.a.recv(label, in.span())).size == 0);
  });
}

TEST_CASE("a worker without the CUDA entries exchanges with device memory, and refuses its own") {
  if (device_count() == 0) return support::skip("there is no GPU");
  for (const bool sender_has_them : {true, false}) {
    pair both(over(sender_has_them ? "shm,cuda" : "shm"), over(sender_has_them ? "shm" : "shm,cuda"));
    for (const std::size_t size : sizes) transfer(both, size, sender_has_them, !sender_has_them, true);
    stack& plain = sender_has_them ? both.b : both.a;
    const buffer memory(8);
    CHECK(both.finish(plain.recv(label, memory.span())) == ucxx::errc::no_device_transport);
    CHECK_THROWS_AS(plain.expose(memory.span()), std::system_error);
  }
}

TEST_CASE("a worker starts with or without a GPU, and says which") {
  ucxx::config chosen = over("all");
  chosen.unified_mode = GENERATE(false, true);
  stack worker(chosen);
  const bool present = device_count() != 0;
  for (const std::string name : {"cuda_copy", "cuda_ipc"})
    CHECK(processes::contains(worker.describe(),
                              name + (present ? ": in use" : ": absent, no GPU can be used")));
  std::array<int, 2> out{4, 5};
  std::array<int, 2> in{};
  const stack::endpoint own = worker.connect(worker.address());
  own.send(label, ucxx::any_span{out.data(), 2}).wait();
  worker.recv(label, ucxx::any_span{in.data(), 2}).wait();
  CHECK(in == out);
  CHECK(own.send(label, ucxx::cuda_span{out.data(), 2}).error() ==
        (present ? ucxx::errc::invalid_argument : ucxx::errc::no_device_transport));
}

TEST_CASE("a send comes after the work on its stream, and holds up nothing meanwhile") {
  each_route([](pair& both, const route&) {
    for (const std::size_t size : {std::size_t{64}, 600 * kib}) {
      const bytes data = pattern(size, 2);
      const buffer produced(data);
      const buffer out(size);
      const buffer in(size);
      held_stream stream;
      stream.copy(out, produced);
      ucxx::request sent = both.ab.send(label, out.span(stream.get()));
      ucxx::request received = both.b.recv(label, in.span());

      // The same tag: it is matched second, and ends first.
      bytes later(3);
      both.succeed(both.ab.send(label, bytes{'a', 'b', 'c'}));
      CHECK(both.succeed(both.b.recv(label, later)).size == 3);
      both.spin();
      CHECK((!sent.ended() && !received.ended()));

      stream.release();
      both.succeed(received);
      both.succeed(sent);
      CHECK(in.holds(data));
    }
  });
}

TEST_CASE("a receive comes after the work on its stream, however the message arrives") {
  if (device_count() == 0) return support::skip("there is no GPU");
  for (const route& how : routes) {
    for (const bool eager_from_host : {true, false}) {
      ucxx::config chosen = over(how.transports);
      if (eager_from_host) chosen.rendezvous_threshold = ucxx::threshold::infinite;
      pair both(chosen, chosen);
      const bytes data = pattern(1300 * kib, 3);
      const bytes old = pattern(data.size(), 4);
      const buffer out(data);
      const buffer in(old);
      const buffer consumed(data.size());
      held_stream stream;
      stream.copy(consumed, in);
      ucxx::request received = both.b.recv(label, in.span(stream.get()));
      ucxx::request sent = eager_from_host ? both.ab.send(label, data) : both.ab.send(label, out.span());
      if (eager_from_host) both.succeed(sent);
      both.spin();
      CHECK((!received.ended() && in.holds(old)));
      received.cancel();  // Too late, as it has matched.
      stream.release();
      both.succeed(received);
      both.succeed(sent);
      CHECK((in.holds(data) && consumed.holds(old)));
    }
  }
}

TEST_CASE("work that is put on the stream after the call is not waited for, nor is any with cuda_ready") {
  on_route(direct_route, [](pair& both) {
    const bytes data = pattern(kib, 5);
    const buffer out(data);
    const buffer in(kib);
    held_stream first;
    ucxx::request sent = both.ab.send(label, out.span(first.get()));
    std::atomic<bool> done = false;
    const auto block = [](void* flag) { static_cast<std::atomic<bool>*>(flag)->wait(false); };
    must(cudaLaunchHostFunc(first.get(), block, &done));
    ucxx::request received = both.b.recv(label, ucxx::cuda_span{in.data(), kib, ucxx::cuda_ready});
    first.release();
    CHECK(both.reaches([&] { return sent.ended() && received.ended(); }));
    done = true;
    done.notify_all();
    must(cudaStreamSynchronize(first.get()));
    CHECK(in.holds(data));
  });
}

TEST_CASE("a span names the default stream that its own translation unit was compiled for") {
  int value = 0;
  CHECK(ucxx::cuda_span(&value, 1).extent().stream == cudaStreamLegacy);
  CHECK(ucxx::cuda_span(&value, 1, cudaStreamPerThread).extent().stream == cudaStreamPerThread);
  CHECK(ucxx::impl::cuda::named(nullptr, true) == cudaStreamPerThread);
}

TEST_CASE("truncation, cancellation and deadlines leave device buffers alone") {
  each_route([](pair& both, const route&) {
    const buffer out(pattern(300 * kib, 6));
    const buffer in(100);
    for (const std::size_t size : {std::size_t{101}, out.size()}) {
      ucxx::request sent = both.ab.send(label, ucxx::cuda_span{out.data(), size});
      CHECK(both.finish(both.b.recv(label, in.span())) == ucxx::errc::truncated);
      both.succeed(sent);
    }
    held_stream stream;
    std::array pending{both.ab.send(label, out.span(stream.get())), both.ab.write(out.span(stream.get())),
                       both.b.recv(ucxx::tag{8}, in.span(stream.get())), both.ba.read(in.span(stream.get()))};
    both.spin();
    for (ucxx::request& each : pending) {
      each.cancel();
      CHECK(both.finish(each) == ucxx::errc::canceled);
    }
    const ucxx::options soon{.deadline = std::chrono::steady_clock::now()};
    CHECK(both.finish(both.ab.send(label, out.span(stream.get()), soon)) == ucxx::errc::timed_out);
    CHECK(in.holds(bytes(100)));
  });
}

TEST_CASE("a receive whose stream never moves is given up after the linger, and its peer is kept") {
  if (device_count() == 0) return support::skip("there is no GPU");
  ucxx::config hasty = over("shm,cuda");
  hasty.linger = std::chrono::milliseconds(20);
  pair both(over("shm,cuda"), hasty);
  const buffer in(4);
  held_stream stream;
  both.succeed(both.ab.send(label, bytes(4, 'x')));
  REQUIRE(both.reaches([&] { return both.b.peek(label).has_value(); }));
  CHECK(both.finish(both.b.recv(label, in.span(stream.get()),
                                {.deadline = std::chrono::steady_clock::now()})) == ucxx::errc::timed_out);
  stream.release();
  both.spin();
  CHECK(in.holds(bytes(4)));
  transfer(both, 100, false, false, true);
}

TEST_CASE("many small receives share a bounded amount of pinned memory") {
  on_route(staged_route, [](pair& both) {
    constexpr std::size_t count = 200;
    const bytes data = pattern(count * 16, 7);
    const buffer in(data.size());
    const int before = is_stand_in() ? stand_in::objects_alive() : 0;
    std::vector<ucxx::request> received;
    for (std::size_t index = 0; index < count; ++index) {
      received.push_back(both.b.recv(label, ucxx::cuda_span{in.data() + 16 * index, 16}));
      both.ab.send(label, std::span(data).subspan(16 * index, 16)).detach();
    }
    for (ucxx::request& each : received) both.succeed(each);
    CHECK(in.holds(data));
    // One stream, two slabs, and an event for each of their chunks.
    if (is_stand_in()) CHECK(stand_in::objects_alive() - before <= 1 + 2 + 32);
  });
}

TEST_CASE("an active message is sent from device memory, and received there or on the host") {
  each_route([](pair& both, const route&) {
    for (const std::size_t size : {std::size_t{40}, 700 * kib}) {
      const bytes data = pattern(size, 8);
      const buffer out(data);
      const buffer in(size);
      bytes got(size);
      std::deque<ucxx::request> received;
      both.b.on(ucxx::am_id{1}, [&](auto& message) {
        const bool to_device = message.header()[0] == std::byte{'d'};
        received.push_back(to_device ? message.receive(in.span()) : message.receive(got));
      });
      ucxx::request first = both.ab.send(ucxx::am_id{1}, std::string_view("d"), out.span());
      ucxx::request second = both.ab.send(ucxx::am_id{1}, std::string_view("h"), out.span());
      REQUIRE(both.reaches([&] { return received.size() == 2; }));
      for (ucxx::request& each : received) both.succeed(each);
      both.succeed(first);
      both.succeed(second);
      CHECK((in.holds(data) && got == data));
    }
  });
}

TEST_CASE("a stream keeps its order across kinds of memory, and a read reports what came before the end") {
  each_route([](pair& both, const route&) {
    const bytes data = pattern(3 * mib, 9);
    const buffer produced(data);
    const buffer out(data.size());
    const buffer in(data.size() + 5);
    held_stream stream;
    stream.copy(out, produced);
    constexpr std::size_t cut = 2 * mib + 11;
    both.ab.write(ucxx::cuda_span{out.data(), cut, stream.get()}).detach();
    both.ab.write(std::span(data).subspan(cut, 100)).detach();
    both.ab.write(ucxx::cuda_span{out.data() + cut + 100, data.size() - cut - 100, stream.get()}).detach();
    ucxx::request closed = both.ab.close();
    ucxx::request head = both.ba.read(ucxx::cuda_span{in.data(), 1000});
    ucxx::request rest = both.ba.read(ucxx::cuda_span{in.data() + 1000, in.size() - 1000});
    both.spin();
    CHECK(!head.ended());
    stream.release();
    both.succeed(head);
    std::error_code outcome = both.finish(rest);
    CHECK(rest.wait(outcome).size == data.size() - 1000);
    CHECK(outcome == ucxx::errc::end_of_stream);
    both.succeed(closed);
    bytes expected = data;
    expected.resize(in.size());
    CHECK(in.holds(expected));
  });
}

TEST_CASE("any_span tells the kinds apart, and a span beyond its allocation is refused") {
  on_route(direct_route, [](pair& both) {
    bytes data = pattern(5000, 10);
    const buffer in(data.size());
    CHECK((ucxx::any_span(in.data(), 1).on_device() && !ucxx::any_span(data.data(), 1).on_device()));
    ucxx::request sent = both.ab.send(label, ucxx::any_span{data.data(), data.size()});
    both.succeed(both.b.recv(label, ucxx::any_span{in.data(), in.size()}));
    both.succeed(sent);
    CHECK(in.holds(data));
    CHECK(both.finish(both.ab.send(label, ucxx::cuda_span{in.data(), 64 * mib})) == ucxx::errc::out_of_range);
  });
}

TEST_CASE("memory on a device that is not current is moved, and the current device stays") {
  if (device_count() < 2) return support::skip("it takes two GPUs");
  each_route([](pair& both, const route&) {
    const bytes data = pattern(300 * kib, 11);
    const buffer in(data.size());
    must(cudaSetDevice(1));
    const buffer out(data);
    held_stream stream;
    must(cudaSetDevice(0));
    ucxx::request sent = both.ab.send(label, out.span(stream.get()));
    stream.release();
    both.succeed(both.b.recv(label, in.span()));
    both.succeed(sent);
    int current = -1;
    must(cudaGetDevice(&current));
    CHECK((in.holds(data) && current == 0));
  });
}

TEST_CASE("describe shows the table for device memory") {
  each_route([](pair& both, const route& how) {
    const std::string text = both.ab.describe();
    const std::string tables = text.substr(text.find("tagged send from device memory"));
    CHECK(processes::contains(tables, "0 .. inf        rendezvous (device to device)") == how.direct);
    CHECK(processes::contains(tables, "eager (through pinned memory)"));
    CHECK(processes::contains(tables, "rendezvous (through pinned memory)"));
  });
}

TEST_CASE("a copy that fails ends its request with the CUDA error, and the workers go on") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  const int objects = stand_in::objects_alive();
  const std::error_code cause = cuda_error(cudaErrorECCUncorrectable);
  each_route([&](pair& both, const route& how) {
    const bytes data = pattern(2 * mib, 12);
    bytes got(data.size());
    const buffer out(data);
    const buffer in(data.size());
    for (const int successes : {0, 5}) {
      stand_in::fail_copy_after(successes);
      ucxx::request sent = both.ab.send(label, out.span());
      CHECK(both.finish(both.b.recv(label, got)) == ucxx::errc::pack_failed);
      CHECK(both.finish(sent) == cause);

      stand_in::fail_copy_after(successes);
      sent = both.ab.send(label, data);
      CHECK(both.finish(both.b.recv(label, in.span())) == cause);
      both.succeed(sent);
    }
    if (how.direct) {
      for (const bool forwards : {true, false}) {
        stand_in::fail_copy_after(0);
        const ucxx::request sent = (forwards ? both.ab : both.ba).send(label, out.span());
        const ucxx::request received = (forwards ? both.b : both.a).recv(label, in.span());
        CHECK(both.finish(received));
        CHECK((both.finish(sent) == cause || received.error() == cause));
      }
    }
    transfer(both, data.size(), true, true, true);
  });
  CHECK(stand_in::objects_alive() == objects);
}

TEST_CASE("a receive whose copy fails ends only after the copies that it had started") {
  if (!is_stand_in()) return support::skip("only the stand-in fails on demand");
  on_route(staged_route, [](pair& both) {
    const bytes data = pattern(mib, 14);
    const buffer in(data.size());
    slow_copies copies;
    stand_in::fail_copy_after(1);
    ucxx::request sent = both.ab.send(label, data);
    const ucxx::request received = both.b.recv(label, in.span());
    copies.release_soon();
    CHECK(both.finish(received) == cuda_error(cudaErrorECCUncorrectable));
    CHECK(copies.are_released());
    both.succeed(sent);
  });
}

TEST_CASE("a worker that sleeps until a copy is done wakes by itself") {
  if (!is_stand_in()) return support::skip("only the stand-in holds its copies");
  const bool sends = GENERATE(true, false);
  const buffer memory(kib);
  bytes on_host(kib);
  stack worker(over("self,cuda_copy"));
  const stack::endpoint own = worker.connect(worker.address());
  slow_copies copies;
  const ucxx::request sent = sends ? own.send(label, memory.span()) : own.send(label, on_host);
  const ucxx::request received = sends ? worker.recv(label, on_host) : worker.recv(label, memory.span());
  copies.release_soon();
  CHECK(comes_about(worker, [&] { return sent.ended() && received.ended(); }));
}

TEST_CASE("device memory is not sent eagerly to a receiver that is past its limit") {
  if (device_count() == 0) return support::skip("there is no GPU");
  ucxx::config frugal = over(staged_route.transports);
  frugal.unexpected_limit = kib;
  const bytes data = pattern(2 * kib, 15);
  const buffer out(data);
  bytes got(data.size());
  pair both(over(staged_route.transports), frugal);
  both.succeed(both.ab.send(label, out.span()));
  REQUIRE(both.reaches([&] { return both.b.peek(label).has_value(); }));
  // This follows the receiver's notice.
  both.ba.send(label, {}).detach();
  both.succeed(both.a.recv(label, {}));
  ucxx::request sent = both.ab.send(label, out.span());
  both.spin();
  CHECK(both.a.counters().device_bytes_staged == data.size());
  for (int count = 0; count < 2; ++count) both.succeed(both.b.recv(label, got));
  both.succeed(sent);
}

TEST_CASE("no direct copy is begun for a receiver that has gone, nor trusted from a sender that has") {
  if (!is_stand_in()) return support::skip("only the stand-in holds its copies");
  const bool receiver_goes = GENERATE(true, false);
  const buffer out(pattern(kib, 16));
  const buffer in(kib);
  ucxx::config hasty = over(direct_route.transports);
  hasty.linger = std::chrono::milliseconds(10);
  auto issuer = std::make_unique<stack>(hasty);
  auto other = std::make_unique<stack>(hasty);
  if (other->id() < issuer->id()) std::swap(issuer, other);
  held_stream stream;
  slow_copies copies;
  const stack::endpoint from =
      receiver_goes ? issuer->connect(other->address()) : other->connect(issuer->address());
  const ucxx::request sent = from.send(label, out.span(receiver_goes ? stream.get() : nullptr));
  const ucxx::request received = (receiver_goes ? other : issuer)->recv(label, in.span());
  const auto limit = std::chrono::steady_clock::now() + patience;
  while (issuer->counters().device_copies_direct + other->counters().rendezvous_rtr == 0) {
    other->progress();
    issuer->progress();
    if (std::chrono::steady_clock::now() > limit) FAIL("the message is not matched");
  }
  other.reset();
  stream.release();
  stand_in::hold_copies(false);
  must(cudaDeviceSynchronize());
  const ucxx::request& left = receiver_goes ? sent : received;
  // Unlike a wait, this does not first look for lost peers.
  static_cast<void>(issuer->peek(label));
  REQUIRE(comes_about(*issuer, [&] { return left.ended(); }));
  CHECK(left.error() == ucxx::errc::peer_lost);
  if (receiver_goes) CHECK(in.holds(bytes(kib)));
}

TEST_CASE("a worker that is destroyed first lets received bytes land, and its handles are inert") {
  if (device_count() == 0) return support::skip("there is no GPU");
  const bytes data = pattern(4 * kib, 13);
  const buffer in(data.size());
  auto worker = std::make_unique<stack>(over("self,cuda"));
  const stack::endpoint own = worker->connect(worker->address());
  own.send(label, data).wait();
  REQUIRE(worker->peek(label));
  const ucxx::request received = worker->recv(label, in.span());
  const ucxx::device_region region = worker->expose(ucxx::cuda_span{in.data(), 8, ucxx::cuda_ready});
  const ucxx::remote_region remote = own.attach(region.key());
  CHECK(remote.device_pointer() == region.data());
  worker.reset();
  CHECK((received.ended() && !received.error() && in.holds(data)));
  CHECK(remote.device_pointer() == nullptr);
  CHECK(remote.put(0, ucxx::cuda_span{in.data(), 8}).error() == ucxx::errc::closed);
}

// An RPC server made of coroutines, with a timer beside it on the same thread, and its clients.
//
//   rpc_server serve HOST PORT   serves until it is killed
//   rpc_server call HOST PORT    makes some calls and checks the answers
//   rpc_server                   runs a server and three clients on this host
#include <charconv>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <numeric>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include <ucxx/asio.hpp>
#include <ucxx/transport/tcp.hpp>
#include <ucxx/ucxx.hpp>

namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using stack = ucxx::worker<ucxx::shm, ucxx::tcp>;

/// A call is this and then `count` numbers, on the connection's stream. The answer is their sum.
struct call_header {
  std::uint32_t count;
  std::uint32_t delay_ms;  ///< Stands for slow work, during which the other clients are served.
};

constexpr std::uint32_t max_count = 1 << 20;

auto finish(ucxx::request pending) { return ucxx::async_wait(std::move(pending), asio::use_awaitable); }

class server {
 public:
  server(const std::string& host, std::uint16_t port) : listener_(worker_.listen(host, port)) {}

  [[nodiscard]] std::uint16_t port() const { return listener_->port(); }

  /// Returns once that many clients have come and gone, if a number is given.
  void run(std::optional<int> clients) {
    listener_->on_request([this, clients](auto& request) {
      asio::co_spawn(io_, serve(request.accept()), [this, clients](const std::exception_ptr& /*farewell*/) {
        if (++departed_ != clients) return;
        // That leaves the io_context without work.
        listener_.reset();
        clock_.cancel();
      });
    });
    asio::co_spawn(io_, report(), asio::detached);
    io_.run();
    std::printf("server: %d calls answered in all\n", answered_);
  }

 private:
  /// It ends by an exception: errc::end_of_stream when the client closes, or peer_lost when it dies.
  asio::awaitable<void> serve(stack::endpoint client) {
    asio::steady_timer work(io_);
    for (;;) {
      call_header call{};
      co_await finish(client.read(std::span(&call, 1)));
      if (call.count > max_count) throw std::length_error("a call is too long");
      std::vector<std::uint64_t> numbers(call.count);
      co_await finish(client.read(numbers));

      work.expires_after(std::chrono::milliseconds(call.delay_ms));
      co_await work.async_wait(asio::use_awaitable);
      const std::uint64_t sum = std::reduce(numbers.begin(), numbers.end());
      co_await finish(client.write(std::span(&sum, 1)));
      ++answered_;
    }
  }

  asio::awaitable<void> report() {
    for (int reported = 0; listener_;) {
      clock_.expires_after(100ms);
      co_await clock_.async_wait(asio::use_awaitable);
      if (std::exchange(reported, answered_) != answered_)
        std::printf("server: %d calls so far\n", answered_);
    }
  }

  stack worker_;
  std::optional<stack::listener> listener_;
  asio::io_context io_;
  asio::steady_timer clock_{io_};
  ucxx::asio_driver driver_{io_, worker_};
  int answered_ = 0;
  int departed_ = 0;
};

/// A client needs no event loop.
void call(const std::string& host, std::uint16_t port) {
  stack worker;
  const stack::endpoint peer =
      worker.connect(host, port, {.deadline = std::chrono::steady_clock::now() + 30s});
  for (std::uint32_t count = 1; count <= max_count; count *= 16) {
    const call_header header{.count = count, .delay_ms = 40};
    std::vector<std::uint64_t> numbers(count);
    std::iota(numbers.begin(), numbers.end(), 1);
    std::uint64_t sum = 0;
    peer.write(std::span(&header, 1)).wait();
    peer.write(numbers).wait();
    peer.read(std::span(&sum, 1)).wait();
    if (sum != std::uint64_t{count} * (count + 1) / 2) throw std::runtime_error("the server's sum is wrong");
  }
  peer.close().wait();
  std::puts("client: every answer is right");
}

void demonstrate(ucxx::forked_bootstrap& ranks) {
  const std::string host = "127.0.0.1";
  std::optional<server> own;
  if (ranks.rank() == 0) own.emplace(host, 0);
  std::uint16_t port = own ? own->port() : 0;
  std::memcpy(&port, ranks.allgather(std::as_bytes(std::span(&port, 1))).front().data(), sizeof port);
  own ? own->run(ranks.size() - 1) : call(host, port);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.empty()) return ucxx::spawn(4, demonstrate);
  if (words.size() != 3 || (words[0] != "serve" && words[0] != "call"))
    throw std::invalid_argument("usage: rpc_server [serve|call HOST PORT]");
  std::uint16_t port = 0;
  const char* const end = words[2].data() + words[2].size();
  if (const auto read = std::from_chars(words[2].data(), end, port);
      read.ec != std::errc() || read.ptr != end)
    throw std::invalid_argument("a port is from 0 to 65535");
  words[0] == "serve" ? server(words[1], port).run(std::nullopt) : call(words[1], port);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

// A socket between a client and a listener, on which the two exchange a few short messages.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include <ucxx/transport/tcp/dialer.hpp>
#include <ucxx/transport/tcp/socket.hpp>
#include <ucxx/transport/tcp/wire.hpp>

namespace ucxx::impl::tcp {

class call {
 public:
  /// Room for a worker's address beside what stock UCX reads.
  static constexpr std::size_t max_message = 4096;

  explicit call(socket&& accepted) noexcept : line_(std::move(accepted)) {}
  explicit call(dialer&& means) : dialing_(std::move(means)) {}

  /// Whether the listener has picked up. Throws call_failed once every address has failed.
  bool connected() {
    if (line_) return true;
    line_ = dialing_->advance();
    if (line_) line_.watch(EPOLLIN | EPOLLET, nullptr);
    if (!line_ && dialing_->exhausted()) throw call_failed(dialing_->failures());
    return static_cast<bool>(line_);
  }

  /// When to ask `connected` again, even if nothing wakes the worker.
  [[nodiscard]] time_point due() const noexcept { return line_ ? never : dialing_->due(); }

  /// A socket that has carried so little has room. If the other side has gone, a later read says so.
  void say(std::int8_t status, const_bytes data) noexcept {
    // A rejection that follows an answer would abort a stock client.
    if (std::exchange(has_spoken_, true) && status != 0) return;
    const envelope head{data.size(), status, {}};
    line_.write(
        std::array{asio::const_buffer(&head, sizeof head), asio::const_buffer(data.data(), data.size())});
  }

  /// The next message, once all of it has come. Throws call_failed if it never will.
  std::optional<call_message> hear() { return hear(line_); }

  static std::optional<call_message> hear(socket& line) {
    const bool ended = line.hung_up();
    std::array<std::byte, sizeof(envelope) + max_message> space{};
    const std::size_t size = line.peek(space).size;
    const auto head = load<envelope>(space);
    if (head.length > max_message) throw call_failed("what listens there speaks neither ucxx nor UCX");
    if (size < sizeof head + head.length) {
      if (ended)
        throw call_failed(
            "it hung up without an answer, as stock UCX also does if UCXX_UCX_ERROR_MODE is not its mode");
      return std::nullopt;
    }
    call_message heard{head.status, vector<std::byte>(head.length)};
    copy_bytes(heard.data.data(), space.data() + sizeof head, head.length);
    line.skip(sizeof head + head.length);
    return heard;
  }

  [[nodiscard]] bool hung_up() const noexcept { return line_.hung_up(); }

  /// The IP address and port of the other side.
  [[nodiscard]] std::string origin() const { return text_of(line_.remote()); }

  // The rest is for the transport.

  [[nodiscard]] socket& line() noexcept { return line_; }
  [[nodiscard]] bool is_at_server() const noexcept { return !dialing_; }

  /// What a stock peer must quote when it opens its data connection.
  endpoint_record record{};

 private:
  socket line_;
  std::optional<dialer> dialing_;
  bool has_spoken_ = false;
};

}  // namespace ucxx::impl::tcp

// Dialing a worker: a socket to one of its addresses, with the greeting on it.
#pragma once

#include <memory>
#include <vector>

#include <ucxx/transport/tcp/dialer.hpp>
#include <ucxx/transport/tcp/greeting.hpp>
#include <ucxx/transport/tcp/interfaces.hpp>

namespace ucxx::impl::tcp {

class greeting_dialer : public dialer {
 public:
  greeting_dialer(std::shared_ptr<hub> owner, const std::vector<ip_endpoint>& places, const interfaces& own,
                  greeting words, filter allows)
      : dialer(std::move(owner), places, std::move(allows)), own_(own), words_(std::move(words)) {}

  /// As `advance`.
  socket greet() {
    socket line = advance();
    if (!line) return line;
    greeting words = words_;
    words.listens_at = own_[own_.nearest(line.local().address())].place;
    if (words.introduction && !exhausted()) words.introduction->flags |= hello::wants_answer;
    const std::vector<std::byte> bytes = words.pack();
    // A new socket has room for it. If it has failed already, the first read says so.
    line.write(asio::buffer(bytes));
    return line;
  }

  [[nodiscard]] const interfaces& own() const noexcept { return own_; }

  /// Stock UCX never answers a request that quotes a key.
  [[nodiscard]] bool expects_answer() const noexcept { return words_.request.keyed == 0; }

 private:
  const interfaces& own_;
  greeting words_;
};

}  // namespace ucxx::impl::tcp

// A client's or a server's hold on a line, as calling_transport asks for it.
#pragma once

#include <ucxx/base/clock.hpp>
#include <ucxx/transport/verbs/cm/line.hpp>

namespace ucxx::impl::verbs::cm {

class call {
 public:
  explicit call(std::shared_ptr<line> held) noexcept : line_(std::move(held)) {}
  call(call&&) noexcept = default;
  call& operator=(call other) noexcept {
    line_.swap(other.line_);
    return *this;
  }
  ~call() {
    if (line_) line_->release();
  }

  /// Whether the listener has picked up. Throws call_failed once every address has failed.
  [[nodiscard]] bool connected() const {
    if (!line_->is_connected() && line_->has_ended()) throw call_failed(line_->failures());
    return line_->is_connected();
  }

  /// The kernel keeps the time of each step, and its event wakes the worker.
  [[nodiscard]] static time_point due() noexcept { return never; }

  void say(std::int8_t status, const_bytes data) const noexcept { line_->say(status, data); }

  /// The other side's message, once it has come. Throws call_failed if it never will.
  [[nodiscard]] std::optional<call_message> hear() const {
    std::optional<call_message> heard = line_->hear();
    if (!heard && line_->has_ended()) throw call_failed("it hung up without an answer");
    return heard;
  }

  [[nodiscard]] bool hung_up() const noexcept { return line_->has_ended(); }

  /// The IP address and port of the other side.
  [[nodiscard]] std::string origin() const { return line_->far_end().spelled(); }

 private:
  std::shared_ptr<line> line_;
};

}  // namespace ucxx::impl::verbs::cm

// Where a connection leads, and for one that this worker dials, where else it could: until the peer's
// welcome, the address that has answered may prove to be another program's.
#pragma once

#include <cstring>
#include <memory>
#include <string>

#include <ucxx/transport/tcp/greeting_dialer.hpp>

namespace ucxx::impl::tcp {

class dial_state {
 public:
  void start(greeting_dialer&& means) {
    dialer_ = std::make_unique<greeting_dialer>(std::move(means));
    admitted_ = !dialer_->expects_answer();
  }

  /// Null unless it dials, or may have to again.
  [[nodiscard]] greeting_dialer* dialing() const noexcept { return dialer_.get(); }
  /// False while a worker that we dialed has yet to answer.
  [[nodiscard]] bool is_admitted() const noexcept { return admitted_; }

  void arrive(const socket& line) noexcept { far_end_ = line.remote(); }

  /// After dialing. Returns whether any address is left to turn to.
  bool keep_the_rest() {
    passed_over_ = dialer_->failures();
    if (dialer_->exhausted()) dialer_.reset();
    return dialer_ != nullptr;
  }

  void pass_over(std::string_view cause) noexcept { dialer_->note_failure(far_end_, cause); }

  void note_welcome() noexcept {
    admitted_ = true;
    dialer_.reset();
  }

  [[nodiscard]] std::string describe(const socket& line) const {
    std::string out = line ? text_of(line.local()) + " to " + text_of(far_end_) : "connecting";
    return out.append(passed_over_.empty() ? "" : "; not ").append(passed_over_);
  }

  /// It needs no memory, as the lack of that would hide the real cause.
  [[nodiscard, gnu::cold, gnu::noinline]] const char* cause_of(const asio_error& error) const noexcept {
    const bool closed = error == asio::error::eof || error == asio::error::broken_pipe;
    if (!admitted_ && (closed || error == asio::error::connection_reset))
      return "its worker or its process has ended, or it did not let this worker in";
    // NOLINTNEXTLINE(concurrency-mt-unsafe): the text of a known code is a constant
    return closed ? "its worker or its process has ended" : std::strerror(error.value());
  }

 private:
  bool admitted_ = true;
  std::unique_ptr<greeting_dialer> dialer_;
  ip_endpoint far_end_;
  std::string passed_over_;  ///< The addresses that failed, and how.
};

}  // namespace ucxx::impl::tcp

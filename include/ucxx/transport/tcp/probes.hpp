// The transport's own questions and answers on one connection.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <utility>

#include <ucxx/transport/tcp/writer.hpp>

namespace ucxx::impl::tcp {

/// A probe is an empty put. Its answer shows that the peer has read all before it, and brings TCP's
/// acknowledgement along.
class probes {
 public:
  /// Of what one `write_to` writes.
  static constexpr std::size_t max_size = 2 * (sizeof(prefix) + sizeof(put_header));

  /// Only the answers of stock UCX are waited for, one at a time.
  explicit probes(bool awaits_answers) noexcept : awaits_answers_(awaits_answers) {}

  void want() noexcept { wanted_ = true; }
  [[nodiscard]] bool is_wanted() const noexcept { return wanted_; }
  [[nodiscard]] bool is_unanswered() const noexcept { return unanswered_ != 0; }

  /// Whether `write_to` has anything to write.
  [[nodiscard]] bool are_due() const noexcept { return owed_ || (wanted_ && !is_unanswered()); }

  void write_to(writer& stream) {
    if (owed_) stream.append({put_ack, bytes_of(*owed_)});
    owed_.reset();
    if (!are_due()) return;
    stream.append({put, bytes_of(put_header{0, 0, serial_++})});
    wanted_ = false;
    if (awaits_answers_) unanswered_ = stream.given();
  }

  /// One answer serves all the probes that have come.
  void take_probe(const_bytes body) {
    if (body.size() < sizeof(put_header) || load<put_header>(body).length != 0) {
      throw std::runtime_error("it sent a TCP put, which was never offered");
    }
    const std::uint32_t serial = load<put_header>(body).serial;  // No reference can bind to the field.
    owed_ = serial;
  }

  /// Returns how far into the stream the peer is now known to have read; 0 if that was not asked.
  std::uint64_t take_answer() noexcept { return std::exchange(unanswered_, 0); }

 private:
  bool awaits_answers_;
  bool wanted_ = false;
  std::uint32_t serial_ = 0;
  std::optional<std::uint32_t> owed_;
  std::uint64_t unanswered_ = 0;
};

}  // namespace ucxx::impl::tcp

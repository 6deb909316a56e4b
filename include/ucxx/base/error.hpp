// Error codes, and the one way the library throws them.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>

namespace ucxx::inline v1 {

/// Why an operation or a set-up call failed. A std::error_code compares equal to these.
enum class errc : std::uint8_t {
  truncated = 1,
  canceled,
  timed_out,
  peer_lost,
  unreachable,
  closed,
  end_of_stream,
  invalid_address,
  invalid_key,
  invalid_config,
  invalid_argument,
  out_of_range,
  misaligned,
  unsupported,
  out_of_resources,
  wait_in_callback,
  pack_failed,
  rejected,
  no_device_transport,
};

}  // namespace ucxx::inline v1

template <>
struct std::is_error_code_enum<ucxx::errc> : std::true_type {};

namespace ucxx::impl {

/// The status of whatever did not fail.
inline constexpr errc success{};

constexpr const char* explain(errc code) noexcept {
  switch (code) {
    case errc::truncated: return "the message is longer than the receive buffer";
    case errc::canceled: return "the operation was canceled";
    case errc::timed_out: return "the deadline passed";
    case errc::peer_lost: return "the peer is lost";
    case errc::unreachable: return "the peer is unreachable";
    case errc::closed: return "the endpoint or its worker is closed";
    case errc::end_of_stream: return "the peer has closed the stream";
    case errc::invalid_address: return "invalid address";
    case errc::invalid_key: return "the remote key is invalid, or its region has been released";
    case errc::invalid_config: return "invalid setting";
    case errc::invalid_argument: return "invalid argument";
    case errc::out_of_range: return "out of range";
    case errc::misaligned: return "the atomic variable is not aligned to its size";
    case errc::unsupported: return "not supported";
    case errc::out_of_resources: return "out of memory, file descriptors or ports";
    case errc::wait_in_callback: return "a callback may post operations but not wait for them";
    case errc::pack_failed: return "a packer, an unpacker or a copy of device memory failed";
    case errc::rejected: return "the server rejected the connection";
    case errc::no_device_transport:
      return "device memory needs ucxx::cuda_copy, which is not in the stack or is absent (see "
             "worker.describe())";
  }
  return code == success ? "success" : "unknown error";
}

class category final : public std::error_category {
 public:
  [[nodiscard]] const char* name() const noexcept override { return "ucxx"; }
  [[nodiscard]] std::string message(int code) const override { return explain(static_cast<errc>(code)); }
};

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Codes compare by its address, so shared libraries that hide their symbols must still share it.
[[gnu::visibility("default")]] inline const std::error_category& error_category() noexcept {
  static const impl::category instance;
  return instance;
}

inline std::error_code make_error_code(errc code) noexcept {
  return {static_cast<int>(code), error_category()};
}

}  // namespace ucxx::inline v1

namespace ucxx::impl {

[[noreturn, gnu::cold, gnu::noinline]] inline void raise(errc code, const std::string& cause) {
  throw std::system_error(make_error_code(code), cause);
}

/// Spares each caller the code that makes and destroys a string.
[[noreturn, gnu::cold, gnu::noinline]] inline void raise(errc code, const char* cause) {
  raise(code, std::string(cause));
}

/// Its text without that of its code. The view lasts as long as the error.
inline std::string_view detail_of(const std::system_error& error) {
  std::string_view detail = error.what();
  const std::string ending = std::string(": ").append(error.code().message());
  if (detail.ends_with(ending)) detail.remove_suffix(ending.size());
  return detail;
}

/// Throws the error again, with what it concerns in front.
[[noreturn, gnu::cold]] inline void raise_about(std::string subject, const std::system_error& error) {
  throw std::system_error(error.code(), subject.append(": ").append(detail_of(error)));
}

/// Throws for the system call that has just failed. Exhaustion gets one code, whichever call met it.
[[noreturn, gnu::cold, gnu::noinline]] inline void raise_errno(const char* call) {
  const std::error_code code(errno, std::generic_category());
  const int value = code.value();
  if (value == EMFILE || value == ENFILE || value == ENOMEM || value == ENOBUFS || value == ENOSPC) {
    raise(errc::out_of_resources, std::string(call).append(": ").append(code.message()));
  }
  throw std::system_error(code, std::string(call));
}

}  // namespace ucxx::impl

// Builds JSON text. Each function returns one complete value.
#pragma once

#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <optional>
#include <ranges>
#include <string>
#include <string_view>

#include <ucxx/base/text.hpp>

namespace ucxx::tools::json {

inline constexpr const char* null = "null";

inline std::string boolean(bool value) { return value ? "true" : "false"; }

inline std::string integer(std::optional<unsigned> value) { return value ? std::to_string(*value) : null; }

enum class encoding : std::uint8_t { unknown, utf8 };

/// Unless they are known to be UTF-8, each byte outside ASCII becomes the code point of the same number.
inline std::string string(std::string_view bytes, encoding known = encoding::unknown) {
  std::string quoted = "\"";
  for (const char byte : bytes) {
    const bool plain = (byte & 0x80) != 0 ? known == encoding::utf8
                                          : byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
    quoted += plain ? std::string(1, byte) : impl::text("\\u%04x", static_cast<unsigned char>(byte));
  }
  return quoted + '"';
}

/// Reads back as the same double. JSON has no infinity or NaN, so those become strings.
inline std::string real(double value) {
  if (std::isnan(value)) return string("nan");
  if (std::isinf(value)) return string(value > 0 ? "inf" : "-inf");
  std::array<char, 32> buffer{};
  const std::string digits(buffer.data(),
                           std::to_chars(buffer.data(), buffer.data() + buffer.size(), value).ptr);
  return digits.find_first_of(".e") == std::string::npos ? digits + ".0" : digits;
}

/// `convert` turns one item into JSON.
template <std::ranges::input_range Items, std::invocable<std::ranges::range_reference_t<const Items>> Convert>
std::string array(const Items& items, Convert convert) {
  std::string joined;
  for (const auto& item : items) joined += (joined.empty() ? "" : ",") + convert(item);
  return '[' + joined + ']';
}

class object {
 public:
  /// `value` is JSON already.
  object& add(std::string_view key, const std::string& value) {
    members_ += (members_.empty() ? "" : ",") + string(key) + ':' + value;
    return *this;
  }

  [[nodiscard]] std::string text() const { return '{' + members_ + '}'; }

 private:
  std::string members_;
};

}  // namespace ucxx::tools::json

// Reads as much JSON as the vectors use: no escapes, and no white space between tokens.
#pragma once

#include <cstddef>
#include <cstdlib>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace address_test {

class json {
 public:
  /// Takes one value off the front of `text`.
  explicit json(std::string_view& text) {
    if (text.starts_with('{') || text.starts_with('[')) {
      read_items(text);
    } else {
      scalar_ = read_scalar(text);
    }
  }

  [[nodiscard]] const std::vector<json>& items() const { return items_; }
  [[nodiscard]] const std::string& text() const { return scalar_; }
  [[nodiscard]] bool is_null() const { return scalar_ == "null"; }
  [[nodiscard]] bool is_true() const { return scalar_ == "true"; }

  template <class T = double>
  [[nodiscard]] T number() const {
    // Not std::stod, which throws on the subnormal bandwidths that old releases send.
    return static_cast<T>(std::strtod(scalar_.c_str(), nullptr));
  }

  const json& operator[](std::string_view key) const {
    for (const json& item : items_) {
      if (item.key_ == key) return item;
    }
    throw std::out_of_range("no key " + std::string(key));
  }

 private:
  static std::string read_scalar(std::string_view& text) {
    const std::size_t quote = text.starts_with('"') ? 1 : 0;
    const std::size_t end = text.find_first_of(quote != 0 ? "\"" : ",]}", quote);
    if (end == std::string_view::npos) throw std::invalid_argument("the JSON ends inside a value");
    std::string scalar(text.substr(quote, end - quote));
    text.remove_prefix(end + quote);
    return scalar;
  }

  void read_items(std::string_view& text) {
    const bool keyed = text.starts_with('{');
    text.remove_prefix(1);
    while (!text.starts_with(keyed ? '}' : ']')) {
      if (!items_.empty()) text = text.substr(1);
      const std::string key = keyed ? read_scalar(text) : "";
      if (keyed) text = text.substr(1);
      items_.emplace_back(text).key_ = key;
    }
    text.remove_prefix(1);
  }

  std::string key_;
  std::string scalar_;
  std::vector<json> items_;
};

}  // namespace address_test

// How the values of settings are spelled.
#pragma once

#include <cstdint>
#include <string_view>

#include <ucxx/base/spelling.hpp>
#include <ucxx/base/units.hpp>
#include <ucxx/config.hpp>

namespace ucxx::impl {

/// Stores `meant` if `text` is one of `words`.
template <class T>
bool parse_word(std::string_view text, std::string_view words, T meant, T& value) noexcept {
  if (!one_of(text, words)) return false;
  value = meant;
  return true;
}

inline bool parse_threshold(std::string_view text, threshold& value) noexcept {
  return parse_word<threshold>(text, "auto", threshold::automatic, value) ||
         parse_word<threshold>(text, "inf", threshold::infinite, value) || parse_size(text, value.bytes);
}

/// "X", or "intra:X,inter:Y" with either part left out. A side that is not named keeps its value.
inline bool parse_rendezvous_thresholds(std::string_view text, config& into) noexcept {
  if (parse_threshold(text, into.rendezvous_threshold)) {
    into.inter_node_rendezvous_threshold = none<threshold>;
    return true;
  }
  threshold inter = into.inter_node_rendezvous_threshold.value_or(into.rendezvous_threshold);
  while (!text.empty()) {
    std::string_view value = take_item(text);
    const std::string_view side = take_item(value, ':');
    if (!one_of(side, "intra, inter")) return false;
    if (!parse_threshold(trim(value), same_word(side, "intra") ? into.rendezvous_threshold : inter))
      return false;
  }
  into.inter_node_rendezvous_threshold = some(inter);
  return true;
}

inline bool parse_scheme(std::string_view text, rendezvous_scheme& scheme) noexcept {
  using enum rendezvous_scheme;
  return parse_word(text, "auto", automatic, scheme) || parse_word(text, "messages, am", messages, scheme) ||
         parse_word(text, "get, get_zcopy", get, scheme) || parse_word(text, "put, put_zcopy", put, scheme) ||
         parse_word(text, "split", split, scheme) || parse_word(text, "mapped, rkey_ptr", mapped, scheme);
}

inline bool parse_address_version(std::string_view text, address_version& version) noexcept {
  return parse_word(text, "v1, 1", address_v1, version) || parse_word(text, "v2, 2", address_v2, version);
}

inline bool parse_model_bandwidth(std::string_view text, double& rate) noexcept {
  return parse_word(text, "auto, 0", 0.0, rate) || parse_bandwidth(text, rate);
}

inline bool parse_gid_index(std::string_view text, std::optional<unsigned>& index) noexcept {
  unsigned number = 0;
  const bool automatic = same_word(text, "auto");
  if (!automatic && !parse_count(text, number)) return false;
  index = automatic ? none<unsigned> : some(number);
  return true;
}

inline bool parse_flush_read(std::string_view text, flush_read& mode) noexcept {
  bool on = false;
  if (!parse_switch(text, on)) return parse_word(text, "auto", flush_read::automatic, mode);
  mode = on ? flush_read::always : flush_read::never;
  return true;
}

}  // namespace ucxx::impl

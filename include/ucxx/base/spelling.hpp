// Words as people type them: blanks, letter case, lists and slips of the finger.
#pragma once

#include <cstddef>
#include <string_view>

#include <ucxx/base/array.hpp>
#include <ucxx/base/concepts.hpp>

namespace ucxx::impl {

constexpr std::string_view trim(std::string_view text) noexcept {
  const auto blank = [](char c) { return c == ' ' || (c >= '\t' && c <= '\r'); };
  while (!text.empty() && blank(text.front())) text.remove_prefix(1);
  while (!text.empty() && blank(text.back())) text.remove_suffix(1);
  return text;
}

/// Unlike std::tolower, the same in every locale.
constexpr char lower_case(char c) noexcept { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; }

constexpr bool same_word(std::string_view a, std::string_view b) noexcept {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (lower_case(a[i]) != lower_case(b[i])) return false;
  }
  return true;
}

/// Removes the first item of `list`, with its separator, and returns it trimmed.
constexpr std::string_view take_item(std::string_view& list, char separator = ',') noexcept {
  const std::size_t end = list.find(separator);
  const std::string_view item = list.substr(0, end);
  list.remove_prefix(end == std::string_view::npos ? list.size() : end + 1);
  return trim(item);
}

/// Whether `word` is in the comma-separated `words`, in any case.
constexpr bool one_of(std::string_view word, std::string_view words) noexcept {
  while (!words.empty()) {
    if (same_word(word, take_item(words))) return true;
  }
  return false;
}

/// The same as `take_item`, for a list that may be an exclusion, which may repeat its ^ before each name.
constexpr std::string_view take_choice(std::string_view& list, bool exclusion) noexcept {
  const std::string_view word = take_item(list);
  return exclusion && word.starts_with('^') ? trim(word.substr(1)) : word;
}

/// A setting that is "all", a list, or ^ and a list to leave out.
struct choice_list {
  constexpr explicit choice_list(std::string_view setting) noexcept
      : excludes(trim(setting).starts_with('^')), names(trim(setting).substr(excludes ? 1 : 0)) {}

  /// Whether it lists such a word, to choose it or to leave it out.
  template <callable<std::string_view> Test>
  [[nodiscard]] constexpr bool lists(Test test) const noexcept {
    for (std::string_view rest = names; !rest.empty();) {
      if (test(take_choice(rest, excludes))) return true;
    }
    return false;
  }

  /// For something that has two names.
  [[nodiscard]] constexpr bool chooses(std::string_view name, std::string_view other) const noexcept {
    return excludes != lists([&](std::string_view word) {
             return same_word(word, "all") || same_word(word, name) || same_word(word, other);
           });
  }
  [[nodiscard]] constexpr bool chooses(std::string_view name) const noexcept { return chooses(name, name); }

  bool excludes;
  std::string_view names;
};

/// An IPv6 address may be typed in brackets.
constexpr std::string_view bare_host(std::string_view host) noexcept {
  return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
}

/// How many letters must be added, dropped, replaced or swapped with a neighbour to turn `a` into `b`.
/// Case is ignored, and so is whatever follows the 63rd letter.
constexpr std::size_t edit_distance(std::string_view a, std::string_view b) noexcept {
  constexpr std::size_t longest = 63;
  a = a.substr(0, longest);
  b = b.substr(0, longest);
  const auto same = [&](std::size_t i, std::size_t j) { return lower_case(a[i]) == lower_case(b[j]); };
  const auto least = [](std::size_t x, std::size_t y) { return x < y ? x : y; };

  // row[j] is the distance between the first i letters of a and the first j of b.
  array<std::size_t, longest + 1> row{};
  for (std::size_t j = 0; j <= b.size(); ++j) row[j] = j;
  auto last = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const auto before_last = last;
    last = row;
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      row[j] = least(least(last[j], row[j - 1]) + 1, last[j - 1] + (same(i - 1, j - 1) ? 0 : 1));
      if (i > 1 && j > 1 && same(i - 1, j - 2) && same(i - 2, j - 1)) {
        row[j] = least(row[j], before_last[j - 2] + 1);
      }
    }
  }
  return row[b.size()];
}

/// The first of the comma-separated `words` that is nearest to `typed`. Empty if none has anything in common.
constexpr std::string_view nearest_word(std::string_view typed, std::string_view words) noexcept {
  std::string_view nearest;
  std::size_t best = 0;
  while (!words.empty()) {
    const std::string_view word = take_item(words);
    const std::size_t distance = edit_distance(typed, word);
    const bool related = distance < typed.size() || distance < word.size();
    if (related && (nearest.empty() || distance < best)) {
      nearest = word;
      best = distance;
    }
  }
  return nearest;
}

}  // namespace ucxx::impl

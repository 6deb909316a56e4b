// The meaning of config::transports (UCXX_TLS): "all", the names to use, or ^ and the names to leave out.
#pragma once

#include <string>
#include <string_view>

#include <ucxx/base/array.hpp>
#include <ucxx/base/error.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/spelling.hpp>

namespace ucxx::impl {

struct transport_spellings {
  std::string_view name;
  std::string_view words;  ///< Its own name, and those that UCX has for it or for a group that it is in.
};

inline constexpr array<transport_spellings, 7> transport_aliases{{
    {"self", "self"},
    {"shm", "shm, sm, mm, posix, sysv, cma"},
    {"tcp", "tcp"},
    {"rc", "rc, ib, rc_v, rc_verbs, rc_x, rc_mlx5"},
    {"ud", "ud, ib, ud_v, ud_verbs, ud_x, ud_mlx5"},
    {"cuda_copy", "cuda_copy, cuda"},
    {"cuda_ipc", "cuda_ipc, cuda"},
}};

constexpr bool names_transport(std::string_view word, std::string_view name) noexcept {
  for (const transport_spellings& known : transport_aliases) {
    if (known.name == name && one_of(word, known.words)) return true;
  }
  return same_word(word, name) || same_word(word, "all");
}

constexpr bool transport_enabled(std::string_view setting, std::string_view name) noexcept {
  const choice_list list(setting);
  return list.excludes != list.lists([&](std::string_view word) {
    // Leaving out cma takes only cross-process copies from shm.
    return names_transport(word, name) && !(list.excludes && same_word(word, "cma"));
  });
}

constexpr bool excludes_cross_process_copy(std::string_view setting) noexcept {
  const choice_list list(setting);
  return list.excludes && list.lists([](std::string_view word) { return same_word(word, "cma"); });
}

/// Throws errc::invalid_config for a name that is neither in the stack nor one of transport_aliases. Those
/// pass because one environment serves programs with different stacks.
[[gnu::noinline]] inline void check_transport_list(std::string_view list,
                                                   slice<std::string_view> names_in_stack) {
  std::string offered = "all";
  for (const std::string_view name : names_in_stack) offered.append(", ").append(name);
  std::string words = offered;
  for (const transport_spellings& known : transport_aliases) words.append(", ").append(known.words);

  std::string message = "UCXX_TLS (config::transports) is \"";
  message.append(list).append("\": ");
  const bool exclusion = choice_list(list).excludes;
  bool empty = true;
  while (!list.empty()) {
    const std::string_view word = take_choice(list, exclusion);
    empty = empty && word.empty();
    if (word.empty() || one_of(word, words)) continue;
    if (word.starts_with('^')) raise(errc::invalid_config, message.append("^ must begin the whole list"));
    message.append("\"").append(word).append("\" is not a transport; expected ").append(offered);
    const std::string_view nearest = nearest_word(word, words);
    if (!nearest.empty()) message.append(" (did you mean \"").append(nearest).append("\"?)");
    raise(errc::invalid_config, message);
  }
  if (empty) raise(errc::invalid_config, message.append("it names no transport; expected ").append(offered));
}

}  // namespace ucxx::impl

// What a peer's host says of it, without the help of its process. The protocol of ucxx::ud needs no more.
#pragma once

#include <cstdint>

namespace ucxx::impl::verbs::cm {

enum class verdict : std::uint8_t { alive, gone };

}  // namespace ucxx::impl::verbs::cm

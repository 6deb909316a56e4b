// The atomic operations themselves. Mapped and emulated accesses run the same code, so they can be mixed.
#pragma once

#include <atomic>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include <ucxx/proto/wire.hpp>

namespace ucxx::impl {

struct atomic_request {
  wire::atomic_op op = wire::atomic_op::add;
  std::uint8_t width = 0;  ///< 4 or 8.
  std::uint64_t operand = 0;
  std::uint64_t expected = 0;  ///< For compare-and-swap.
};

/// The request of an ATOMIC_REQ, whose operands are in `body`.
inline atomic_request read_atomic(const wire::atomic_header& header, wire::reader body) {
  wire::require((header.width == 4 || header.width == 8) && header.op <= wire::atomic_op::compare_swap &&
                    header.address % header.width == 0,
                "an atomic operation is malformed");
  const auto operand = [&] {
    return header.width == 4 ? body.take<std::uint32_t>() : body.take<std::uint64_t>();
  };
  atomic_request request{.op = header.op, .width = header.width};
  if (header.op == wire::atomic_op::compare_swap) request.expected = operand();
  request.operand = operand();
  return request;
}

/// Sequentially consistent: whoever sees a counter move also sees the puts made before it.
template <std::unsigned_integral Word>
UCXX_FAST_PATH inline Word apply_atomic(Word& target, const atomic_request& request) noexcept {
  const std::atomic_ref<Word> variable(target);
  const auto operand = static_cast<Word>(request.operand);
  auto old = static_cast<Word>(request.expected);
  switch (request.op) {
    case wire::atomic_op::add: return variable.fetch_add(operand);
    case wire::atomic_op::bit_and: return variable.fetch_and(operand);
    case wire::atomic_op::bit_or: return variable.fetch_or(operand);
    case wire::atomic_op::bit_xor: return variable.fetch_xor(operand);
    case wire::atomic_op::swap: return variable.exchange(operand);
    case wire::atomic_op::compare_swap: variable.compare_exchange_strong(old, operand); break;
  }
  return old;
}

/// Returns the old value. `target` is aligned to the request's width.
UCXX_FAST_PATH inline std::uint64_t apply_atomic(std::byte* target, const atomic_request& request) noexcept {
  if (request.width == 4) return apply_atomic(*reinterpret_cast<std::uint32_t*>(target), request);
  return apply_atomic(*reinterpret_cast<std::uint64_t*>(target), request);
}

}  // namespace ucxx::impl

// Erases the type of the user's data at the entrance, so that everything behind it is compiled once.
#pragma once

#include <type_traits>
#include <utility>

#include <ucxx/data.hpp>
#include <ucxx/layouts.hpp>
#include <ucxx/proto/core/post.hpp>

namespace ucxx::impl {

enum class direction : std::uint8_t { out, in };

/// The error that the exception being handled stands for.
[[gnu::cold]] inline std::error_code caught_error() noexcept {
  try {
    throw;
  } catch (const std::system_error& error) {
    return error.code() ? error.code() : errc::pack_failed;
  } catch (const std::bad_alloc&) {
    return errc::out_of_resources;
  } catch (...) {
    return errc::pack_failed;
  }
}

template <std::invocable Call>
std::error_code outcome_of_call(Call call) noexcept {
  try {
    if constexpr (std::convertible_to<std::invoke_result_t<Call>, std::error_code>) {
      return call();
    } else {
      call();
      return {};
    }
  } catch (...) {
    return caught_error();
  }
}

/// A container that was an rvalue.
template <plain_range Range>
class kept_range final : public attachment {
 public:
  template <std::convertible_to<Range> Source>
  kept_range(std::in_place_t, Source&& source) : range_(std::forward<Source>(source)) {}

  void begin(operation& op) noexcept { op.data = payload::of(view_bytes(range_)).data; }
  void dispose(pool& memory) noexcept override { memory.destroy(*this); }

 private:
  Range range_;
};

/// `Held` is a packer or an unpacker, or a reference to one.
template <class Held, direction Direction>
  requires packer<std::remove_reference_t<Held>> || unpacker<std::remove_reference_t<Held>>
class kept_packer final : public attachment {
 public:
  template <class Source>
    requires std::constructible_from<Held, Source>
  kept_packer(std::in_place_t, Source&& source) : held_(std::forward<Source>(source)) {}

  void begin(operation& op) noexcept {
    op.packed = true;
    if constexpr (requires { held_.start(); }) op.note(outcome_of_call([&] { return held_.start(); }));
    started_ = op.status == success;
    if (started_) op.note(outcome_of_call([&] { op.size = held_.size(); }));
  }

  std::error_code pack(std::size_t offset, mutable_bytes out) noexcept override {
    if constexpr (Direction == direction::out)
      return outcome_of_call([&] { return held_.pack(offset, out); });
    return {};
  }

  std::error_code unpack(std::size_t offset, const_bytes in) noexcept override {
    if constexpr (Direction == direction::in)
      return outcome_of_call([&] { return held_.unpack(offset, in); });
    return {};
  }

  std::error_code finish() noexcept override {
    if constexpr (requires { held_.finish(); }) {
      if (started_) return outcome_of_call([&] { return held_.finish(); });
    }
    return {};
  }

  void dispose(pool& memory) noexcept override { memory.destroy(*this); }

 private:
  Held held_;
  bool started_ = false;
};

/// `Data` is deduced as for a forwarding reference.
template <std::derived_from<attachment> Kept, class Data>
payload attached(std::remove_reference_t<Data>& data, std::size_t size) noexcept {
  const auto attach = [](engine& worker, operation& op, void* object) {
    try {
      auto& kept = worker.memory.create<Kept>(
          std::in_place, std::forward<Data>(*static_cast<std::remove_reference_t<Data>*>(object)));
      op.extra->object = &kept;
      kept.begin(op);
    } catch (const std::bad_alloc&) {
      op.status = errc::out_of_resources;
    } catch (...) {
      op.note(caught_error());
    }
  };
  return {nullptr, size, attach, const_cast<std::remove_cvref_t<Data>*>(__builtin_addressof(data))};
}

inline void attach_device(engine& worker, operation& op, const device_extent& buffer) {
  op.size = buffer.size;
  if (buffer.on_host) {
    op.data = buffer.data;
  } else if (worker.devices != nullptr) {
    worker.devices->attach(op, buffer);
  } else if (!worker.closed) {
    op.status = errc::no_device_transport;
  }
}

template <class Data, direction Direction>
concept is_packed =
    device_source<Data> || (Direction == direction::out && packer<std::remove_reference_t<Data>>) ||
    (Direction == direction::in && unpacker<std::remove_reference_t<Data>>);

template <class Data>
concept is_layout = std::is_base_of_v<layout, std::remove_cvref_t<Data>>;

/// The result refers to `data`, and must be used within the same full expression.
template <direction Direction, class Data>
  requires is_packed<Data, Direction> || plain_range<Data>
inline payload to_payload(Data&& data) noexcept {
  if constexpr (device_source<Data>) {
    using span = std::remove_cvref_t<Data>;
    const auto attach = [](engine& worker, operation& op, void* object) {
      attach_device(worker, op, static_cast<span*>(object)->extent());
    };
    return {nullptr, 0, attach, const_cast<span*>(__builtin_addressof(data))};
  } else if constexpr (is_packed<Data, Direction>) {
    constexpr bool by_reference = std::is_lvalue_reference_v<Data> && !is_layout<Data>;
    return attached<kept_packer<std::conditional_t<by_reference, Data, std::remove_cvref_t<Data>>, Direction>,
                    Data>(data, 0);
  } else if constexpr (is_no_temporary<Data>) {
    return payload::of(view_bytes(data));
  } else {
    return attached<kept_range<std::remove_cvref_t<Data>>, Data>(data, view_bytes(data).size());
  }
}

}  // namespace ucxx::impl

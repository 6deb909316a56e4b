// A worker's open transports: the address that they make up, and which of them best reaches another address.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>

#include <ucxx/address/checksum.hpp>
#include <ucxx/address/worker_address.hpp>
#include <ucxx/base/inlining.hpp>
#include <ucxx/base/replace.hpp>
#include <ucxx/base/slice.hpp>
#include <ucxx/base/text.hpp>
#include <ucxx/base/vector.hpp>
#include <ucxx/proto/core/any_transport.hpp>
#include <ucxx/proto/select/lanes.hpp>

namespace ucxx::impl {

inline constexpr std::size_t max_transports = 16;

/// The name that settings and reports use.
constexpr std::string_view short_name(std::string_view wire_name) noexcept {
  constexpr std::string_view prefix = "ucxx_";
  return wire_name.starts_with(prefix) ? wire_name.substr(prefix.size()) : wire_name;
}

class transport_set {
 public:
  struct member {
    std::string_view name;
    std::uint16_t checksum = 0;
    any_transport* open = nullptr;
    std::string why_absent;
    bool scalable = true;
  };

  /// What one transport offers towards one peer.
  struct offer {
    std::uint8_t position = 0;
    lane_score score;
    interface_attributes attributes;
    remote_interface remote;
    std::string_view why_not;  ///< Empty if it can serve.
  };

  /// One of our interfaces and one of a peer's that an auxiliary connection can join.
  struct pair {
    std::uint8_t position = 0;
    interface_attributes own;  ///< As the peer sees them.
    unsigned own_paths = 1;
    interface_attributes attributes;
    remote_interface remote;
  };

  using offers = static_vector<offer, max_transports>;

  transport_set() = default;
  transport_set(const transport_set&) = delete;
  transport_set& operator=(const transport_set&) = delete;
  ~transport_set() { close(); }

  /// Adds the next transport of the stack. One that cannot open here is kept, with the reason.
  [[gnu::noinline]] void add(std::string_view wire_name, bool enabled, bool scalable,
                             any_transport* (*make)(const transport_context&),
                             const transport_context& context) {
    member& added =
        members_.push_back({short_name(wire_name), name_checksum(wire_name), nullptr, {}, scalable});
    try {
      if (enabled) open_.push_back(added.open = make(context));
      if (!enabled) added.why_absent = "UCXX_TLS leaves it out";
    } catch (const std::system_error& error) {
      if (error.code() == errc::out_of_resources) throw;
      // That it is not supported adds nothing to the cause.
      const std::string_view why = error.what();
      added.why_absent = error.code() == errc::unsupported ? why.substr(0, why.rfind(": ")) : why;
    }
  }

  /// Closes one that another outdoes, before anything uses it.
  void leave_out(std::size_t position, std::string_view better) {
    delete impl::replace(members_[position].open, nullptr);
    members_[position].why_absent.append("in unified mode, ").append(better).append(" does its job better");
    open_.clear();
    for (const member& each : members_) {
      if (each.open != nullptr) open_.push_back(each.open);
    }
  }

  /// `identity` lacks only the interfaces.
  [[gnu::noinline]] void publish(worker_address identity, unsigned processes_per_node) {
    std::string absences;
    for (std::size_t position = 0; position < members_.size(); ++position) {
      const member& each = members_[position];
      if (each.open == nullptr) {
        absences +=
            text("; %.*s: %s", static_cast<int>(each.name.size()), each.name.data(), each.why_absent.c_str());
        continue;
      }
      for (const interface_address& own : slice(each.open->interfaces())) {
        interface_record& record = identity.interfaces.push_back(
            {each.checksum, static_cast<std::uint8_t>(position), own.attributes, own.device, own.address});
        record.attributes.bandwidth += own.shared_bandwidth / processes_per_node;
        record.paths = static_cast<std::uint8_t>(own.paths);
        records_.push_back(record);
      }
    }
    if (records_.empty())
      raise(errc::unsupported, text("the worker has no usable transport%s", absences.c_str()));
    address_ = pack_worker_address(identity);
  }

  void close() noexcept {
    open_.clear();
    for (member& each : members_) delete impl::replace(each.open, nullptr);
  }

  [[nodiscard]] UCXX_TRIVIAL slice<member> members() const noexcept { return members_; }
  [[nodiscard]] const static_vector<any_transport*, max_transports>& open() const noexcept { return open_; }
  [[nodiscard]] std::size_t position_of(const any_transport& transport) const noexcept {
    std::size_t position = 0;
    while (members_[position].open != &transport) ++position;
    return position;
  }

  [[nodiscard]] slice<interface_record> records() const noexcept { return records_; }
  [[nodiscard]] const_bytes address() const noexcept { return {address_.data(), address_.size()}; }
  [[nodiscard]] worker_address unpack(slice<std::byte> address) const {
    return unpack_worker_address({address.data(), address.size()}, records_);
  }

  /// The attributes of a connection whose far end we have no address for.
  [[nodiscard]] interface_attributes own_attributes(std::size_t position,
                                                    std::size_t index = 0) const noexcept {
    for (const interface_record& own : records_) {
      if (own.index == position && index-- == 0) return own.attributes;
    }
    return members_[position].open->nominal().frames;
  }

  /// One for each transport of the stack. They refer to the bytes that `remote` was unpacked from.
  [[nodiscard, gnu::noinline]] offers towards(const worker_address& remote) const {
    offers result;
    for (const member& each : members_) {
      result.push_back({.position = static_cast<std::uint8_t>(result.size()),
                        .score = {},
                        .attributes = {},
                        .remote = {},
                        .why_not = each.open != nullptr ? "the peer does not have it"
                                                        : std::string_view(each.why_absent)});
    }
    for (const interface_record& own : records_) {
      for (const interface_record& theirs : remote.interfaces) {
        if (theirs.checksum == own.checksum) consider(result[own.index], own, theirs, remote);
      }
    }
    return result;
  }

  /// They refer to the bytes that `remote` was unpacked from.
  [[nodiscard]] vector<pair> pairs(std::size_t position, const worker_address& remote) const {
    vector<pair> found;
    for (const interface_record& own : records_) {
      for (const interface_record& theirs : remote.interfaces) {
        if (own.index != position || theirs.checksum != own.checksum) continue;
        remote_interface far_end = far_end_of(own, theirs, remote);
        far_end.auxiliary = true;
        if (!members_[position].open->why_unreachable(far_end).empty()) continue;
        found.push_back({own.index, as_seen(own, remote), own.paths,
                         combine(own.attributes, theirs.attributes), far_end});
      }
    }
    return found;
  }

  /// Its score is 0 if none can serve.
  [[nodiscard]] static offer& best_of(offers& all) noexcept {
    offer* best = all.data();
    for (offer& each : all) {
      if (each.score.beats(best->score)) best = &each;
    }
    return *best;
  }

  /// Throws errc::unreachable, with every transport's reason, if none can serve.
  [[nodiscard, gnu::noinline]] offer best_towards(const worker_address& remote) const {
    offers all = towards(remote);
    if (const offer& best = best_of(all); best.score.speed != 0) return best;
    std::string reasons;
    for (const offer& each : all)
      reasons.append("; ").append(members_[each.position].name).append(": ").append(each.why_not);
    raise(errc::unreachable, text("no transport reaches worker %016lx%s",
                                  static_cast<std::uint64_t>(remote.id), reasons.c_str()));
  }

  [[nodiscard]] connection_base& connect(offer chosen, const worker_address& remote) const {
    const member& transport = members_[chosen.position];
    vector<interface_address> siblings;
    for (const interface_record& theirs : remote.interfaces) {
      if (theirs.checksum == transport.checksum)
        siblings.push_back({theirs.attributes, theirs.device_address, theirs.interface_address});
    }
    chosen.remote.siblings = {slice(siblings).data(), siblings.size()};
    return transport.open->connect(chosen.remote);
  }

 private:
  /// Its place among those of its transport.
  static std::size_t index_of(const interface_record& record, const interface_record* first) noexcept {
    std::size_t index = 0;
    for (; first != &record; ++first) index += first->checksum == record.checksum ? 1 : 0;
    return index;
  }

  static interface_attributes as_seen(const interface_record& own, const worker_address& remote) noexcept {
    return remote.unified ? own.attributes : as_advertised(own.attributes, remote.version);
  }

  [[nodiscard]] remote_interface far_end_of(const interface_record& own, const interface_record& theirs,
                                            const worker_address& remote) const noexcept {
    remote_interface far_end{
        {theirs.attributes, theirs.device_address, theirs.interface_address, 0, theirs.paths},
        remote.id,
        remote.token.value_or(admission_token{}),
        !remote.token};
    far_end.index = index_of(theirs, remote.interfaces.data());
    far_end.from = index_of(own, records_.data());
    return far_end;
  }

  void consider(offer& best, const interface_record& own, const interface_record& theirs,
                const worker_address& remote) const {
    const remote_interface far_end = far_end_of(own, theirs, remote);
    const std::string_view why_not = (theirs.attributes.flags & capability::messages) == 0
                                         ? "the peer's interface takes no messages"
                                         : members_[own.index].open->why_unreachable(far_end);
    lane_score score(as_seen(own, remote), theirs.attributes);
    score.scalable = members_[own.index].scalable;
    if (why_not.empty() && score.beats(best.score)) {
      best = {own.index, score, combine(own.attributes, theirs.attributes), far_end, {}};
    } else if (best.score.speed == 0) {
      best.why_not = why_not;
    }
  }

  static_vector<any_transport*, max_transports> open_;
  static_vector<member, max_transports> members_;
  vector<interface_record> records_;
  vector<std::byte> address_;
};

}  // namespace ucxx::impl

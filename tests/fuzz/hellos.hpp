// The first packet of a shared-memory dialer, and the file that comes with it.
#pragma once

#include <ucxx/transport/shm.hpp>

#include "fuzz/input.hpp"

namespace fuzz {

/// A caller gets in exactly if its magic, its token and its file are right, whatever its version and length.
struct hellos {
  enum class file_kind : std::uint8_t { plain, annexed, too_short, unsealed, none };

  static void run(input in) {
    namespace shm = ucxx::impl::shm;
    using enum file_kind;
    const file_kind kind = in.one_of({plain, annexed, too_short, unsealed, none});
    const bytes packet = in.rest();

    ucxx::shm listening(context);
    const ucxx::impl::descriptor socket = shm::open_socket();
    const shm::socket_name name(context.id);
    require(::connect(socket.get(), name.get(), name.size()) == 0, "the worker does not listen");
    send(socket, packet, make_file(kind));

    count_callers events;
    listening.service(events);
    listening.progress(events);
    const shm::hello said =
        packet.size() >= sizeof(shm::hello) ? ucxx::impl::load<shm::hello>(packet) : shm::hello{.magic = 0};
    const bool invited = said.magic == shm::hello::expected_magic && said.token == context.token;
    require(events.callers == (invited && kind <= annexed ? 1 : 0), "a caller was judged wrongly");
  }

  /// With a later release's hello, which has another version and more fields.
  static std::vector<seed> seeds() {
    const ucxx::impl::shm::hello now{.from = ucxx::worker_id{2}, .token = context.token};
    const ucxx::impl::shm::hello later{.version = 9, .from = now.from, .token = now.token};
    std::vector<seed> all;
    for (int kind = 0; kind <= static_cast<int>(file_kind::none); ++kind) {
      all.push_back(seed().add(kind).append(ucxx::impl::bytes_of(now)));
      all.push_back(seed().add(kind).append(ucxx::impl::bytes_of(later)).add(1, 2, 3));
    }
    return all;
  }

 private:
  static inline const ucxx::transport_context context{.id = ucxx::worker_id{1}, .token = {std::byte{7}}};

  struct count_callers final : ucxx::transport_events {
    void accepted(ucxx::connection_base& /*link*/, ucxx::worker_id /*from*/) noexcept override { ++callers; }
    bool received(ucxx::connection_base& /*link*/, std::uint8_t /*id*/,
                  ucxx::const_bytes /*body*/) noexcept override {
      require(false, "an empty ring held a frame");
      return true;
    }
    void flushed(ucxx::connection_base& /*link*/) noexcept override {}
    void lost(ucxx::connection_base& /*link*/, std::string_view /*reason*/) noexcept override {}

    int callers = 0;
  };

  static ucxx::impl::descriptor make_file(file_kind kind) {
    using ucxx::impl::create_sealed_file;
    constexpr std::size_t least = sizeof(ucxx::impl::shm::ring_pair);
    switch (kind) {
      case file_kind::plain: return create_sealed_file("fuzz", least);
      case file_kind::annexed: return create_sealed_file("fuzz", sizeof(ucxx::impl::shm::annexed_pair));
      case file_kind::too_short: return create_sealed_file("fuzz", least - 1);
      case file_kind::unsealed: {
        ucxx::impl::descriptor file(::memfd_create("fuzz", MFD_CLOEXEC), "memfd_create");
        require(::ftruncate(file.get(), least) == 0, "a file cannot grow");
        return file;
      }
      default: return {};
    }
  }

  static void send(const ucxx::impl::descriptor& socket, bytes packet, const ucxx::impl::descriptor& file) {
    const int fd = file.get();
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof fd)> control{};
    const cmsghdr rights{.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    std::memcpy(control.data(), &rights, sizeof rights);
    std::memcpy(&control[CMSG_LEN(0)], &fd, sizeof fd);
    iovec piece{packet.data(), packet.size()};
    msghdr message{};
    message.msg_iov = &piece;
    message.msg_iovlen = 1;
    message.msg_control = control.data();
    message.msg_controllen = file ? control.size() : 0;
    require(::sendmsg(socket.get(), &message, MSG_NOSIGNAL) >= 0, "the hello cannot be sent");
  }
};

}  // namespace fuzz

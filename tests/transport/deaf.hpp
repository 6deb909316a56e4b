// What a test of a transport hears by default: it takes every frame, and ignores all news.
#pragma once

#include <ucxx/transport/types.hpp>

struct deaf : ucxx::transport_events {
  virtual ~deaf() = default;
  bool received(ucxx::connection_base& /*from*/, std::uint8_t /*id*/,
                ucxx::const_bytes /*body*/) noexcept override {
    return true;
  }
  void accepted(ucxx::connection_base& /*link*/, ucxx::worker_id /*from*/) noexcept override {}
  void flushed(ucxx::connection_base& /*link*/) noexcept override {}
  void lost(ucxx::connection_base& /*link*/, std::string_view /*reason*/) noexcept override {}
};

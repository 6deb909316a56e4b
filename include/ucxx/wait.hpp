// Waiting for several requests, which may belong to different workers.
#pragma once

#include <concepts>
#include <cstddef>
#include <span>
#include <system_error>

#include <ucxx/request.hpp>

namespace ucxx::impl {

template <class R>
concept request_range =
    std::ranges::forward_range<R> && std::same_as<std::ranges::range_reference_t<R>, request&>;

/// It can sleep on one worker only, so it must soon be back for the others.
template <request_range Requests, std::predicate Done>
[[gnu::noinline]] void drive_several(engine& lead, Requests& requests, Done& done) {
  for (idler pace(lead, std::chrono::microseconds(200)); !done();) {
    unsigned events = 0;
    for (const request& each : requests) {
      if (!each.ended()) events += progress(*engine_ref(request_access::engine_of(each)));
    }
    events != 0 ? pace.reset() : pace.idle(never);
  }
}

/// Drives the workers of the unended requests, of which there is one at least, until `done`. False, at once,
/// inside a callback.
template <request_range Requests, std::predicate Done>
bool drive_requests(Requests& requests, Done& done) {
  engine* first = nullptr;
  bool several = false;
  for (const request& each : requests) {
    if (each.ended()) continue;
    if (first == nullptr) first = &request_access::engine_of(each);
    several = several || first != &request_access::engine_of(each);
  }
  if (first->in_callback) return false;
  const engine_ref lead(*first);
  if (!several) return drive<callbacks::run>(*lead, done);
  drive_several(*lead, requests, done);
  return true;
}

/// Returns the first request that failed, or one that cannot be waited for; null if all went well.
template <request_range Requests>
[[gnu::flatten]] request* settle_all(Requests& requests) {
  auto next = std::ranges::begin(requests);
  const auto end = std::ranges::end(requests);
  request* failed = nullptr;
  const auto all_ended = [&] {
    for (; next != end && (*next).ended(); ++next) {
      if (!request_access::succeeded(*next) && failed == nullptr) [[unlikely]]
        failed = &*next;
    }
    return next == end;
  };
  return all_ended() || drive_requests(requests, all_ended) ? failed : &*next;
}

}  // namespace ucxx::impl

namespace ucxx::inline v1 {

/// Waits until every request has ended, and then throws the error of the first that failed.
template <impl::request_range Requests>
void wait_all(Requests&& requests) {
  if (request* failed = impl::settle_all(requests)) failed->wait();
}

template <impl::request_range Requests>
void wait_all(Requests&& requests, std::error_code& outcome) {
  outcome.clear();
  if (request* failed = impl::settle_all(requests)) failed->wait(outcome);
}

/// Returns the index of the first request that has ended, well or badly; `wait` on it then gives its outcome.
/// Take it out of the range, or replace it, before the next call. An empty range is errc::invalid_argument.
template <impl::request_range Requests>
std::size_t wait_any(Requests&& requests) {
  if (std::ranges::empty(requests)) impl::raise(errc::invalid_argument, "wait_any was given no requests");
  std::size_t index = 0;
  const auto any_ended = [&] {
    index = 0;
    for (const request& each : requests) {
      if (each.ended()) return true;
      ++index;
    }
    return false;
  };
  if (!any_ended() && !impl::drive_requests(requests, any_ended))
    impl::raise(errc::wait_in_callback, "wait_any");
  return index;
}

}  // namespace ucxx::inline v1

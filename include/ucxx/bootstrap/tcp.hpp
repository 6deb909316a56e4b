// The bootstrap of ranks that know a host and a port: they meet at rank 0 over TCP. It needs no library.
#pragma once

#include <climits>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <ucxx/base/replace.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>
#include <ucxx/bootstrap/tcp/guest.hpp>
#include <ucxx/bootstrap/tcp/host.hpp>

namespace ucxx::impl::tcp_meeting {

inline int number_variable(const char* name, int least, int most) {
  unsigned value = 0;
  if (!parse_count(environment_value(name), value) || value < static_cast<unsigned>(least) ||
      value > static_cast<unsigned>(most))
    reject_variable(name, text("a whole number from %d to %d", least, most).c_str());
  return static_cast<int>(value);
}

inline bool is_chosen(const char* name) noexcept {
  return !environment_value(name).empty() && !same_word(environment_value(name), "auto");
}

/// Under torchrun, MASTER_PORT is for PyTorch's store, which the agent may be serving already. The port after
/// it is often a second job's, so this is one that is below both torchrun's defaults and the ephemeral ports.
constexpr int port_beside_torchrun(int master_port) noexcept { return 20000 + master_port % 9000; }

}  // namespace ucxx::impl::tcp_meeting

namespace ucxx::inline v1 {

/// One thread at a time uses it.
class tcp_bootstrap {
 public:
  /// Sleeps until all `size` ranks have come, in any order. `host` is rank 0's name or address, and
  /// UCXX_BOOTSTRAP_PORT overrides `port`. Throws errc::timed_out with the missing ranks, and errc::rejected
  /// if this rank has come already or belongs to another job.
  tcp_bootstrap(std::string_view host, std::uint16_t port, int rank, int size,
                const bootstrap_options& chosen = {})
      : rank_(rank), size_(size) {
    namespace meet = impl::tcp_meeting;
    if (meet::is_chosen("UCXX_BOOTSTRAP_PORT"))
      port = static_cast<std::uint16_t>(meet::number_variable("UCXX_BOOTSTRAP_PORT", 1, UINT16_MAX));
    const std::string_view name = meet::is_chosen("UCXX_BOOTSTRAP_JOB")
                                      ? impl::environment_value("UCXX_BOOTSTRAP_JOB")
                                      : chosen.job_name;
    if (rank < 0 || rank >= size)
      impl::raise(errc::invalid_argument, impl::text("a job of %d has no rank %d", size, rank));
    if (host.empty() || port == 0)
      impl::raise(errc::invalid_argument, "a rendezvous needs a host and a port");
    if (name.size() > meet::max_job_name)
      impl::raise(errc::invalid_argument,
                  impl::text("a job's name has at most %zu bytes", meet::max_job_name));

    const meet::terms agreed{{host, port}, rank, size, std::string(name), impl::timeout_of(chosen)};
    if (rank == 0)
      host_.emplace(agreed);
    else
      guest_.emplace(agreed);
  }

  /// The same from MASTER_ADDR, MASTER_PORT, RANK and WORLD_SIZE. Under torchrun it leaves MASTER_PORT to
  /// PyTorch and takes 20000 + MASTER_PORT % 9000. Throws errc::invalid_config for a missing or malformed
  /// variable.
  [[nodiscard]] static tcp_bootstrap from_environment(bootstrap_options chosen = {}) {
    namespace meet = impl::tcp_meeting;
    const std::string_view host = impl::environment_value("MASTER_ADDR");
    if (host.empty()) impl::reject_variable("MASTER_ADDR", "the name or the address of rank 0's host");
    int port = meet::number_variable("MASTER_PORT", 1, UINT16_MAX);
    const int size = meet::number_variable("WORLD_SIZE", 1, INT_MAX);
    const int rank = meet::number_variable("RANK", 0, size - 1);
    const std::string_view run = impl::environment_value("TORCHELASTIC_RUN_ID");
    if (!run.empty() || impl::same_word(impl::environment_value("TORCHELASTIC_USE_AGENT_STORE"), "true"))
      port = meet::port_beside_torchrun(port);
    if (chosen.job_name.empty()) chosen.job_name = run;
    return {host, static_cast<std::uint16_t>(port), rank, size, chosen};
  }

  [[nodiscard]] int rank() const noexcept { return rank_; }
  [[nodiscard]] int size() const noexcept { return size_; }

  /// Sleeps until every rank has called it. Throws errc::timed_out with the missing ranks, or at once
  /// errc::peer_lost with one that has died.
  std::vector<std::vector<std::byte>> allgather(std::span<const std::byte> mine) {
    if (impl::replace(spent_, true)) impl::raise_spent_bootstrap();
    const std::string_view part(reinterpret_cast<const char*>(mine.data()), mine.size());
    const std::string whole = host_ ? host_->allgather(part) : guest_->allgather(part);
    std::vector<std::vector<std::byte>> blobs = impl::tcp_meeting::split_whole(whole, size_);
    spent_ = false;
    return blobs;
  }

 private:
  int rank_;
  int size_;
  std::optional<impl::tcp_meeting::host> host_;    ///< For rank 0.
  std::optional<impl::tcp_meeting::guest> guest_;  ///< For the others.
  bool spent_ = false;
};

}  // namespace ucxx::inline v1

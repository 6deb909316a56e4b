// The bootstrap of ranks started by a launcher that serves PMIx, such as mpirun or srun. Link with libpmix.
#pragma once

#include <pmix.h>
#include <unistd.h>

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <ucxx/base/replace.hpp>
#include <ucxx/bootstrap/concepts.hpp>
#include <ucxx/bootstrap/options.hpp>
#include <ucxx/bootstrap/roll_call.hpp>

namespace ucxx::impl::pmix {

inline void check(pmix_status_t status, const char* call) {
  if (status != PMIX_SUCCESS) raise(errc::unreachable, text("%s: %s", call, PMIx_Error_string(status)));
}

/// The process's link to its launcher. It lasts until exit, as launchers take its end for the end of the
/// rank.
class session {
 public:
  /// Shared libraries that hide their symbols must still share it, or they would use the same keys.
  [[gnu::visibility("default")]] static session& instance() {
    static session only;
    return only;
  }

  session(const session&) = delete;
  session& operator=(const session&) = delete;
  ~session() {
    if (::getpid() == owner_) PMIx_Finalize(nullptr, 0);  // A forked child has none of PMIx's threads.
  }

  [[nodiscard]] int rank() const noexcept { return static_cast<int>(self_.rank); }
  [[nodiscard]] int size() const noexcept { return size_; }

  [[nodiscard]] pmix_proc_t process(pmix_rank_t other) const noexcept {
    pmix_proc_t named = self_;
    named.rank = other;
    return named;
  }

  /// A key keeps its first value wherever that is cached, so each allgather of the process has its own.
  std::string next_key() { return text("ucxx.allgather.%u", rounds_++); }

 private:
  session() {
    // PMIx itself would carry on as a job of one, and every rank would take itself for rank 0.
    if (environment_value("PMIX_NAMESPACE").empty()) {
      raise(errc::unreachable,
            "no PMIx launcher started this process: use mpirun, prterun or srun --mpi=pmix");
    }
    check(PMIx_Init(&self_, nullptr, 0), "PMIx_Init");
    const pmix_proc_t everyone = process(PMIX_RANK_WILDCARD);
    pmix_value_t* size = nullptr;
    check(PMIx_Get(&everyone, PMIX_JOB_SIZE, nullptr, 0, &size), "PMIx_Get of the job's size");
    size_ = static_cast<int>(size->data.uint32);
    PMIX_VALUE_RELEASE(size);
  }

  pid_t owner_ = ::getpid();
  pmix_proc_t self_{};
  int size_ = 0;
  unsigned rounds_ = 0;
};

/// One allgather. PMIx answers on a thread of its own, perhaps after a timeout, so each question holds a
/// share.
class round : public std::enable_shared_from_this<round> {
 public:
  explicit round(session& link)
      : link_(link), key_(link.next_key()), blobs_(static_cast<std::size_t>(link.size())) {}

  void publish(std::span<const std::byte> mine) const {
    // One byte more, because PMIx takes an empty value for none.
    std::string padded(reinterpret_cast<const char*>(mine.data()), mine.size());
    padded.push_back('\0');
    pmix_value_t value{};
    value.type = PMIX_BYTE_OBJECT;
    value.data.bo = {padded.data(), padded.size()};
    check(PMIx_Put(PMIX_GLOBAL, key_.c_str(), &value), "PMIx_Put");
    check(PMIx_Commit(), "PMIx_Commit");
  }

  /// Brings every rank's value to this host. Returns PMIX_ERR_TIMEOUT if the deadline comes first.
  pmix_status_t fence(time_point deadline) {
    const bool yes = true;
    PMIX_INFO_LOAD(&collect_, PMIX_COLLECT_DATA, &yes, PMIX_BOOL);
    auto asked = std::make_unique<question>(question{shared_from_this(), link_.process(PMIX_RANK_WILDCARD)});
    const pmix_status_t status = PMIx_Fence_nb(&asked->about, 1, &collect_, 1, on_fence, asked.get());
    if (status != PMIX_SUCCESS) return status == PMIX_OPERATION_SUCCEEDED ? PMIX_SUCCESS : status;
    [[maybe_unused]] const question* const lent = asked.release();
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [this] { return fenced_.has_value(); });
    return fenced_.value_or(PMIX_ERR_TIMEOUT);
  }

  /// Asks for every rank's value, and returns the ranks whose value has not come by the deadline.
  vector<int> fetch(time_point deadline) {
    std::size_t questions = 0;
    for (pmix_rank_t other = 0; other < blobs_.size(); ++other) {
      auto asked = std::make_unique<question>(question{shared_from_this(), link_.process(other)});
      if (PMIx_Get_nb(&asked->about, key_.c_str(), nullptr, 0, on_value, asked.get()) != PMIX_SUCCESS)
        continue;
      [[maybe_unused]] const question* const lent = asked.release();
      ++questions;
    }
    std::unique_lock lock(mutex_);
    changed_.wait_until(lock, deadline, [&] { return answers_ == questions; });
    vector<int> missing;
    for (std::size_t other = 0; other < blobs_.size(); ++other) {
      if (blobs_[other].empty()) missing.push_back(static_cast<int>(other));
    }
    return missing;
  }

  /// Once `fetch` has found nobody missing, when no answer is still to come.
  std::vector<std::vector<std::byte>> take_blobs() noexcept {
    for (std::vector<std::byte>& blob : blobs_) blob.pop_back();
    return std::move(blobs_);
  }

 private:
  /// PMIx has it until the answer.
  struct question {
    std::shared_ptr<round> asker;
    pmix_proc_t about;
  };

  static void on_fence(pmix_status_t status, void* context) noexcept {
    const std::unique_ptr<question> asked(static_cast<question*>(context));
    round& self = *asked->asker;
    const std::scoped_lock lock(self.mutex_);
    self.fenced_ = status;
    self.changed_.notify_one();
  }

  static void on_value(pmix_status_t status, pmix_value_t* value, void* context) noexcept {
    const std::unique_ptr<question> asked(static_cast<question*>(context));
    round& self = *asked->asker;
    const std::scoped_lock lock(self.mutex_);
    if (status == PMIX_SUCCESS && value != nullptr && value->type == PMIX_BYTE_OBJECT) {
      const auto* first = reinterpret_cast<const std::byte*>(value->data.bo.bytes);
      self.blobs_[asked->about.rank].assign(first, first + value->data.bo.size);
    }
    ++self.answers_;
    self.changed_.notify_one();
  }

  session& link_;
  std::string key_;
  pmix_info_t collect_{};
  std::mutex mutex_;  ///< For what follows.
  std::condition_variable changed_;
  std::optional<pmix_status_t> fenced_;
  std::size_t answers_ = 0;
  std::vector<std::vector<std::byte>> blobs_;
};

}  // namespace ucxx::impl::pmix

namespace ucxx::inline v1 {

/// All the ranks that the launcher started. One thread at a time uses all of a process's PMIx bootstraps.
class pmix_bootstrap {
 public:
  /// The first in a process starts libpmix, and with it a thread. Throws errc::unreachable without a
  /// launcher.
  explicit pmix_bootstrap(const bootstrap_options& chosen = {})
      : timeout_(impl::timeout_of(chosen)), link_(&impl::pmix::session::instance()) {}

  [[nodiscard]] int rank() const noexcept { return link_->rank(); }
  [[nodiscard]] int size() const noexcept { return link_->size(); }

  /// Sleeps until every rank has called it. Throws errc::timed_out with the missing ranks, or errc::peer_lost
  /// if the launcher knows sooner that they will not come.
  std::vector<std::vector<std::byte>> allgather(std::span<const std::byte> mine) {
    if (impl::replace(spent_, true)) impl::raise_spent_bootstrap();
    const impl::time_point deadline = impl::after(timeout_);
    const auto round = std::make_shared<impl::pmix::round>(*link_);
    round->publish(mine);
    const pmix_status_t status = round->fence(deadline);
    // A failed fence does not say who was absent, but theirs are the values that cannot be had.
    const impl::time_point soon = impl::after(impl::roll_call_time);
    const impl::vector<int> missing =
        round->fetch(status == PMIX_SUCCESS && deadline > soon ? deadline : soon);
    if (status != PMIX_SUCCESS || !missing.empty()) raise_failure(status, missing);
    spent_ = false;
    return round->take_blobs();
  }

 private:
  [[noreturn]] void raise_failure(pmix_status_t status, const impl::vector<int>& missing) const {
    if (status == PMIX_SUCCESS || status == PMIX_ERR_TIMEOUT)
      impl::raise(errc::timed_out, impl::name_missing(missing, size()));
    const std::string who = missing.empty() ? "a rank has left, or had given up waiting for this one"
                                            : impl::name_missing(missing, size());
    impl::raise(errc::peer_lost, impl::text("%s (PMIx_Fence: %s)", who.c_str(), PMIx_Error_string(status)));
  }

  impl::duration timeout_;
  impl::pmix::session* link_;
  bool spent_ = false;
};

}  // namespace ucxx::inline v1

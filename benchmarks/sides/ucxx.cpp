// ucxx through its public API and with its default settings. The build names the TRANSPORT.
#include <deque>
#include <optional>

#include <ucxx/ucxx.hpp>

#ifdef WITH_VERBS
#include <ucxx/transport/verbs.hpp>
#endif
#ifdef WITH_TCP
#include <ucxx/transport/tcp.hpp>
#endif

#include "../workloads.hpp"

namespace {

class side {
 public:
  explicit side(bench::meeting& peers)
      : peers_(peers), peer_(worker_.connect(peers.exchange(worker_.address()))) {
    worker_.on(handler, [this](stack::active_message& message) {
      const bench::bytes buffer = expected_[arrived_++];
      if (message.has_data()) {
        std::memcpy(buffer.data(), message.data().data(), message.size());
      } else {
        pending_.push_back(message.receive(buffer));
      }
    });
  }

  bench::bytes allocate(std::size_t size) { return regions_.emplace_back(worker_.allocate(size)).bytes(); }
  void send(bench::bytes data) { pending_.push_back(peer_.send(label, data)); }
  void recv(bench::bytes buffer) { pending_.push_back(worker_.recv(label, buffer)); }
  void progress() { worker_.progress(); }

  void wait_all() {
    if (!expected_.empty()) {
      worker_.progress_until([&] { return arrived_ == expected_.size(); });

      expected_.clear();
      arrived_ = 0;
    }
    ucxx::wait_all(pending_);
    pending_.clear();
  }

  void am_send(bench::bytes data) { pending_.push_back(peer_.send(handler, {}, data)); }
  void am_expect(bench::bytes buffer) { expected_.push_back(buffer); }

  void share(bench::bytes memory) {
    auto region = std::ranges::find(regions_, memory.data(), &ucxx::region::data);
    const ucxx::region& own =
        region != regions_.end() ? *region : regions_.emplace_back(worker_.expose(memory));
    remote_.emplace(peer_.attach(peers_.exchange(own.key())));
  }

  void put(std::size_t offset, bench::bytes data) { remote_->put(offset, data).detach(); }
  void get(std::size_t offset, bench::bytes buffer) { remote_->get(offset, buffer).detach(); }
  void add() { remote_->add(0, std::uint64_t{1}).detach(); }
  void fetch_add(std::uint64_t& old) { remote_->fetch_add(0, 1, old).wait(); }
  void compare_swap(std::uint64_t& old) { remote_->compare_swap(0, 0, 0, old).wait(); }
  void flush() { peer_.flush().wait(); }

#ifdef WITH_VERBS
  /// In the order of COUNTS in verbs.py.
  static std::vector<std::uint64_t> counts() {
    const ucxx::verbs_counters all = ucxx::verbs_counts();
    return {all.send_calls,    all.send_requests,    all.inline_requests, all.signalled_requests,
            all.receive_calls, all.receive_requests, all.fruitful_polls,  all.registrations};
  }
#endif

  void release() {
    remote_.reset();
    regions_.clear();
  }

 private:
  using stack = ucxx::worker<TRANSPORT>;
  static constexpr ucxx::tag label{7};
  static constexpr ucxx::am_id handler{1};

  bench::meeting& peers_;
  stack worker_;
  stack::endpoint peer_;
  std::deque<ucxx::region> regions_;
  std::optional<ucxx::remote_region> remote_;
  std::vector<ucxx::request> pending_;

  std::vector<bench::bytes> expected_;
  std::size_t arrived_ = 0;
};

}  // namespace

int main(int argc, char** argv) { return bench::run_all<side>({argv, static_cast<std::size_t>(argc)}); }

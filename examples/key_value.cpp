// A key-value store with no server: a hash table spread over the ranks' memory, and used by put, get and
// atomics. Four ranks write, read and update it at once, and check that nothing is lost or torn.
#include <sched.h>

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <optional>
#include <span>
#include <stdexcept>
#include <vector>

#include <ucxx/ucxx.hpp>

namespace {

using stack = ucxx::worker<ucxx::shm>;
using job_type = ucxx::job<ucxx::shm>;

/// Keys are any number but 0. A key keeps the slot that it first claims, even while it is erased.
template <class Value>
  requires std::is_trivially_copyable_v<Value>
class store {
  struct entry {
    bool present;
    Value value;
  };

 public:
  struct slot {
    std::uint64_t key;      ///< 0 while it is free. Set once, by compare-and-swap.
    std::uint64_t version;  ///< Odd while a writer has the slot.
    entry content;
  };

  /// Every rank calls it, with a region of zeros of the same size. A rank whose region is not mapped by the
  /// others serves them while it waits for anything, so it must not leave before they have finished.
  store(stack& worker, const job_type& job, const ucxx::region& memory)
      : worker_(worker), job_(job), slots_per_rank_(memory.size() / sizeof(slot)) {
    for (const std::vector<std::byte>& key : job.allgather(memory.key()))
      regions_.push_back(job[regions_.size()].attach(key));
  }

  /// Takes no lock: it reads again if a writer came in between.
  std::optional<Value> get(std::uint64_t key) {
    const std::optional<place> at = find(key, false);
    if (!at) return std::nullopt;
    for (;; back_off()) {
      const std::uint64_t version = load(*at, offsetof(slot, version));
      if (version % 2 != 0) continue;
      const std::optional<Value> value = read(*at);
      job_[at->owner].fence();
      if (load(*at, offsetof(slot, version)) == version) return value;
    }
  }

  /// Replaces the key's value, or its absence, with what `change` makes of it, as one step.
  template <std::invocable<std::optional<Value>> Change>
  void update(std::uint64_t key, Change change) {
    const std::optional<place> at = find(key, true);
    if (!at) throw std::length_error("the store is full");
    lock(*at);
    const std::optional<Value> value = change(read(*at));
    const entry content{value.has_value(), value.value_or(Value{})};
    const ucxx::remote_region& region = regions_[at->owner];
    region.put(at->offset + offsetof(slot, content), std::span(&content, 1)).wait();
    job_[at->owner].fence();  // The content before the unlocking.
    region.add(at->offset + offsetof(slot, version), std::uint64_t{1}).wait();
    job_[at->owner].flush().wait();
  }

  void put(std::uint64_t key, const Value& value) {
    update(key, [&](std::optional<Value> /*old*/) { return value; });
  }

  void erase(std::uint64_t key) {
    if (find(key, false)) update(key, [](std::optional<Value> /*old*/) { return std::nullopt; });
  }

 private:
  struct place {
    std::size_t owner;
    std::size_t offset;
  };

  /// Linear probing, through the slots of all ranks.
  std::optional<place> find(std::uint64_t key, bool claim) {
    if (key == 0) throw std::invalid_argument("0 is not a key");
    const std::size_t slots = slots_per_rank_ * regions_.size();
    const std::size_t home = key * 0x9e3779b97f4a7c15 >> 32;
    for (std::size_t step = 0; step < slots; ++step) {
      const std::size_t index = (home + step) % slots;
      const place at{index / slots_per_rank_, index % slots_per_rank_ * sizeof(slot)};
      const std::uint64_t found =
          claim ? swap_if(at, offsetof(slot, key), 0, key) : load(at, offsetof(slot, key));
      if (found == 0 && !claim) break;
      if (found == 0 || found == key) return at;
    }
    return std::nullopt;
  }

  void lock(place at) {
    for (;; back_off()) {
      const std::uint64_t version = load(at, offsetof(slot, version));
      if (version % 2 == 0 && swap_if(at, offsetof(slot, version), version, version + 1) == version) return;
    }
  }

  std::optional<Value> read(place at) {
    entry content{};
    regions_[at.owner].get(at.offset + offsetof(slot, content), std::span(&content, 1)).wait();
    return content.present ? std::optional(content.value) : std::nullopt;
  }

  std::uint64_t load(place at, std::size_t field) {
    std::uint64_t value = 0;
    regions_[at.owner].fetch_add(at.offset + field, 0, value).wait();
    return value;
  }

  /// Returns what was there.
  std::uint64_t swap_if(place at, std::size_t field, std::uint64_t expected, std::uint64_t desired) {
    std::uint64_t old = 0;
    regions_[at.owner].compare_swap(at.offset + field, expected, desired, old).wait();
    return old;
  }

  /// The holder of the lock may need this rank to answer, or to give up its core.
  void back_off() {
    worker_.progress();
    ::sched_yield();
  }

  stack& worker_;
  const job_type& job_;
  std::size_t slots_per_rank_;
  std::vector<ucxx::remote_region> regions_;
};

/// The two always add up to 0, so a torn read would show.
struct account {
  std::int64_t credit;
  std::int64_t debit;
};

constexpr std::size_t slots_per_rank = 32;
constexpr std::uint64_t keys_per_rank = 24;
constexpr std::uint64_t shared_key = 1'000'000;
constexpr std::int64_t deposits = 100;

void check(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

void exercise(const job_type& job, store<account>& accounts) {
  const auto ranks = static_cast<std::uint64_t>(job.size());
  const auto first = static_cast<std::uint64_t>(job.rank()) * keys_per_rank + 1;
  for (std::uint64_t key = first; key < first + keys_per_rank; ++key) {
    const auto amount = static_cast<std::int64_t>(key);
    accounts.put(key, {amount, -amount});
    if (key % 5 == 0) accounts.erase(key);
  }
  job.barrier();
  for (std::uint64_t key = 1; key <= ranks * keys_per_rank; ++key) {
    const std::optional<account> found = accounts.get(key);
    check(key % 5 == 0 ? !found : found && found->credit == static_cast<std::int64_t>(key),
          "a key has the wrong value");
  }

  for (std::int64_t count = 0; count < deposits; ++count) {
    accounts.update(shared_key, [](std::optional<account> old) {
      const account before = old.value_or(account{0, 0});
      return account{before.credit + 1, before.debit - 1};
    });
    const account seen = accounts.get(shared_key).value();
    check(seen.credit + seen.debit == 0, "a read was torn");
  }
  job.barrier();
  check(accounts.get(shared_key).value().credit == deposits * job.size(), "an update was lost");
  check(!accounts.get(shared_key + 1), "a key that was never stored has a value");
  job.barrier();
}

}  // namespace

int main() {
  return ucxx::spawn(4, [](auto& bootstrap) {
    stack worker;
    const job_type job = ucxx::join(worker, bootstrap);
    std::vector<store<account>::slot> own(slots_per_rank);
    // Peers map allocated memory, and reach exposed memory by messages, as they would from another host.
    for (const bool mapped : {true, false}) {
      const ucxx::region memory = mapped ? worker.allocate(std::span(own).size_bytes()) : worker.expose(own);
      store<account> accounts(worker, job, memory);
      exercise(job, accounts);
      if (job.rank() == 0)
        std::printf("%s memory: %ld deposits, none lost\n", mapped ? "allocated" : "exposed",
                    deposits * job.size());
    }
  });
}

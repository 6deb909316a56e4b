// The matching queues, against a plain list that is searched from the front.
#include <algorithm>
#include <array>
#include <cstdint>
#include <list>
#include <random>
#include <set>
#include <vector>

#include <ucxx/proto/match/posted.hpp>
#include <ucxx/proto/match/unexpected.hpp>

#include "support/catch.hpp"

using namespace ucxx::impl;

namespace {

constexpr std::uint64_t all_bits = ~std::uint64_t{0};

bool accepts(const match_pattern& pattern, std::uint64_t tag, const void* source) {
  if (pattern.source != nullptr && pattern.source != source) return false;
  return (tag & pattern.mask) == (pattern.value & pattern.mask);
}

/// Random tags, sources and patterns. The queues grow and drain in turn, so that indexes come and go.
class traffic {
 public:
  static constexpr int steps = 9000;

  traffic(unsigned seed, unsigned tag_bits, std::size_t mask_count) : random_(seed), tag_bits_(tag_bits) {
    while (masks_.size() < mask_count) masks_.push_back(random_() | random_());
  }

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool adds_at(int step) { return below(100) < (step % 3000 < 1200 ? 70U : 10U); }
  std::uint64_t tag() { return below(std::size_t{1} << tag_bits_) << (64 - tag_bits_); }
  void* source() { return &peers_[below(peers_.size())]; }
  match_pattern pattern() {
    const std::uint64_t mask = below(200) == 0 ? 0 : masks_[below(masks_.size())];
    return {tag() | (random_() & ~mask), mask, below(2) == 0 ? source() : nullptr};
  }

 private:
  std::mt19937_64 random_;
  unsigned tag_bits_;
  std::vector<std::uint64_t> masks_{all_bits};
  std::array<char, 3> peers_{};
};

posted_entry* take(posted_queue& queue, std::uint64_t tag, const void* source) {
  posted_entry* found = queue.find(tag, source);
  if (found != nullptr) queue.remove(*found);
  return found;
}

void take_from_both(posted_queue& queue, std::vector<posted_entry*>& model, std::uint64_t tag, void* source) {
  const auto oldest =
      std::ranges::find_if(model, [&](auto* each) { return accepts(each->pattern, tag, source); });
  posted_entry* taken = take(queue, tag, source);
  REQUIRE(taken == (oldest == model.end() ? nullptr : *oldest));
  if (taken == nullptr) return;
  REQUIRE_FALSE(taken->is_posted());
  model.erase(oldest);
}

void lose_peer_in_both(posted_queue& queue, std::vector<posted_entry*>& model, const void* peer) {
  std::vector<posted_entry*> expected = model;
  std::erase_if(expected, [&](auto* each) { return each->pattern.source != peer; });
  std::erase_if(model, [&](auto* each) { return each->pattern.source == peer; });
  std::vector<posted_entry*> removed;
  queue.remove_if([&](const posted_entry& each) { return each.pattern.source == peer; },
                  [&](posted_entry& each) { removed.push_back(&each); });
  REQUIRE(removed == expected);
}

struct arrival {
  std::uint64_t tag;
  void* source;
  std::uint64_t request;
  unexpected_message* message;
};

/// Looks for a message in one of the three ways, and returns where the model has it.
auto find_in_both(unexpected_queue& queue, std::vector<arrival>& model, traffic& random) {
  auto oldest = model.begin();
  unexpected_message* found = queue.front();
  if (const std::size_t way = random.below(10); way < 6) {
    const match_pattern pattern = random.pattern();
    oldest = std::ranges::find_if(model, [&](auto& each) { return accepts(pattern, each.tag, each.source); });
    found = queue.find(pattern);
  } else if (way < 9 && !model.empty()) {
    const arrival& sent = model[random.below(model.size())];
    const std::uint64_t request = sent.request + random.below(2);
    oldest = std::ranges::find_if(model, [&](auto& each) {
      return each.tag == sent.tag && each.source == sent.source && each.request == request;
    });
    found = queue.find_request(sent.tag, sent.source, request);
  }
  REQUIRE(found == (oldest == model.end() ? nullptr : oldest->message));
  return oldest;
}

}  // namespace

// The largest number of masks is more than either queue has indexes for.
TEST_CASE("the posted queue agrees with a list", "[match]") {
  const unsigned tag_bits = GENERATE(2U, 7U, 20U);
  const unsigned masks = GENERATE(1U, 4U, 100U);
  CAPTURE(tag_bits, masks);
  traffic random(tag_bits + masks, tag_bits, masks);
  std::list<posted_entry> entries;
  std::vector<posted_entry*> model;
  posted_queue queue;

  for (int step = 0; step < traffic::steps; ++step) {
    if (random.adds_at(step)) {
      posted_entry& entry = entries.emplace_back();
      entry.pattern = random.pattern();
      queue.push(entry);
      model.push_back(&entry);
    } else if (random.below(500) == 0) {
      lose_peer_in_both(queue, model, random.source());
    } else if (model.empty() || random.below(3) == 0) {
      take_from_both(queue, model, random.tag(), random.source());
    } else if (posted_entry* some = model[random.below(model.size())]; random.below(3) == 0) {
      REQUIRE(some->is_posted());
      queue.remove(*some);
      std::erase(model, some);
    } else {
      take_from_both(queue, model, some->pattern.value, random.source());
    }
    REQUIRE(queue.empty() == model.empty());
  }
}

TEST_CASE("the unexpected queue agrees with a list", "[match]") {
  const unsigned tag_bits = GENERATE(2U, 7U, 20U);
  const unsigned masks = GENERATE(1U, 4U, 100U);
  CAPTURE(tag_bits, masks);
  traffic random(tag_bits + masks, tag_bits, masks);
  std::vector<arrival> model;
  std::vector<arrival> probed;
  unexpected_queue queue;

  for (int step = 0; step < traffic::steps; ++step) {
    if (random.adds_at(step)) {
      arrival& next = model.emplace_back(arrival{random.tag(), random.source(), random.below(50), nullptr});
      next.message = &queue.push(next.tag, next.source);
      REQUIRE(next.message->request == 0);
      next.message->request = next.request;
    } else if (const auto found = find_in_both(queue, model, random); found != model.end()) {
      if (random.below(8) == 0) continue;  // Only a peek.
      queue.remove(*found->message);
      probed.push_back(*found);
      model.erase(found);
    }
    for (; !probed.empty() && random.below(2) == 0; probed.pop_back()) {
      REQUIRE(probed.back().message->tag == probed.back().tag);
      REQUIRE(probed.back().message->request == probed.back().request);
      queue.release(*probed.back().message);
    }
    REQUIRE(queue.size() == model.size());
    REQUIRE(queue.empty() == model.empty());
  }
}

TEST_CASE("long queues match in random order", "[match]") {
  std::vector<posted_entry> entries(20000);
  std::vector<unexpected_message*> messages;
  std::vector<std::uint64_t> order;
  posted_queue posted;
  unexpected_queue unexpected;
  for (std::uint64_t i = 0; i < entries.size(); ++i) {
    entries[i].pattern = {i << 8, all_bits << (i % 3), nullptr};
    posted.push(entries[i]);
    messages.push_back(&unexpected.push(i << 8, &posted));
    order.push_back(i);
  }
  std::ranges::shuffle(order, std::mt19937(1));

  for (const std::uint64_t i : order) {
    REQUIRE(take(posted, i << 8, &posted) == &entries[i]);
    REQUIRE(unexpected.find(entries[i].pattern) == messages[i]);
    unexpected.remove(*messages[i]);
    unexpected.release(*messages[i]);
  }
  CHECK(posted.empty());
  CHECK(unexpected.empty());
}

TEST_CASE("removed entries can be posted again, even from remove_if", "[match]") {
  std::array<posted_entry, 3> entries;
  posted_queue queue;
  for (posted_entry& each : entries) queue.push(each);
  queue.remove_if([&](const posted_entry& each) { return &each != &entries[1]; },
                  [&](posted_entry& each) { queue.push(each); });

  CHECK(take(queue, 0, nullptr) == &entries[1]);
  queue.remove(entries[1]);  // A cancel that comes too late.
  CHECK(take(queue, 0, nullptr) == entries.data());
  CHECK(take(queue, 0, nullptr) == &entries[2]);
  CHECK(queue.empty());
}

TEST_CASE("tags spread over the buckets whichever bits they differ in", "[match]") {
  constexpr std::uint32_t count = 1024;
  for (unsigned shift = 0; shift <= 54; ++shift) {
    std::set<std::uint32_t> buckets;
    for (std::uint64_t i = 0; i < count; ++i) {
      buckets.insert(match_shape{.mask = all_bits}.hash(i << shift, nullptr, 0) % count);
    }
    CAPTURE(shift);
    CHECK(buckets.size() > 600);  // Random values fill 647 on average.
  }
}

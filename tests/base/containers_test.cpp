// The containers, each under random operations beside a simple model.
#include <algorithm>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <random>
#include <set>
#include <stdexcept>
#include <string>
#include <vector>

#include <ucxx/base/byte_queue.hpp>
#include <ucxx/base/id_table.hpp>
#include <ucxx/base/pointer_map.hpp>
#include <ucxx/base/pool.hpp>
#include <ucxx/base/range_set.hpp>
#include <ucxx/base/timer_heap.hpp>
#include <ucxx/base/vector.hpp>

#include "support/catch.hpp"

namespace {

namespace impl = ucxx::impl;

constexpr int steps = 5000;

class dice {
 public:
  std::size_t below(std::size_t limit) { return engine_() % limit; }

 private:
  std::mt19937_64 engine_{1};
};

struct fussy {
  explicit fussy(bool refuse) {
    if (refuse) throw std::runtime_error("refused");
  }
};

}  // namespace

TEST_CASE("a pool's blocks are aligned, and never overlap while they are live") {
  impl::pool memory;
  dice roll;
  std::map<char*, std::string> live;
  const auto release = [&](auto block) {
    REQUIRE(std::memcmp(block->first, block->second.data(), block->second.size()) == 0);
    memory.release(block->first, block->second.size());
    live.erase(block);
  };
  for (int step = 0; step < steps; ++step) {
    if (roll.below(200) < live.size()) {
      release(std::next(live.begin(), static_cast<std::ptrdiff_t>(roll.below(live.size()))));
      continue;
    }
    const std::string content(roll.below(std::size_t{1} << roll.below(18)), static_cast<char>(step));
    auto* block = static_cast<char*>(memory.allocate(content.size()));
    REQUIRE(reinterpret_cast<std::uintptr_t>(block) %
                (content.size() % 16 == 0 && !content.empty() ? 16 : 8) ==
            0);
    content.copy(block, content.size());
    REQUIRE(live.emplace(block, content).second);
  }
  while (!live.empty()) release(live.begin());
}

TEST_CASE("a pool hands a released block out again, and wastes at most an eighth") {
  const std::size_t size = GENERATE(0U, 1U, 256U, 257U, 512U, 513U, 100'000U, 32U << 20);
  CAPTURE(size);
  const std::size_t footprint = impl::pool::footprint(size);
  CHECK(footprint >= size);
  CHECK(footprint <= size + std::max<std::size_t>(8, size / 8));
  impl::pool memory;
  void* first = memory.allocate(size);
  memory.release(first, size);
  void* second = memory.allocate(footprint);
  CHECK(second == first);
  memory.release(second, footprint);
}

TEST_CASE("sizes that share a block in a pool have the same footprint") {
  impl::pool memory;
  std::map<void*, std::size_t> footprints;
  for (std::size_t size = 1; size < 70'000; size += 7) {
    void* block = memory.allocate(size);
    REQUIRE(footprints.try_emplace(block, impl::pool::footprint(size)).first->second ==
            impl::pool::footprint(size));
    memory.release(block, size);
  }
}

TEST_CASE("a pool takes its block back when a constructor throws") {
  impl::pool memory;
  auto& first = memory.create<fussy>(false);
  memory.destroy(first);
  CHECK_THROWS_AS(memory.create<fussy>(true), std::runtime_error);
  CHECK(&memory.create<fussy>(false) == &first);
}

TEST_CASE("an id_table finds live ids, and neither stale nor invented ones") {
  struct object {
    std::uint64_t id = 0;
  };
  impl::id_table<object> table;
  std::vector<object> objects(64);
  std::vector<std::uint64_t> stale{0, UINT64_MAX, std::uint64_t{1} << 32 | objects.size()};
  dice roll;
  for (int step = 0; step < steps; ++step) {
    object& chosen = objects[roll.below(objects.size())];
    if (chosen.id == 0) {
      table.insert(chosen);
      REQUIRE(chosen.id != 0);
    } else {
      stale.push_back(chosen.id);
      table.erase(chosen);
    }
    REQUIRE(table.find(stale.back()) == nullptr);
    REQUIRE(table.find(stale[roll.below(stale.size())]) == nullptr);
    REQUIRE(std::ranges::all_of(objects,
                                [&](object& each) { return each.id == 0 || table.find(each.id) == &each; }));
  }
}

TEST_CASE("a timer_heap gives the earliest timer as timers start, move and stop") {
  impl::timer_heap heap;
  std::vector<impl::timer> timers(50);
  std::vector<impl::time_point> model(timers.size(), impl::never);
  dice roll;
  for (int step = 0; step < steps; ++step) {
    std::size_t index = roll.below(timers.size());
    if (!heap.empty() && roll.below(4) == 0)
      index = static_cast<std::size_t>(&heap.earliest() - timers.data());
    model[index] = roll.below(3) == 0 ? impl::never : impl::time_point(impl::duration(roll.below(200)));
    heap.set(timers[index], model[index]);
    const impl::time_point earliest = std::ranges::min(model);
    REQUIRE((heap.next_expiry() == earliest));
    REQUIRE(heap.empty() == (earliest == impl::never));
  }
}

TEST_CASE("a range_set holds what was inserted, as its runs grow and merge") {
  constexpr std::uint64_t width = 200;
  const std::uint64_t base = GENERATE(std::uint64_t{0}, UINT64_MAX - 200);
  impl::range_set set;
  std::set<std::uint64_t> model;
  dice roll;
  for (int step = 0; step < 1000; ++step) {
    const std::uint64_t value = base + roll.below(width);
    set.insert(value);
    model.insert(value);
    int wrong = 0;
    for (std::uint64_t at = 0; at <= width; ++at)
      wrong += set.contains(base + at) != model.contains(base + at);
    REQUIRE(wrong == 0);
  }
}

TEST_CASE("a byte_queue gives its bytes back in order, however they are cut") {
  impl::pool memory;
  impl::byte_queue queue;
  std::deque<std::byte> model;
  dice roll;
  for (int step = 0; step < 1000 || !model.empty(); ++step) {
    if (step < 1000 && (model.empty() || roll.below(3) == 0)) {
      std::vector<std::byte> added(roll.below(std::size_t{1} << roll.below(16)));
      for (std::byte& each : added) each = static_cast<std::byte>(roll.below(256));
      queue.push(memory, added);
      model.insert(model.end(), added.begin(), added.end());
    } else {
      const std::span<const std::byte> front = queue.front();
      REQUIRE(!front.empty());
      const std::size_t count = roll.below(2) == 0 ? front.size() : roll.below(front.size());
      REQUIRE(std::equal(front.begin(), front.end(), model.begin()));
      queue.pop(memory, count);
      model.erase(model.begin(), model.begin() + static_cast<std::ptrdiff_t>(count));
    }
    REQUIRE(queue.size() == model.size());
    REQUIRE(queue.empty() == model.empty());
  }
}

TEST_CASE("a pointer_map keeps its objects in place, and in order of insertion") {
  impl::pointer_map<std::uint64_t> map;
  std::map<std::uint64_t, const std::uint64_t*> places;
  std::vector<std::uint64_t> order;
  dice roll;
  for (int step = 0; step < steps; ++step) {
    const std::uint64_t key = roll.below(100) << 20 * roll.below(3);
    if (places.contains(key)) {
      REQUIRE(map.find(key) == places[key]);
      map.erase(key);
      places.erase(key);
      std::erase(order, key);
    } else {
      REQUIRE(map.find(key) == nullptr);
      places[key] = &map.emplace(key, key);
      order.push_back(key);
    }
  }
  std::vector<std::uint64_t> visited;
  for (const std::uint64_t key : map) {
    visited.push_back(key);
    map.erase(key);
  }
  CHECK(visited == order);
  CHECK((map.begin() == map.end()));
}

TEST_CASE("a pointer_map is unchanged when a constructor throws") {
  impl::pointer_map<fussy> map;
  CHECK_THROWS_AS(map.emplace(1, true), std::runtime_error);
  CHECK(map.find(1) == nullptr);
  CHECK((map.begin() == map.end()));
}

TEST_CASE("a vector behaves as std::vector does, and destroys what it holds") {
  using item = std::shared_ptr<int>;
  impl::vector<item> tested;
  std::vector<item> model;
  dice roll;
  for (int step = 0; step < steps; ++step) {
    const item fresh = std::make_shared<int>(step);
    const std::size_t at = roll.below(model.size() + 1);
    const auto place = model.begin() + static_cast<std::ptrdiff_t>(at);
    const std::size_t action = roll.below(5);
    if (action == 0) {
      tested.insert(at, fresh);
      model.insert(place, fresh);
    } else if (action == 1) {
      tested.resize(model.size() + at % 3, fresh);
      model.resize(model.size() + at % 3, fresh);
    } else if (action == 2) {
      tested = impl::vector<item>(tested);
    } else if (at < model.size()) {
      tested.erase(at);
      model.erase(place);
    }
    REQUIRE(std::ranges::equal(tested, model));
  }
  // An element of its own must survive the growth that appending it causes.
  tested = {std::make_shared<int>(7)};
  for (int count = 0; count < 20; ++count) CHECK(*tested.push_back(tested.front()) == 7);
  const std::weak_ptr<int> watched = tested.front();
  tested.clear();
  CHECK(watched.expired());
}

// The claim word, through which two processes share out the pieces of one copy.
#include <thread>
#include <vector>

#include <ucxx/proto/rendezvous/copy.hpp>

#include "support/catch.hpp"

namespace {

using ucxx::impl::claim;

/// Both sides of a new copy.
struct sharers {
  sharers(std::atomic<std::uint64_t>& word, std::uint64_t pieces)
      : front(claim::open(word, pieces, claim::side::front)),
        back(word, front.generation(), claim::side::back) {}

  claim front;
  claim back;
};

}  // namespace

TEST_CASE("a piece that is given back can be taken by either side, but not from a later copy") {
  std::atomic<std::uint64_t> word{};
  const bool in_front = GENERATE(true, false);
  const auto sender = in_front ? &sharers::front : &sharers::back;
  const auto receiver = in_front ? &sharers::back : &sharers::front;
  const sharers first(word, 1);
  CHECK((first.*sender).take() == 0);
  CHECK((first.*sender).give_back());
  CHECK((first.*receiver).take() == 0);
  const sharers second(word, 1);
  CHECK((second.*sender).take() == 0);
  CHECK_FALSE((first.*sender).give_back());
  CHECK((second.*receiver).take() == claim::none);
}

TEST_CASE("either side of a copy takes several pieces as one stretch, as far as the other has left them") {
  std::atomic<std::uint64_t> word{};
  const sharers both(word, 8);
  ucxx::impl::copy_task receiver;
  ucxx::impl::copy_task sender;
  receiver.shared = both.front;
  sender.shared = both.back;
  receiver.size = sender.size = 750;
  receiver.piece_size = sender.piece_size = 100;
  receiver.pieces_per_step = 2;
  sender.pieces_per_step = 4;
  const auto take = [](ucxx::impl::copy_task& copy) {
    const auto [offset, size] = copy.next_stretch();
    return std::vector<std::uint64_t>{offset, size};
  };
  CHECK(take(sender) == std::vector<std::uint64_t>{400, 350});
  CHECK(take(receiver) == std::vector<std::uint64_t>{0, 200});
  CHECK(take(sender) == std::vector<std::uint64_t>{200, 200});
  CHECK(take(receiver)[1] == 0);
}

TEST_CASE("two threads that share a claim word take each piece once, each from its own end") {
  std::atomic<std::uint64_t> word{0};
  for (const std::uint64_t pieces :
       {std::uint64_t{1}, std::uint64_t{2}, std::uint64_t{1000}, claim::max_pieces}) {
    const sharers both(word, pieces);
    std::atomic<int> started{0};
    const auto take_all = [&](const claim& own, std::uint64_t& count) {
      for (++started; started < 2;) std::this_thread::yield();
      while (count < pieces && own.take() == (own.is_in_front() ? count : pieces - 1 - count)) ++count;
    };
    std::uint64_t front = 0;
    std::uint64_t back = 0;
    std::thread sender([&] { take_all(both.back, back); });
    take_all(both.front, front);
    sender.join();
    CHECK(front + back == pieces);
    CHECK(both.front.take() == claim::none);
  }
}

TEST_CASE("a claim word is reused only when spent, and then gives a late sender nothing") {
  std::atomic<std::uint64_t> word{GENERATE(std::uint64_t{0}, std::uint64_t{0xFFFFFE} << 40)};
  const sharers first(word, 1);
  CHECK_FALSE(static_cast<bool>(claim::open(word, 5, claim::side::front)));
  CHECK(first.front.take() == 0U);
  const sharers second(word, 5);
  CHECK(first.back.take() == claim::none);
  CHECK(second.back.take() == 4U);
}

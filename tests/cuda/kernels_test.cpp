// The device API's scenarios on a GPU. All the workers are in this process, so only one kernel runs at a
// time; examples/gpu_scatter.cu and benchmarks/gpu_put.cpp check puts between processes.
#include <chrono>
#include <future>
#include <memory>

#include <ucxx/device/mem_list.hpp>

#include "cuda/kernels.hpp"
#include "device/scenarios.hpp"
#include "support/skip.hpp"

using namespace device_test;

namespace {

namespace kernel = ucxx::impl::kernel;
using ucxx::impl::cuda::check;

bool has_gpu() {
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count != 0) return true;
  support::skip("there is no GPU");
  return false;
}

cudaStream_t own_stream() {
  static cudaStream_t stream = nullptr;
  if (stream == nullptr) check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
  return stream;
}

struct gpu {
  using worker = ucxx::worker<ucxx::shm, support::hosted_tcp, ucxx::cuda_copy, ucxx::cuda_ipc>;
  using list = ucxx::device::mem_list;

  /// Each block ends in a short warp.
  static constexpr shape usual{.blocks = 4, .threads = 40};
  /// More blocks than any GPU holds at once.
  static constexpr shape crowded{.blocks = 8000, .threads = 32, .all_at_once = false};

  class memory {
   public:
    memory(worker& owner, std::size_t size, bool /*mappable*/)
        : block_(kernel::allocate_on_gpu(size)), region_(owner.expose(ucxx::cuda_span(block_.get(), size))) {
      write(support::blank(size));
    }

    [[nodiscard]] ucxx::const_bytes key() const { return region_.key(); }
    [[nodiscard]] std::byte* data() const { return block_.get(); }
    [[nodiscard]] std::string read() const {
      std::string bytes = support::blank(region_.size());
      kernel::copy_and_wait(bytes.data(), data(), bytes.size(), own_stream());
      return bytes;
    }
    void write(const std::string& bytes) const {
      kernel::copy_and_wait(data(), bytes.data(), bytes.size(), own_stream());
    }

   private:
    kernel::owned_memory block_;
    ucxx::device_region region_;
  };

  static const std::byte* as_read(const list& /*through*/, unsigned /*entry*/, const std::byte* owners) {
    return owners;
  }

  /// The peer hangs up. Destroying it would free pinned memory, which waits for the kernel under test.
  static void lose(std::optional<worker>& peer, ucxx::worker_id by) {
    ucxx::impl::directory& known = ucxx::impl::worker_access::engine_of(*peer).peers;
    support::driver alone;
    alone.drive(peer);
    alone.until([&] { return known.find(by) != nullptr; });
    known.fail(*known.find(by), "the test hangs up");
  }

  class launch {
   public:
    launch(const ucxx::device::list_view& view, level at, const std::vector<command>& commands,
           const shape& grid)
        : count_(commands.size() * grid.teams(level::thread)),
          commands_(kernel::allocate_on_gpu(commands.size() * sizeof(command))),
          results_(kernel::allocate_on_gpu(count_)) {
      kernel::upload_to_gpu(commands_.get(), std::as_bytes(std::span(commands)));
      check(cudaMemsetAsync(results_.get(), 0xff, count_, own_stream()), "cudaMemsetAsync");
      const script work{view, reinterpret_cast<const command*>(commands_.get()), commands.size(),
                        reinterpret_cast<status*>(results_.get())};
      // On a thread, because a tool may make the launch wait for the kernel, which waits for the relay.
      launched_ = std::async(std::launch::async,
                             [=] { check(launch_script(at, work, grid, own_stream()), "launch"); });
    }

    [[nodiscard]] bool has_ended() const {
      if (launched_.wait_for(std::chrono::seconds(0)) != std::future_status::ready) return false;
      launched_.get();
      return ucxx::impl::cuda::is_done(cudaStreamQuery(own_stream()), "the kernel");
    }

    [[nodiscard]] std::vector<status> results() const {
      std::vector<status> all(count_);
      kernel::copy_and_wait(all.data(), results_.get(), count_, own_stream());
      return all;
    }

   private:
    std::size_t count_;
    kernel::owned_memory commands_;
    kernel::owned_memory results_;
    std::shared_future<void> launched_;
  };
};

route direct() { return {"direct", only_over("shm,cuda_copy,cuda_ipc"), true, true}; }

void by_each_route(void (*scenario)(const route&)) {
  if (!has_gpu()) return;
  for (const route& how : {direct(), route{"relayed by a copy on the GPU", direct().settings},
                           route{"relayed over shm", only_over("shm,cuda_copy")},
                           route{"relayed over tcp", only_over("tcp,cuda_copy")}}) {
    INFO("route: " << how.name);
    scenario(how);
  }
}

}  // namespace

TEST_CASE("D1, D6: puts at every level write their bytes and no others") { by_each_route(check_puts<gpu>); }
TEST_CASE("D2, D5, D7: a counter moves only after the data") { by_each_route(check_counters<gpu>); }
TEST_CASE("D3, D4: put_all and put_some reach several peers") { by_each_route(check_several_entries<gpu>); }
TEST_CASE("D8: a bad call is an error and writes nothing") { by_each_route(check_errors<gpu>); }
TEST_CASE("a channel keeps its order through a full queue") { by_each_route(check_order<gpu>); }
TEST_CASE("a grid's blocks need not run at once") { by_each_route(check_grids<gpu>); }
TEST_CASE("a deadline or a lost peer ends a wait") { by_each_route(check_waits_end<gpu>); }

TEST_CASE("D5, D9: counters from the host and from a kernel, and the remote pointer") {
  if (!has_gpu()) return;
  rig<gpu> t(direct());
  const gpu::list list = t.usual_list();
  REQUIRE(list.is_direct(0));
  auto* const counter = reinterpret_cast<std::uint64_t*>(t.a.memory->data());
  ucxx::device::counter_write(counter, 41, own_stream());
  CHECK(ucxx::device::counter_read(counter, own_stream()) == 41);
  check(launch_pointer_probe(list.view(), counter, own_stream()), "launch");
  ucxx::device::synchronize(*t.a.worker, own_stream());
  CHECK(ucxx::device::counter_read(counter, own_stream()) == 1);
  CHECK(t.b.data()[0] == 'x');
  ucxx::device::counter_init(counter, own_stream());
  CHECK(ucxx::device::counter_read(counter, own_stream()) == 0);
}

TEST_CASE("a kernel puts from pinned memory into a host region, but not from pageable memory") {
  if (!has_gpu()) return;
  rig<gpu> t(direct());
  constexpr std::size_t room = rig<gpu>::room;
  const ucxx::region target = t.b.worker->allocate(room);
  const auto pageable = [&] { t.list({{t.source.data(), target.key(), 0, room}}); };
  CHECK(support::thrown_by(pageable).code == ucxx::errc::invalid_argument);

  const kernel::owned_memory pinned = kernel::allocate_pinned(room);
  t.source.copy(reinterpret_cast<char*>(pinned.get()), room);
  const gpu::list list = t.list({{pinned.get(), target.key(), 0, room}});
  t.succeed(list, level::grid, {{.what = verb::put_all, .waits = true}});
  CHECK(support::same(support::text_of(target.bytes()), t.source));
}

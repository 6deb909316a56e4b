// The libFuzzer program: fuzz --target=NAME [--seeds=FOLDER] [libFuzzer's arguments]. --seeds writes the
// target's first inputs into the folder.
#include <fstream>
#include <new>
#include <string>
#include <string_view>

#include "fuzz/batons.hpp"
#include "fuzz/callers.hpp"
#include "fuzz/datagrams.hpp"
#include "fuzz/frames.hpp"
#include "fuzz/hellos.hpp"
#include "fuzz/meetings.hpp"
#include "fuzz/parsers.hpp"
#include "fuzz/streams.hpp"

namespace {

struct target {
  std::string_view name;
  void (*run)(fuzz::input);
  std::vector<fuzz::seed> (*seeds)();
  bool uses_sockets = false;
};

constexpr std::array targets{
    target{"addresses", fuzz::addresses::run, fuzz::addresses::seeds, true},
    target{"batons", fuzz::batons::run, fuzz::batons::seeds},
    target{"callers", fuzz::callers::run, fuzz::callers::seeds, true},
    target{"datagrams", fuzz::datagrams::run, fuzz::datagrams::seeds},
    target{"frames", fuzz::frames::run, fuzz::frames::seeds},
    target{"hellos", fuzz::hellos::run, fuzz::hellos::seeds, true},
    target{"keys", fuzz::keys::run, fuzz::keys::seeds},
    target{"meetings", fuzz::meetings::run, fuzz::meetings::seeds, true},
    target{"rings", fuzz::rings::run, fuzz::rings::seeds},
    target{"streams", fuzz::streams::run, fuzz::streams::seeds, true},
};

const target* chosen = nullptr;

std::string_view value_of(std::string_view option, std::span<char*> arguments) {
  for (const std::string_view each : arguments) {
    if (each.starts_with(option)) return each.substr(option.size());
  }
  return {};
}

void write_seeds(const std::string& folder) {
  int number = 0;
  for (const fuzz::seed& each : chosen->seeds()) {
    std::ofstream file(folder + "/seed-" + std::to_string(++number), std::ios::binary);
    file.write(reinterpret_cast<const char*>(each.data()), static_cast<std::streamsize>(each.size()));
    fuzz::require(file.good(), "a seed cannot be written");
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter, readability-inconsistent-*)

/// Replaces the C library's, so that an input meets the same ids and tokens each time that it runs.
extern "C" int getentropy(void* buffer, std::size_t size) {
  for (std::byte& each : std::span(static_cast<std::byte*>(buffer), size)) {
    fuzz::entropy = fuzz::entropy * 6364136223846793005U + 1442695040888963407U;
    each = static_cast<std::byte>(fuzz::entropy >> 56);
  }
  return 0;
}

// The linker puts this around the aligned operator new. A peer may announce a message of any size, and the
// worker must survive the std::bad_alloc, where the sanitizer would end the program instead of throwing.
extern "C" void* real_new(std::size_t, std::align_val_t) asm("__real__ZnwmSt11align_val_t");
extern "C" void* limited_new(std::size_t, std::align_val_t) asm("__wrap__ZnwmSt11align_val_t");
extern "C" void* limited_new(std::size_t size, std::align_val_t alignment) {
  if (size > std::size_t{8} << 20) throw std::bad_alloc();
  return real_new(size, alignment);
}

extern "C" int LLVMFuzzerInitialize(int* count, char*** values) {
  const std::span arguments(*values, static_cast<std::size_t>(*count));
  chosen = std::ranges::find(targets, value_of("--target=", arguments), &target::name);
  fuzz::require(chosen != targets.end(), "--target= names no target");
  if (chosen->uses_sockets && !fuzz::enter_private_network()) {
    std::puts("this process may not make a network namespace");
    std::fflush(stdout);
    std::_Exit(77);
  }
  if (const std::string folder(value_of("--seeds=", arguments)); !folder.empty()) write_seeds(folder);
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  fuzz::entropy = 0;
  chosen->run(fuzz::input(std::as_bytes(std::span(data, size))));
  return 0;
}

// NOLINTEND(readability-identifier-naming, readability-non-const-parameter, readability-inconsistent-*)

// Skipping a test case that cannot run on this machine. Catch2 2.13 has no SKIP.
#pragma once

#include <string>
#include <utility>

namespace support {

/// Read and cleared by main.cpp when the case ends.
inline std::string skip_reason;

/// `return support::skip("there is no GPU");` counts the case as skipped, unless it has already failed.
/// Call it in the test's own process, not in a forked rank.
inline void skip(std::string why) { skip_reason = std::move(why); }

}  // namespace support

// The entry point of every Catch2 program. It prints one line per test case, for scripts/run_tests.py to
// count.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#include <catch2/catch_test_case_info.hpp>
#include <catch2/reporters/catch_reporter_event_listener.hpp>
#include <catch2/reporters/catch_reporter_registrars.hpp>
using listener_base = Catch::EventListenerBase;
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
using listener_base = Catch::TestEventListenerBase;
#endif

#include <iostream>
#include <string>

#include "support/skip.hpp"

namespace {

unsigned cases_run = 0;

class case_printer : public listener_base {
 public:
  using listener_base::listener_base;

  void testCaseStarting(const Catch::TestCaseInfo& info) override {
    ++cases_run;
    name_ = info.name;
    support::skip_reason.clear();
  }

  void testCaseEnded(const Catch::TestCaseStats& stats) override {
    if (!stats.totals.assertions.allOk())
      std::cout << "failed: " << name_;
    else if (!support::skip_reason.empty())
      std::cout << "skipped: " << name_ << ": " << support::skip_reason;
    else
      std::cout << "passed: " << name_;
    std::cout << '\n' << std::flush;
  }

 private:
  std::string name_;
};

}  // namespace

CATCH_REGISTER_LISTENER(case_printer)

int main(int argc, char** argv) {
  const int status = Catch::Session().run(argc, argv);
  // To Catch2 2.13, a filter that matches nothing is a success.
  return status == 0 && cases_run == 0 ? 1 : status;
}

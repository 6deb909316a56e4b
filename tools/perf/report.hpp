// What ucxx-perf prints: rows of results, settings from a calibration, and progress.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "arguments.hpp"
#include "histogram.hpp"

namespace ucxx::perf {

/// Times are in seconds for one operation, which is half a round trip of a ping-pong.
struct result {
  std::uint64_t iterations = 0;
  double mean = 0;
  histogram times{};
  std::string transport{};
  bool copied_directly = false;  ///< Some message was read straight from the peer's memory.
  bool crowded = false;          ///< Something else wanted the leader's processor.
};

struct setting_value {
  std::string variable;
  std::string value;
};

/// Each call has written its part when it returns, or throws.
class report {
 public:
  explicit report(const arguments& given);
  report(const report&) = delete;
  report& operator=(const report&) = delete;
  /// Closes a JSON array, so that the rows before a failure can still be read.
  ~report();

  void add(const plan& wanted, const result& found);
  /// In the table's format it is a script for the shell, with `notes` as its comments.
  void add(const std::vector<setting_value>& settings, const std::vector<std::string>& notes);

 private:
  [[nodiscard]] std::string table_row(const plan& wanted, const result& found) const;
  [[nodiscard]] std::string csv_row(const plan& wanted, const result& found) const;
  [[nodiscard]] std::string json_row(const plan& wanted, const result& found) const;
  void write(const std::string& text);

  const arguments& given_;
  std::unique_ptr<std::ostream> file_;
  std::ostream& out_;
  std::size_t rows_ = 0;
};

/// On the standard error: one line that is rewritten on a terminal, and elsewhere a line each second.
class progress {
 public:
  /// `rows` is 0 if their number is not known.
  progress(bool shown, std::size_t rows);
  progress(const progress&) = delete;
  progress& operator=(const progress&) = delete;
  ~progress() { clear(); }

  void begin(const plan& next);
  void update(double fraction, double latency);
  void clear();

 private:
  bool shown_;
  bool terminal_;
  bool on_screen_ = false;
  std::size_t rows_;
  std::size_t row_ = 0;
  std::string title_;
  std::chrono::steady_clock::time_point due_;
};

}  // namespace ucxx::perf

// Lays results out as a table, CSV or JSON.
#include "report.hpp"

#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <iostream>
#include <system_error>

#include "../json.hpp"
#include "../units.hpp"

namespace ucxx::perf {
namespace {

using impl::text;

/// ucx_perftest's "MB/s" is this too.
double mebibytes_per_second(const plan& wanted, const result& found) {
  return static_cast<double>(wanted.shape.size) / found.mean / 0x1p20;
}

std::string with_separators(std::string digits) {
  for (std::size_t end = std::min(digits.find('.'), digits.size()); end > 3;) digits.insert(end -= 3, ",");
  return digits;
}

std::string csv_field(const std::string& value) {
  if (value.find_first_of(",\"") == std::string::npos) return value;
  std::string quoted = "\"";
  for (const char each : value) quoted.append(each == '"' ? 2 : 1, each);
  return quoted + '"';
}

/// With a decimal point, as in the names of ucx_perftest's columns.
std::string rank_text(double rank) { return tools::json::real(rank); }

std::unique_ptr<std::ostream> open_output(const std::string& path) {
  if (path.empty()) return nullptr;
  auto file = std::make_unique<std::ofstream>(path);
  if (!*file) throw std::system_error(errno, std::generic_category(), "cannot write " + path);
  return file;
}

}  // namespace

report::report(const arguments& given)
    : given_(given), file_(open_output(given.output)), out_(file_ ? *file_ : std::cout) {}

report::~report() {
  if (given_.format == format::json && rows_ != 0)
    out_ << "\n]" << std::endl;  // NOLINT(performance-avoid-endl)
}

void report::add(const plan& wanted, const result& found) {
  switch (given_.format) {
    case format::table: write(table_row(wanted, found)); break;
    case format::csv: write(csv_row(wanted, found)); break;
    case format::json: write(json_row(wanted, found)); break;
  }
  ++rows_;
}

void report::add(const std::vector<setting_value>& settings, const std::vector<std::string>& notes) {
  std::string script;
  std::string csv = "variable,value\n";
  tools::json::object object;
  for (const std::string& note : notes) script += "# " + note + '\n';
  for (const setting_value& each : settings) {
    script += "export " + each.variable + '=' + each.value + '\n';
    csv += each.variable + ',' + csv_field(each.value) + '\n';
    object.add(each.variable, tools::json::string(each.value));
  }
  if (given_.format == format::json) return write(object.text() + '\n');
  write(given_.format == format::csv ? csv : script);
}

std::string report::table_row(const plan& wanted, const result& found) const {
  std::size_t label_width = 4;
  for (const plan& each : given_.plans) label_width = std::max(label_width, each.label.size());
  std::string heading = text("%-*s", static_cast<int>(label_width), "test");
  std::string row = text("%-*s", static_cast<int>(label_width), wanted.label.c_str());
  const auto column = [&](const std::string& title, int width, int decimals, double value) {
    const std::string digits = text("%.*f", decimals, value);
    if (given_.separators) width += 2;
    heading += text(" %*s", width, title.c_str());
    row += text(" %*s", width, (given_.separators ? with_separators(digits) : digits).c_str());
  };
  column("bytes", 10, 0, static_cast<double>(wanted.shape.size));
  column("iterations", 10, 0, static_cast<double>(found.iterations));
  column("window", 6, 0, static_cast<double>(wanted.shape.window));
  for (const double rank : given_.percentiles)
    column(text("%g%% us", rank), 10, 3, found.times.percentile(rank) * 1e6);
  column("mean us", 10, 3, found.mean * 1e6);
  column("MiB/s", 9, 1, mebibytes_per_second(wanted, found));
  column("per second", 10, 0, 1 / found.mean);
  return (rows_ == 0 ? heading + "  over\n" : "") + row + "  " + found.transport + '\n';
}

std::string report::csv_row(const plan& wanted, const result& found) const {
  std::string heading = "name,test,bytes,window,transport,iterations";
  std::string row = text("%s,%s,%lu,%lu,%s,%lu", csv_field(wanted.label).c_str(),
                         std::string(wanted.shape.test().name).c_str(), wanted.shape.size,
                         wanted.shape.window, found.transport.c_str(), found.iterations);
  const auto column = [&](const std::string& title, double value) {
    heading += ',' + title;
    row += text(",%.6g", value);
  };
  column("min_lat", found.times.least() * 1e6);
  for (const double rank : given_.percentiles)
    column(rank_text(rank) + "_percentile_lat", found.times.percentile(rank) * 1e6);
  column("max_lat", found.times.most() * 1e6);
  column("overall_lat", found.mean * 1e6);
  column("overall_bw", mebibytes_per_second(wanted, found));
  column("overall_mr", 1 / found.mean);
  return (rows_ == 0 ? heading + '\n' : "") + row + '\n';
}

std::string report::json_row(const plan& wanted, const result& found) const {
  namespace json = tools::json;
  const auto rounded = [](double value) { return text("%.6g", value); };
  json::object percentiles;
  for (const double rank : given_.percentiles)
    percentiles.add(rank_text(rank), rounded(found.times.percentile(rank) * 1e6));
  json::object latency;
  latency.add("min", rounded(found.times.least() * 1e6))
      .add("mean", rounded(found.mean * 1e6))
      .add("max", rounded(found.times.most() * 1e6))
      .add("percentiles", percentiles.text());
  json::object row;
  row.add("name", json::string(wanted.label, json::encoding::utf8))
      .add("test", json::string(wanted.shape.test().name))
      .add("bytes", std::to_string(wanted.shape.size))
      .add("window", std::to_string(wanted.shape.window))
      .add("transport", json::string(found.transport))
      .add("iterations", std::to_string(found.iterations))
      .add("latency_us", latency.text())
      .add("bytes_per_second", rounded(static_cast<double>(wanted.shape.size) / found.mean))
      .add("operations_per_second", rounded(1 / found.mean));
  return (rows_ == 0 ? "[\n" : ",\n") + row.text();
}

void report::write(const std::string& text) {
  if (!(out_ << text << std::flush))
    throw std::system_error(errno, std::generic_category(), "cannot write the results");
}

progress::progress(bool shown, std::size_t rows)
    : shown_(shown),
      terminal_(::isatty(STDERR_FILENO) != 0),
      rows_(rows),
      due_(std::chrono::steady_clock::now() + std::chrono::seconds(terminal_ ? 0 : 1)) {}

void progress::begin(const plan& next) {
  ++row_;
  title_ = rows_ != 0 ? text("[%zu/%zu] ", row_, rows_) : text("[%zu] ", row_);
  title_ += next.label + ", size " + tools::size_text(next.shape.size);
}

void progress::update(double fraction, double latency) {
  const auto now = std::chrono::steady_clock::now();
  if (!shown_ || now < due_) return;
  due_ = now + std::chrono::milliseconds(terminal_ ? 100 : 1000);
  clear();
  std::cerr << text("%s: %.0f%%, %s each%s", title_.c_str(), std::min(fraction, 1.0) * 100,
                    tools::time_text(latency).c_str(), terminal_ ? "" : "\n");
  on_screen_ = terminal_;
}

void progress::clear() {
  if (on_screen_) std::cerr << "\r\033[K";
  on_screen_ = false;
}

}  // namespace ucxx::perf

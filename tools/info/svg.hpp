// A contest as a chart: the cost lines, and under them the same lines divided by the winner's.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <concepts>
#include <limits>
#include <set>
#include <string>

#include "contest.hpp"

namespace ucxx::info {

class svg_chart {
 public:
  explicit svg_chart(const contest& shown) : shown_(shown) {
    // It runs to 64 MiB, or to four times the last threshold.
    const int beyond = static_cast<int>(64 - std::countl_zero(shown.ranges.back().first)) + 2;
    doublings_ = std::clamp(beyond, 26, 62);
    for (int step = 0; step <= 8 * doublings_; ++step)
      sizes_.insert(static_cast<std::uint64_t>(std::exp2(step / 8.0)));
    for (const contest::bid& each : shown.bids) {
      for (const impl::piece& piece : each.pieces)
        sizes_.insert({on_chart(piece.first), on_chart(piece.last)});
    }
    for (const contest::range& each : shown.ranges)
      sizes_.insert({on_chart(each.first), on_chart(each.last)});
  }

  [[nodiscard]] std::string draw() const {
    std::string out = impl::text(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" viewBox=\"0 0 %d %d\" "
        "font-family=\"sans-serif\" font-size=\"12\">\n<title>%s</title>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
        width, height, width, height, shown_.title.c_str());
    out += label(left, 26, "start", shown_.title, R"( font-size="16" font-weight="bold")");
    return out + times() + ratios() + size_axis() + thresholds() + legend() + "</svg>\n";
  }

 private:
  static constexpr int width = 1060;
  static constexpr int height = 680;
  static constexpr double left = 70;
  static constexpr double right = 770;

  /// A plot's place, and the values at its edges.
  struct panel {
    double top;
    double bottom;
    double least;
    double most;

    [[nodiscard]] double y(double value) const {
      return bottom - (bottom - top) * std::log(value / least) / std::log(most / least);
    }
  };
  static constexpr double upper_top = 64;
  static constexpr double upper_bottom = 400;
  static constexpr panel lower{.top = 440, .bottom = 610, .least = 0.8, .most = 4};
  static constexpr double band_height = 14;

  [[nodiscard]] std::uint64_t on_chart(std::uint64_t size) const {
    return std::clamp<std::uint64_t>(size, 1, std::uint64_t{1} << doublings_);
  }

  [[nodiscard]] double x(std::uint64_t size) const {
    return left + (right - left) * std::log2(static_cast<double>(on_chart(size))) / doublings_;
  }

  static std::string label(double at_x, double at_y, const char* anchor, const std::string& words,
                           const std::string& more = "") {
    return impl::text("<text x=\"%.1f\" y=\"%.1f\" text-anchor=\"%s\"%s>%s</text>\n", at_x, at_y, anchor,
                      more.c_str(), words.c_str());
  }

  static std::string rule(double x1, double y1, double x2, double y2,
                          const std::string& style = R"(stroke="#e4e4e4")") {
    return impl::text("<line x1=\"%.1f\" y1=\"%.1f\" x2=\"%.1f\" y2=\"%.1f\" %s/>\n", x1, y1, x2, y2,
                      style.c_str());
  }

  [[nodiscard]] std::string stroke_of(std::size_t bid) const {
    return impl::text(
        "stroke=\"%s\" %s", colour_of(bid),
        shown_.bids[bid].wins ? R"(stroke-width="2.2")" : R"(stroke-width="1.2" stroke-dasharray="5 3")");
  }

  [[nodiscard]] std::string grid(const panel& area, const std::string& caption) const {
    std::string out = label(left, area.top - 8, "start", caption);
    for (int power = 0; power <= doublings_; power += 2) {
      const double at = x(std::uint64_t{1} << power);
      out += rule(at, area.top, at, area.bottom);
    }
    return out;
  }

  static std::string tick(const panel& area, double value, const std::string& words) {
    return rule(left, area.y(value), right, area.y(value)) + label(left - 6, area.y(value) + 4, "end", words);
  }

  /// Each bid's seconds, divided by `unit` at that size. The winners come last, and so lie on top.
  template <std::invocable<std::uint64_t> Unit>
  [[nodiscard]] std::string curves(const panel& area, const char* name, Unit unit) const {
    std::string losers;
    std::string winners;
    for (std::size_t bid = 0; bid < shown_.bids.size(); ++bid) {
      std::string path;
      bool drawing = false;
      for (const std::uint64_t size : sizes_) {
        const double value = shown_.bids[bid].seconds_at(size).value_or(0) / unit(size);
        const bool present = std::isfinite(value) && value > 0;
        if (present) path += impl::text("%c%.1f %.1f", drawing ? 'L' : 'M', x(size), area.y(value));
        drawing = present;
      }
      (shown_.bids[bid].wins ? winners : losers) += "<path d=\"" + path + R"(" fill="none" )" +
                                                    stroke_of(bid) + "><title>" + shown_.bids[bid].name +
                                                    "</title></path>\n";
    }
    const std::string box =
        impl::text(R"(<rect x="%.0f" y="%.0f" width="%.0f" height="%.0f" fill="none" stroke="#888"/>)", left,
                   area.top, right - left, area.bottom - area.top);
    return impl::text("<clipPath id=\"%s\">%s</clipPath>\n<g clip-path=\"url(#%s)\">\n", name, box.c_str(),
                      name) +
           losers + winners + "</g>\n" + box + '\n';
  }

  [[nodiscard]] std::string times() const {
    double least = std::numeric_limits<double>::infinity();
    double most = 1e-9;
    for (const contest::bid& each : shown_.bids) {
      for (const std::uint64_t size : sizes_) {
        const double seconds = each.seconds_at(size).value_or(0);
        if (seconds > 0) least = std::min(least, seconds);
        most = std::max(most, seconds);
      }
    }
    const int first = static_cast<int>(std::floor(std::log10(std::min(least, most / 10))));
    const int last = static_cast<int>(std::ceil(std::log10(most)));
    const panel area{upper_top, upper_bottom, std::pow(10.0, first), std::pow(10.0, last)};
    std::string out = grid(area, "Estimated time of one message");
    for (int power = first; power <= last; ++power)
      out += tick(area, std::pow(10.0, power), tools::time_text(std::pow(10.0, power)));
    return out + curves(area, "times", [](std::uint64_t) { return 1.0; });
  }

  /// Close bids lie on each other in the upper plot.
  [[nodiscard]] std::string ratios() const {
    std::string out = grid(lower, "The same, relative to the protocol that is chosen");
    for (const double ratio : {1.0, 1.5, 2.0, 3.0, 4.0}) out += tick(lower, ratio, impl::text("%gx", ratio));
    return out + curves(lower, "ratios", [&](std::uint64_t size) {
             for (const contest::range& each : shown_.ranges) {
               if (each.first <= size && size <= each.last)
                 return shown_.bids[each.winner].seconds_at(size).value_or(0);
             }
             return 0.0;
           });
  }

  [[nodiscard]] std::string size_axis() const {
    std::string out;
    for (const contest::range& each : shown_.ranges) {
      out += impl::text("<rect x=\"%.1f\" y=\"%.0f\" width=\"%.1f\" height=\"%.0f\" fill=\"%s\"/>\n",
                        x(each.first), lower.bottom + 4, x(each.last) - x(each.first), band_height,
                        colour_of(each.winner));
    }
    for (int power = 0; power <= doublings_; power += doublings_ > 36 ? 4 : 2) {
      const std::uint64_t size = std::uint64_t{1} << power;
      out += label(x(size), lower.bottom + band_height + 20, "middle", tools::size_text(size));
    }
    return out + label((left + right) / 2, lower.bottom + band_height + 42, "middle",
                       "Bytes. The band has the colour of the protocol that is chosen");
  }

  [[nodiscard]] std::string thresholds() const {
    std::string out;
    for (std::size_t index = 1; index < shown_.ranges.size(); ++index) {
      const std::uint64_t size = shown_.ranges[index].first;
      const char* style = R"(class="threshold" stroke="black" stroke-dasharray="2 3")";
      out += rule(x(size), upper_top, x(size), upper_bottom, style) +
             rule(x(size), lower.top, x(size), lower.bottom, style);
      // Staggered, as two thresholds may be close.
      out += label(x(size) - 4, upper_bottom - 8 - 15 * static_cast<double>((index - 1) % 4), "end",
                   std::to_string(size));
    }
    return out;
  }

  [[nodiscard]] std::string legend() const {
    constexpr double column = right + 24;
    std::string out;
    double row = upper_top + 8;
    for (std::size_t bid = 0; bid < shown_.bids.size(); ++bid) {
      const contest::bid& each = shown_.bids[bid];
      out += rule(column, row - 4, column + 24, row - 4, stroke_of(bid));
      out += label(column + 32, row, "start", each.name, each.wins ? R"( font-weight="bold")" : "");
      for (const contest::range& won : shown_.ranges) {
        if (won.winner == bid)
          out += label(column + 32, row += 16, "start", range_text(won.first, won.last) + " bytes");
      }
      row += 24;
    }
    return out;
  }

  const contest& shown_;
  int doublings_ = 0;
  std::set<std::uint64_t> sizes_;  ///< Where the curves have points.
};

}  // namespace ucxx::info

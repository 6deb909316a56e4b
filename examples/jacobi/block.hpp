// One rank's part of a heated plate, and the Jacobi sweep over it. Nothing here communicates.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <utility>
#include <vector>

namespace jacobi {

struct extent {
  std::size_t rows = 0;
  std::size_t columns = 0;
};

/// Cells in a line: a row has stride 1, and a column the width of the array.
struct line {
  double* first;
  std::size_t count;
  std::size_t stride;
};

/// Where a block touches another rank's.
struct border {
  int neighbour;
  line edge;  ///< This rank's outermost cells, which the neighbour needs.
  line halo;  ///< The copy of the neighbour's.
};

/// The grid of `count` ranks that is nearest to a square, and no taller than wide.
inline extent grid_of(std::size_t count) {
  auto rows = static_cast<std::size_t>(std::sqrt(static_cast<double>(count)));
  while (count % rows != 0) --rows;
  return {rows, count / rows};
}

/// The cells of a plate that fall to one of a grid of ranks, with a ring around them. On the plate's rim the
/// ring holds fixed temperatures, and elsewhere it is the halo.
class block {
 public:
  block(extent plate, extent ranks, std::size_t rank) : ranks_(ranks), rank_(rank) {
    const std::size_t down = rank / ranks.columns;
    const std::size_t across = rank % ranks.columns;
    origin_ = {plate.rows * down / ranks.rows, plate.columns * across / ranks.columns};
    size_ = {plate.rows * (down + 1) / ranks.rows - origin_.rows,
             plate.columns * (across + 1) / ranks.columns - origin_.columns};
    cells_.resize((size_.rows + 2) * width());
    for (std::size_t row = 0; row < size_.rows + 2; ++row) {
      for (std::size_t column = 0; column < width(); ++column)
        at(row, column) = initial_temperature(origin_.rows + row, origin_.columns + column);
    }
    next_ = cells_;
  }

  [[nodiscard]] extent origin() const { return origin_; }
  [[nodiscard]] extent size() const { return size_; }
  [[nodiscard]] std::size_t width() const { return size_.columns + 2; }

  /// Row 0 and column 0 are in the ring.
  double& at(std::size_t row, std::size_t column) { return cells_[row * width() + column]; }

  /// Visits the borders, up to four. Their lines are valid until the next sweep.
  template <std::invocable<const border&> Visit>
  void for_each_border(Visit visit) {
    const auto row = [&](std::size_t index) { return line{&at(index, 1), size_.columns, 1}; };
    const auto column = [&](std::size_t index) { return line{&at(1, index), size_.rows, width()}; };
    const auto rank = static_cast<int>(rank_);
    const auto across = static_cast<int>(ranks_.columns);
    if (rank >= across) visit({rank - across, row(1), row(0)});
    if (rank_ / ranks_.columns + 1 < ranks_.rows)
      visit({rank + across, row(size_.rows), row(size_.rows + 1)});
    if (rank % across > 0) visit({rank - 1, column(1), column(0)});
    if (rank % across + 1 < across) visit({rank + 1, column(size_.columns), column(size_.columns + 1)});
  }

  /// Sets each cell to the mean of its four neighbours, and returns the largest change.
  double sweep() {
    const std::size_t stride = width();
    double largest = 0;
    for (std::size_t row = 1; row <= size_.rows; ++row) {
      const double* now = &cells_[row * stride];
      const double* above = now - stride;
      const double* below = now + stride;
      double* next = &next_[row * stride];
      for (std::size_t column = 1; column <= size_.columns; ++column) {
        next[column] = (above[column] + below[column] + now[column - 1] + now[column + 1]) / 4;
        largest = std::max(largest, std::abs(next[column] - now[column]));
      }
    }
    std::swap(cells_, next_);
    return largest;
  }

 private:
  /// Uneven everywhere, so that a halo from the wrong place or the wrong sweep changes the result.
  static double initial_temperature(std::size_t row, std::size_t column) {
    return static_cast<double>((row * 31 + column * 17) % 101);
  }

  extent ranks_;
  std::size_t rank_;
  extent origin_;
  extent size_;
  std::vector<double> cells_;
  std::vector<double> next_;
};

}  // namespace jacobi

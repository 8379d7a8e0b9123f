#include "bench/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "io/printable.hpp"

namespace quantcheck::bench {
namespace {

constexpr int kWidth = 640;
constexpr int kHeight = 380;
constexpr int kLeft = 72;
constexpr int kBottom = kHeight - 48;
constexpr int kInset = 20;
constexpr int kTextHeight = 16;
// Okabe and Ito's colours, which colour-blind readers can tell apart.
constexpr std::array kColours{"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000"};

// Between whole powers of two.
class Scale {
 public:
  Scale(const Chart& chart, double Point::* coordinate, double start, double end) : start_(start), end_(end) {
    for (const Series& series : chart.series) {
      for (const Point& point : series.points) {
        lowest_ = std::min(lowest_, std::floor(std::log2(point.*coordinate)));
        highest_ = std::max({highest_, lowest_ + 1, std::ceil(std::log2(point.*coordinate))});
      }
    }
  }

  [[nodiscard]] double place(double value) const {
    return std::lerp(start_, end_, (std::log2(value) - lowest_) / (highest_ - lowest_));
  }

  [[nodiscard]] std::vector<double> ticks() const {
    constexpr double kMostTicks = 8;
    const auto step = static_cast<int>(std::ceil((highest_ - lowest_) / kMostTicks));
    std::vector<double> values;
    for (auto power = static_cast<int>(lowest_); power <= highest_; power += step)
      values.push_back(std::ldexp(1.0, power));
    return values;
  }

 private:
  double start_;
  double end_;
  double lowest_ = INFINITY;
  double highest_ = -INFINITY;
};

std::string draw_axes(const Chart& chart, const Scale& x, const Scale& y) {
  std::string svg;
  for (const double tick : x.ticks()) {
    svg += fmt::format(R"(<path class="grid" d="M{0:.1f} {1}V{2}"/><text x="{0:.1f}" y="{3}">{4:g}</text>)",
                       x.place(tick), kInset, kBottom, kBottom + kTextHeight, tick);
  }
  for (const double tick : y.ticks()) {
    svg += fmt::format(
        R"(<path class="grid" d="M{1} {0:.1f}H{2}"/><text class="y" x="{1}" dx="-6" dy="4" y="{0:.1f}">{3:.6g}</text>)",
        y.place(tick), kLeft, kWidth - kInset, tick);
  }
  return svg +
         fmt::format(R"svg(<text x="{}" y="{}">{}</text><text transform="translate({} {}) rotate(-90)">{}</text>)svg",
                     (kLeft + kWidth) / 2, kHeight - kTextHeight / 2, escape_markup(chart.x_label), kTextHeight,
                     kBottom / 2, escape_markup(chart.y_label));
}

std::string draw_series(const Series& series, const char* colour, const Scale& x, const Scale& y) {
  std::string line;
  std::string marks;
  for (const Point& point : series.points) {
    line += fmt::format("{:.1f},{:.1f} ", x.place(point.x), y.place(point.y));
    marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="4" fill="{}"><title>{}</title></circle>)",
                         x.place(point.x), y.place(point.y), colour, escape_markup(point.note));
  }
  return fmt::format(R"(<polyline points="{}" stroke="{}" class="{}"/>{})", line, colour,
                     series.is_guide ? "guide" : "", series.is_guide ? "" : marks);
}

}  // namespace

std::string escape_markup(const std::string& text) {
  std::string escaped;
  for (const char c : printable(text)) {
    const bool is_markup = std::string_view("&<>\"'").find(c) != std::string_view::npos;
    escaped += is_markup ? fmt::format("&#{};", int{c}) : std::string(1, c);
  }
  return escaped;
}

std::string draw_chart(Chart chart) {
  for (Series& series : chart.series) {
    std::erase_if(series.points,
                  [](const Point& point) { return !(point.x > 0 && point.y > 0 && std::isfinite(point.x * point.y)); });
    std::ranges::sort(series.points, {}, &Point::x);
  }
  std::erase_if(chart.series, [](const Series& series) { return series.points.empty(); });
  if (std::ranges::all_of(chart.series, &Series::is_guide)) return {};
  const Scale x(chart, &Point::x, kLeft, kWidth - kInset);
  const Scale y(chart, &Point::y, kBottom, kInset);
  std::string svg = draw_axes(chart, x, y);
  std::string legend;
  for (std::size_t i = 0; i < chart.series.size(); ++i) {
    const Series& series = chart.series[i];
    const char* colour = series.is_guide ? "#777777" : kColours.at(i % kColours.size());
    svg += draw_series(series, colour, x, y);
    legend += fmt::format(R"(<li><b style="color:{}">{}</b> {}</li>)", colour, series.is_guide ? "- -" : "&#9679;",
                          escape_markup(series.name));
  }
  return fmt::format(
      R"(<figure><figcaption>{}</figcaption><svg viewBox="0 0 {} {}" role="img">{}</svg><ul>{}</ul></figure>)",
      escape_markup(chart.title), kWidth, kHeight, svg, legend);
}

}  // namespace quantcheck::bench

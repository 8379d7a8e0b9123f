// Line charts on logarithmic axes, as inline SVG.
#pragma once

#include <string>
#include <vector>

namespace quantcheck::bench {

struct Point {
  double x;
  double y;
  std::string note;  // Shown on hovering.
};

struct Series {
  std::string name;
  std::vector<Point> points;
  bool is_guide = false;  // A dashed line without marks.
};

struct Chart {
  std::string title;
  std::string x_label;
  std::string y_label;
  std::vector<Series> series;
};

// Text that stays text in HTML and XML.
std::string escape_markup(const std::string& text);
// A <figure>; or nothing, if no point is positive.
std::string draw_chart(Chart chart);

}  // namespace quantcheck::bench

#include "client/metrics_view.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/text.h"
#include "common/job/step_values.h"

namespace traind {
namespace {

// As short as keeps every bit.
std::string Cell(double value) {
  if (value == std::floor(value) && std::abs(value) < 0x1p53)
    return absl::StrFormat("%.0f", value);
  char digits[32];
  return {digits, std::to_chars(digits, std::end(digits), value).ptr};
}

std::string Heading(const std::string& name) {
  std::string text = Printable(name);
  if (text.find_first_of(",\"\n") == std::string::npos) return text;
  return "\"" + absl::StrReplaceAll(text, {{"\"", "\"\""}}) + "\"";
}

// Each character has two dots across and four down.
class Canvas {
 public:
  Canvas(int columns, int rows) : cells_(rows, std::vector<int>(columns)) {}

  // Both run from 0 to 1, from the top left.
  void Line(std::pair<double, double> from, std::pair<double, double> to) {
    const double width = 2 * cells_[0].size() - 1,
                 height = 4 * cells_.size() - 1;
    const int dots = 1 + std::max(std::abs(to.first - from.first) * width,
                                  std::abs(to.second - from.second) * height);
    for (int dot = 0; dot <= dots; ++dot) {
      const int x = std::lround(
          width * std::lerp(from.first, to.first, 1.0 * dot / dots));
      const int y = std::lround(
          height * std::lerp(from.second, to.second, 1.0 * dot / dots));
      constexpr int kBits[4][2] = {{1, 8}, {2, 16}, {4, 32}, {64, 128}};
      cells_[y / 4][x / 2] |= kBits[y % 4][x % 2];
    }
  }

  std::string Row(int row) const {
    std::string text;
    // U+2800 and up, in UTF-8.
    for (const int bits : cells_[row])
      text += {'\xe2', static_cast<char>(0xa0 | bits >> 6),
               static_cast<char>(0x80 | (bits & 63))};
    return text;
  }

 private:
  std::vector<std::vector<int>> cells_;
};

double ShareOf(double value, double from, double to) {
  return from == to ? 0.5 : (value - from) / (to - from);
}

}  // namespace

void MetricsCsv::Add(const v1::StepMetrics& step) {
  Row& row = rows_.emplace_back();
  for (const auto& [name, value] : ValuesOf(step)) {
    if (name.starts_with(kEvalPrefix)) {
      if (value) row.evaluation[name] = *value;
    } else {
      absl::StrAppend(&row.usual_cells, row.usual_cells.empty() ? "" : ",",
                      value ? Cell(*value) : "");
    }
  }
}

void MetricsCsv::Print(std::ostream& out) const {
  std::set<std::string> evaluated;
  for (const Row& row : rows_) {
    for (const auto& [name, value] : row.evaluation) evaluated.insert(name);
  }
  const char* separator = "";
  for (const StepValue& usual : ValuesOf({}))
    out << std::exchange(separator, ",") << usual.name;
  for (const std::string& name : evaluated) out << "," << Heading(name);
  out << "\n";
  for (const Row& row : rows_) {
    out << row.usual_cells;
    for (const std::string& name : evaluated)
      out << ","
          << (row.evaluation.contains(name) ? Cell(row.evaluation.at(name))
                                            : "");
    out << "\n";
  }
}

void MetricsPlot::Add(const v1::StepMetrics& step) {
  for (auto& [name, value] : ValuesOf(step)) {
    if (!value || !std::isfinite(*value)) continue;
    if (name == name_) {
      points_.emplace_back(step.step(), *value);
    } else if (points_.empty() && std::ranges::count(other_names_, name) == 0) {
      other_names_.push_back(std::move(name));
    }
  }
}

absl::StatusOr<std::string> MetricsPlot::Draw(int columns, int rows) const {
  if (points_.empty()) {
    return other_names_.empty()
               ? Failure("the job has no steps yet")
               : BadSpec("--field: no step has '", name_, "'; ",
                         SuggestFrom(name_, other_names_));
  }
  constexpr int kMargin = 12;
  const int width = std::max(20, columns - kMargin - 1);
  const auto [least, most] = std::ranges::minmax(points_ | std::views::values);
  const int64_t first = points_.front().first, last = points_.back().first;
  const auto place = [&](std::pair<int64_t, double> point) {
    return std::pair(ShareOf(point.first, first, last),
                     ShareOf(point.second, most, least));
  };
  Canvas canvas(width, rows);
  for (size_t i = 0; i < points_.size(); ++i)
    canvas.Line(place(points_[i > 0 ? i - 1 : 0]), place(points_[i]));

  std::string text = absl::StrFormat("%*s%s, last %.5g\n", kMargin, "",
                                     Printable(name_), points_.back().second);
  for (int row = 0; row < rows; ++row) {
    const bool labelled = row % 5 == 0 || row == rows - 1;
    const std::string label =
        labelled ? absl::StrFormat("%.4g",
                                   std::lerp(most, least, row / (rows - 1.0)))
                 : "";
    absl::StrAppendFormat(&text, "%*s %s%s\n", kMargin - 2, label,
                          labelled ? "┤" : "│", canvas.Row(row));
  }
  const std::string start = absl::StrCat("step ", first);
  absl::StrAppendFormat(&text, "%*s%s%*d\n", kMargin, "", start,
                        width - static_cast<int>(start.size()), last);
  return text;
}

}  // namespace traind

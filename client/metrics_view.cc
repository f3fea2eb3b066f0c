#include "client/metrics_view.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <ranges>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/job/step_values.h"

namespace traind {
namespace {

constexpr char kTokenAccuracy[] = "token_accuracy";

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

// Each character has two dots across and four down. Both coordinates of a place
// run from 0 to 1, from the top left.
class Canvas {
 public:
  using Place = std::pair<double, double>;

  Canvas(int columns, int rows) : cells_(rows, std::vector<Glyph>(columns)) {}

  void Line(Place from, Place to, int curve) {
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
      cells_[y / 4][x / 2].bits |= kBits[y % 4][x % 2];
      cells_[y / 4][x / 2].curve = curve;
      rows_of_curves_[curve][x / 2] = y / 4;
    }
  }

  // Writes the label over the curve at its end and at intervals before it. It
  // moves to the left of any other label. Call it after all lines are drawn.
  void Mark(int curve, char label) {
    constexpr int kInterval = 24;
    int next = cells_[0].size();
    for (const auto& [column, row] :
         rows_of_curves_[curve] | std::views::reverse) {
      // Two labels side by side would read as one number.
      const auto near = cells_[row] | std::views::take(column + 2) |
                        std::views::drop(std::max(0, column - 1));
      if (column > next || std::ranges::any_of(near, &Glyph::label)) continue;
      cells_[row][column] = {.curve = curve, .label = label};
      next = column - kInterval;
    }
  }

  std::string Row(int row, bool coloured) const {
    constexpr int kColours[] = {34, 33, 32, 35, 31, 36};
    std::string text;
    for (const auto& [bits, curve, label] : cells_[row]) {
      // The dots are U+2800 and up, in UTF-8.
      const std::string glyph =
          label != 0 ? std::string{label}
                     : std::string{'\xe2', static_cast<char>(0xa0 | bits >> 6),
                                   static_cast<char>(0x80 | (bits & 63))};
      text += coloured && curve > 0
                  ? absl::StrFormat("\x1b[%dm%s\x1b[0m",
                                    kColours[(curve - 1) % 6], glyph)
                  : glyph;
    }
    return text;
  }

 private:
  struct Glyph {
    int bits = 0;
    int curve = 0;
    char label = 0;
  };

  std::vector<std::vector<Glyph>> cells_;
  // Maps a curve and a column to a row in which the curve has a dot.
  std::map<int, std::map<int, int>> rows_of_curves_;
};

double ShareOf(double value, double from, double to) {
  return from == to ? 0.5 : (value - from) / (to - from);
}

}  // namespace

void MetricsCsv::Add(const v1::StepMetrics& step) {
  Row& row = rows_.emplace_back();
  for (const auto& [name, value] : ValuesOf(step)) {
    if (name == kTokenAccuracy) {
      if (value) row.evaluation[{Group::kAccuracy, name}] = *value;
    } else if (name.starts_with(kEvalPrefix)) {
      const bool of_task =
          std::ranges::any_of(step.tasks(), [&name](const auto& task) {
            return name.starts_with(ColumnOfTask(task.first, task.second));
          });
      const bool is_accuracy = name.ends_with(".token_accuracy") ||
                               name.ends_with(".example_accuracy");
      const Group group = of_task       ? Group::kTask
                          : is_accuracy ? Group::kHeldOutAccuracy
                                        : Group::kHeldOut;
      if (value) row.evaluation[{group, name}] = *value;
    } else {
      absl::StrAppend(&row.usual_cells, row.usual_cells.empty() ? "" : ",",
                      value ? Cell(*value) : "");
    }
  }
}

void MetricsCsv::Print(std::ostream& out) const {
  std::set<Column> evaluated = {{Group::kAccuracy, kTokenAccuracy}};
  for (const Row& row : rows_) {
    for (const auto& [name, value] : row.evaluation) evaluated.insert(name);
  }
  const char* separator = "";
  for (const StepValue& usual : ValuesOf({})) {
    if (usual.name != kTokenAccuracy)
      out << std::exchange(separator, ",") << usual.name;
  }
  for (const Column& name : evaluated) out << "," << Heading(name.second);
  out << "\n";
  for (const Row& row : rows_) {
    out << row.usual_cells;
    for (const Column& name : evaluated)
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
      AddPoint(step.step(), *value);
    } else if (!has_points_ && std::ranges::count(other_names_, name) == 0) {
      other_names_.push_back(std::move(name));
    }
  }
}

void MetricsPlot::AddPoint(int64_t step, double value) {
  if (!std::isfinite(value)) return;
  curves_.back().points.emplace_back(step, value);
  has_points_ = true;
}

absl::StatusOr<std::string> MetricsPlot::Draw(const PlotLayout& layout) const {
  if (!has_points_) {
    return other_names_.empty()
               ? Failure("the job has no steps yet")
               : BadSpec("--field: no step has '", name_, "'; ",
                         SuggestFrom(name_, other_names_));
  }
  constexpr int kMargin = 12;
  const int width = std::max(20, layout.columns - kMargin - 1);
  const int rows = layout.rows;
  auto all = curves_ | std::views::transform(&Curve::points) | std::views::join;
  const auto [least, most] = std::ranges::minmax(all | std::views::values);
  const auto [first, last] = std::ranges::minmax(all | std::views::keys);
  const auto place = [&](Point point) {
    return std::pair(ShareOf(point.first, first, last),
                     ShareOf(point.second, most, least));
  };
  Canvas canvas(width, rows);
  for (int curve = 0; curve < std::ssize(curves_); ++curve) {
    const std::vector<Point>& points = curves_[curve].points;
    for (size_t i = 0; i < points.size(); ++i)
      canvas.Line(place(points[i > 0 ? i - 1 : 0]), place(points[i]), curve);
  }
  for (int curve = 1; curve < std::ssize(curves_); ++curve)
    canvas.Mark(curve, curves_[curve].label);

  std::string text = std::string(kMargin, ' ') + EscapeLine(name_);
  if (curves_.size() == 1)
    absl::StrAppendFormat(&text, ", last %.5g",
                          curves_[0].points.back().second);
  text += "\n";
  for (int row = 0; row < rows; ++row) {
    const bool labelled = row % 5 == 0 || row == rows - 1;
    const std::string label =
        labelled ? absl::StrFormat("%.4g",
                                   std::lerp(most, least, row / (rows - 1.0)))
                 : "";
    absl::StrAppendFormat(&text, "%*s %s%s\n", kMargin - 2, label,
                          labelled ? "┤" : "│",
                          canvas.Row(row, layout.coloured));
  }
  const std::string start = absl::StrCat("step ", first);
  absl::StrAppendFormat(&text, "%*s%s%*d\n", kMargin, "", start,
                        width - static_cast<int>(start.size()), last);
  return text;
}

}  // namespace traind

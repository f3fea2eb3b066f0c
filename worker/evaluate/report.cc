#include "worker/evaluate/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/spec/task_spec.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;

std::optional<Comparison> AgainstFirst(
    const std::vector<NamedObservations>& models, size_t index) {
  const std::vector<Observation>& first = models[0].observations;
  const std::vector<Observation>& other = models[index].observations;
  if (index == 0 || !std::ranges::equal(first, other, {}, &Observation::weight,
                                        &Observation::weight))
    return std::nullopt;
  return Compare(first, other);
}

OrderedJson AsJson(const std::vector<NamedObservations>& models,
                   const std::string& metric) {
  OrderedJson results;
  for (size_t i = 0; i < models.size(); ++i) {
    const Estimate score = MeanOf(models[i].observations);
    OrderedJson result = {{"model", models[i].model},
                          {"metric", metric},
                          {"value", score.value},
                          {"stderr", score.standard_error},
                          {"examples", models[i].observations.size()}};
    if (const std::optional<Comparison> comparison = AgainstFirst(models, i)) {
      result["difference"] = comparison->difference.value;
      result["difference_stderr"] = comparison->difference.standard_error;
      result["p_value"] = comparison->p_value;
      result["beyond_noise"] = comparison->beyond_noise();
    }
    results.push_back(std::move(result));
  }
  return {{"results", results}};
}

std::string Format(const Estimate& estimate, bool is_loss) {
  return is_loss ? absl::StrFormat("%.4f +- %.4f", estimate.value,
                                   estimate.standard_error)
                 : absl::StrFormat("%.1f%% +- %.1f%%", 100 * estimate.value,
                                   100 * estimate.standard_error);
}

std::string Verdict(const std::optional<Comparison>& comparison, bool is_loss) {
  if (!comparison) return "not comparable, as its tokens differ";
  const double difference = comparison->difference.value;
  const char* verdict = !comparison->beyond_noise()   ? "within noise"
                        : (difference < 0) == is_loss ? "better, beyond noise"
                                                      : "worse, beyond noise";
  return absl::StrCat(
      difference < 0 ? "" : "+", Format(comparison->difference, is_loss), ": ",
      verdict,
      comparison->p_value < 1e-3
          ? " (p < 0.001)"
          : absl::StrFormat(" (p = %.2g)", comparison->p_value));
}

}  // namespace

void PrintScores(const std::vector<NamedObservations>& models,
                 const std::string& metric, bool json, std::ostream& out) {
  if (json) {
    out << AsJson(models, metric)
               .dump(-1, ' ', /*ensure_ascii=*/true,
                     OrderedJson::error_handler_t::replace)
        << "\n";
    return;
  }
  const bool is_loss = metric == kLoss;
  std::vector<std::vector<std::string>> rows = {
      {"MODEL", absl::AsciiStrToUpper(metric), "EXAMPLES"}};
  if (models.size() > 1) rows[0].emplace_back("AGAINST THE FIRST");
  for (size_t i = 0; i < models.size(); ++i) {
    rows.push_back({Printable(models[i].model),
                    Format(MeanOf(models[i].observations), is_loss),
                    absl::StrCat(models[i].observations.size())});
    if (i > 0) rows.back().push_back(Verdict(AgainstFirst(models, i), is_loss));
  }
  out << FormatTable(rows);
}

}  // namespace traind

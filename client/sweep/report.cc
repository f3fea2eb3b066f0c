#include "client/sweep/report.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/base/escape.h"
#include "common/base/proto_json.h"
#include "common/base/text.h"
#include "common/spec/spec_values.h"
#include "common/spec/yaml.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;
using Row = std::vector<std::string>;

std::string Dump(const OrderedJson& json) {
  return json.dump(-1, ' ', false, OrderedJson::error_handler_t::replace) +
         "\n";
}

OrderedJson YamlAsJson(const std::string& yaml) {
  google::protobuf::Value value;
  // Only null is no YAML document, because the spec has taken the value.
  if (!ParseYaml(yaml, "", value).ok()) return nullptr;
  return OrderedJson::parse(ToJson(value));
}

OrderedJson JsonOf(const Trial& trial, const OrderedJson& values) {
  const v1::Job& job = trial.job;
  const std::optional<JobScore>& score = trial.score;
  return {{"id", job.id()},
          {"name", job.name()},
          {"state", v1::Job::State_Name(job.state())},
          {"values", values},
          {"score", score ? OrderedJson(score->value) : nullptr},
          {"metric", score ? OrderedJson(score->metric) : nullptr},
          {"higher_is_better",
           score ? OrderedJson(score->higher_is_better) : nullptr},
          {"step", job.step()},
          {"total_steps", job.total_steps()},
          {"output_dir", job.output_dir()},
          {"message", job.message()}};
}

std::string Number(double value) { return absl::StrFormat("%.4f", value); }

// Returns the cells that `sweep` and `compare` both start a job's row with.
Row StartOfRow(std::string label, const v1::Job& job) {
  return {std::move(label), job.id().empty() ? "-" : job.id(),
          job.state() == v1::Job::STATE_UNSPECIFIED
              ? "-"
              : v1::Job::State_Name(job.state()),
          job.total_steps() == 0
              ? absl::StrCat(job.step())
              : absl::StrCat(job.step(), "/", job.total_steps())};
}

std::map<std::string, double> ResultsOf(const Trial& trial) {
  std::map<std::string, double> results = trial.evaluated;
  if (trial.job.step() > 0) results["loss"] = trial.job.loss();
  return results;
}

std::string FormatResults(const std::vector<Trial>& trials) {
  std::map<std::string, Row> columns;
  for (size_t i = 0; i < trials.size(); ++i) {
    for (const auto& [name, value] : ResultsOf(trials[i])) {
      columns.try_emplace(name, trials.size(), "-").first->second[i] =
          Number(value);
    }
  }
  std::vector<Row> table = {{"", "JOB", "STATE", "STEP"}};
  for (const auto& [name, cells] : columns) table[0].push_back(name);
  table[0].push_back("NAME");
  for (size_t i = 0; i < trials.size(); ++i) {
    Row& row = table.emplace_back(StartOfRow({LabelOf(i)}, trials[i].job));
    for (const auto& [name, cells] : columns) row.push_back(cells[i]);
    row.push_back(trials[i].job.name());
  }
  return FormatTable(table);
}

OrderedJson ValueAt(const SpecValues& values, const std::string& key) {
  return values.contains(key) ? OrderedJson::parse(values.at(key)) : nullptr;
}

std::string FormatDifferences(const std::vector<SpecValues>& specs) {
  std::vector<Row> table = {{"KEY"}};
  for (size_t i = 0; i < specs.size(); ++i) table[0].push_back({LabelOf(i)});
  for (const std::string& key : DifferingKeys(specs)) {
    Row& row = table.emplace_back(Row{key});
    for (const SpecValues& values : specs) {
      const OrderedJson value = ValueAt(values, key);
      row.push_back(value.is_null()     ? "-"
                    : value.is_string() ? value.get<std::string>()
                                        : value.dump());
    }
  }
  return table.size() > 1 ? FormatTable(table) : "The specs do not differ.\n";
}

}  // namespace

void SortByRank(std::vector<Trial>& trials) {
  std::ranges::stable_sort(trials, {}, [](const Trial& trial) {
    return std::tuple(trial.job.state() == v1::Job::FAILED,
                      trial.job.state() != v1::Job::SUCCEEDED, !trial.score,
                      trial.score ? trial.score->cost() : 0);
  });
}

std::string FormatRanking(const std::string& tag,
                          const std::vector<Trial>& trials, bool json) {
  if (json) {
    OrderedJson all = {{"tag", tag}, {"jobs", OrderedJson::array()}};
    for (const Trial& trial : trials) {
      OrderedJson values;
      for (const auto& [key, value] : trial.point)
        values[key] = YamlAsJson(value);
      all["jobs"].push_back(JsonOf(trial, values));
    }
    return Dump(all);
  }
  std::vector<Row> table = {{"RANK", "JOB", "STATE", "STEP", "SCORE"}};
  for (const Setting& setting : trials[0].point)
    table[0].push_back(setting.key);
  // A folder that the coordinator chose is named after its job.
  const auto folder_of = [](const v1::Job& job) {
    return std::filesystem::path(job.output_dir()).filename().string();
  };
  const bool with_folders = folder_of(trials[0].job) != trials[0].job.id();
  if (with_folders) table[0].push_back("FOLDER");
  std::string notes;
  if (const std::optional<JobScore>& best = trials[0].score) {
    notes = absl::StrCat("\nThe score is the ", EscapeLine(best->metric), "; ",
                         best->higher_is_better ? "higher" : "lower",
                         " is better.\n");
  }
  if (trials[0].job.state() == v1::Job::SUCCEEDED)
    notes +=
        "The best job is in " + EscapeLine(trials[0].job.output_dir()) + "\n";
  for (const Trial& trial : trials) {
    Row row =
        StartOfRow(trial.score ? absl::StrCat(table.size()) : "-", trial.job);
    row.push_back(trial.score ? Number(trial.score->value) : "-");
    for (const Setting& setting : trial.point) row.push_back(setting.value);
    if (with_folders) row.push_back(folder_of(trial.job));
    table.push_back(std::move(row));
    if (trial.job.state() == v1::Job::FAILED) {
      absl::StrAppend(&notes, "Job ", trial.job.id(),
                      " failed: ", EscapeLine(trial.job.message()), "\n");
    }
  }
  return FormatTable(table) + notes;
}

std::string FormatComparison(const std::vector<Trial>& trials, bool json) {
  std::vector<SpecValues> specs;
  specs.reserve(trials.size());
  for (const Trial& trial : trials)
    specs.push_back(ValuesOfSpec(trial.job.spec()));
  if (!json) return FormatResults(trials) + "\n" + FormatDifferences(specs);
  const std::vector<std::string> keys = DifferingKeys(specs);
  OrderedJson all = {{"keys", keys}, {"jobs", OrderedJson::array()}};
  for (size_t i = 0; i < trials.size(); ++i) {
    OrderedJson values = OrderedJson::object();
    for (const std::string& key : keys) values[key] = ValueAt(specs[i], key);
    OrderedJson job = JsonOf(trials[i], values);
    job["results"] = ResultsOf(trials[i]);
    all["jobs"].push_back(std::move(job));
  }
  return Dump(all);
}

char LabelOf(size_t position) {
  constexpr std::string_view kLabels =
      "123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
  return kLabels[position % kLabels.size()];
}

}  // namespace traind

#include "worker/job/defaults_report.h"

#include <nlohmann/json.hpp>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/step_notices.h"

namespace traind {
namespace {

// A job with fewer steps than this gets a warning.
constexpr int64_t kFewSteps = 10;

}  // namespace

std::vector<std::string> DescribeChosen(const Job& job) {
  std::vector<std::string> lines;
  for (const ChosenValue& chosen : job.chosen) {
    const std::string text = std::visit(
        [](const auto& value) { return absl::StrCat(value); }, chosen.value);
    lines.push_back(absl::StrCat("Chose ", chosen.key, ": ", text, " (",
                                 chosen.reason, ")"));
  }
  return lines;
}

nlohmann::ordered_json ChosenAsJson(const Job& job) {
  auto all = nlohmann::ordered_json::object();
  for (const ChosenValue& chosen : job.chosen) {
    nlohmann::ordered_json& entry = all[chosen.key];
    std::visit([&](const auto& value) { entry["value"] = value; },
               chosen.value);
    entry["reason"] = chosen.reason;
  }
  return all;
}

std::optional<std::string> WarnOfFewSteps(const Job& job, int64_t steps) {
  if (steps >= kFewSteps) return std::nullopt;
  const v1::TrainerSpec& trainer = job.spec.trainer();
  std::vector<std::string> ways = {
      trainer.has_train_steps()    ? "raise trainer.train_steps"
      : trainer.has_train_tokens() ? "raise trainer.train_tokens"
                                   : "raise trainer.epochs"};
  if (!trainer.has_train_steps() && trainer.examples_per_step() > 1)
    ways.emplace_back("lower trainer.examples_per_step");
  if (!trainer.has_train_steps() && trainer.has_batch_size()) {
    if (trainer.batch_size() > job.spec.ranks()) {
      ways.emplace_back("lower trainer.batch_size");
    } else if (job.spec.ranks() > 1) {
      ways.emplace_back("lower resources.ranks and trainer.batch_size");
    }
    if (job.dataset.TrainingSources().front()->windows()) {
      ways.emplace_back("lower data.max_seq_len");
    } else if (job.spec.data().packing_ratio().number_value() != 1) {
      ways.emplace_back("set data.packing_ratio to 1");
    }
  }
  return absl::StrCat(
      "Warning: the job has only ", steps, steps == 1 ? " step" : " steps",
      ", so the model will learn little; ", absl::StrJoin(ways, ", or "));
}

std::optional<std::string> WarnOfFewSteps(const Job& job) {
  const v1::TrainerSpec& trainer = job.spec.trainer();
  if (trainer.has_train_steps())
    return WarnOfFewSteps(job, trainer.train_steps());
  if (SurelyHasSteps(job, kFewSteps)) return std::nullopt;
  const BatchSampler sampler(job);
  return WarnOfFewSteps(job, sampler.CountSteps(sampler.PackingOfAllRanks()));
}

}  // namespace traind

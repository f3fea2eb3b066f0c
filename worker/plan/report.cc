#include "worker/plan/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/defaults_report.h"
#include "worker/model/decoder.h"
#include "worker/plan/time_estimate.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;

// Beyond this, the totals of `train_steps` are extrapolated.
constexpr int64_t kMostCountedSamples = 5'000'000;

struct Totals {
  int64_t steps = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
  // These are the most that any step has.
  int64_t step_rows = 0, step_samples = 0;
  int64_t parameters = 0;
  int64_t trainable_parameters = 0;
};

Totals Count(const Job& job, const PlanOptions& packing) {
  const BatchSampler sampler(job);
  Totals totals{.steps = sampler.CountSteps(packing)};
  const bool may_stop = job.spec.trainer().has_train_steps();
  Planner planner(sampler.WholeJob(), packing);
  int64_t step = 0;
  for (; step < totals.steps &&
         !(may_stop && totals.samples > kMostCountedSamples);
       ++step) {
    const std::vector<Row> rows = planner.NextStep();
    int64_t samples = 0;
    for (const Row& row : rows) samples += std::ssize(row.items);
    totals.samples += samples;
    totals.tokens += CountTokens(rows);
    totals.step_rows = std::max<int64_t>(totals.step_rows, std::ssize(rows));
    totals.step_samples = std::max(totals.step_samples, samples);
  }
  for (int64_t* sum : {&totals.samples, &totals.tokens}) {
    if (step < totals.steps)
      *sum = std::min(1e18, 1.0 * *sum / step * totals.steps);
  }
  const Parameters parameters = Decoder::Outline(job.model.architecture);
  totals.trainable_parameters = CountElements(parameters.all());
  totals.parameters =
      totals.trainable_parameters + CountElements(parameters.frozen());
  return totals;
}

// A micro-batch may have room for more rows than a rank ever gets.
int RowsAtOnce(const MemoryPlan& plan) {
  return std::min(plan.MicroBatch(), plan.workload.MostRows());
}

std::string DescribeSteps(const Totals& totals,
                          const v1::TrainerSpec& trainer) {
  const bool exact = trainer.has_examples_per_step() ||
                     totals.samples == totals.steps * totals.step_samples;
  const int64_t examples =
      exact ? totals.step_samples
            : (totals.samples + totals.steps / 2) / totals.steps;
  return absl::StrCat(totals.steps, exact ? ", of " : ", of about ", examples,
                      examples == 1 ? " example" : " examples");
}

OrderedJson AsJson(const Totals& totals, const MemoryPlan& plan) {
  const MemoryUse use = plan.Use();
  const std::optional<int64_t> available = plan.BytesOfRank();
  const std::optional<int> dp_shard_size = ShardSizeOf(plan.spec);
  return {{"steps", totals.steps},
          {"samples", totals.samples},
          {"examples_per_step", 1.0 * totals.samples / totals.steps},
          {"tokens", totals.tokens},
          {"parameters", totals.parameters},
          {"trainable_parameters", totals.trainable_parameters},
          {"device", plan.spec.resources().device()},
          {"ranks", plan.spec.resources().ranks()},
          {"shard_weights", dp_shard_size.has_value()},
          {"dp_shard_size",
           dp_shard_size ? OrderedJson(*dp_shard_size) : OrderedJson()},
          {"micro_batch_size", RowsAtOnce(plan)},
          {"peak_memory_bytes", use.peak()},
          {"memory_bytes",
           {{"weights", use.weights},
            {"gradients", use.gradients},
            {"optimizer", use.optimizer},
            {"activations", use.activations},
            {"other", use.other}}},
          {"needed_memory_bytes", use.peak() - use.yielding},
          {"host_memory_bytes", plan.HostBytes()},
          {"device_memory_bytes",
           available ? OrderedJson(*available) : OrderedJson()},
          {"fits", available ? OrderedJson(plan.Fits()) : OrderedJson()},
          {"remedies", plan.Remedies()}};
}

std::string Verdict(const MemoryPlan& plan) {
  const std::optional<int64_t> available = plan.BytesOfRank();
  if (!available)
    return "There is no GPU here to compare with; give --gpu or "
           "--device-memory.\n";
  if (plan.Fits()) {
    const int64_t host = plan.HostBytes();
    return absl::StrCat(
        "It fits the ", FormatBytes(*available), " that a rank has",
        host > 0 ? ", with " + FormatBytes(host) +
                       " of its paged state in the host's memory"
                 : "",
        ".\n");
  }
  std::string text = "It does not fit: " + plan.Shortage() + ".\n";
  const std::vector<std::vector<std::string>> remedies = plan.Remedies();
  text += remedies.empty()
              ? "No change to the spec would do, short of a smaller model.\n"
              : "It would with any line of these:\n";
  for (const std::vector<std::string>& remedy : remedies) {
    text += " ";
    for (const std::string& change : remedy) {
      const char* quote = absl::StrContains(change, ' ') ? "'" : "";
      absl::StrAppend(&text, " --set ", quote, change, quote);
    }
    text += "\n";
  }
  if (absl::StrContains(text, "max_seq_len"))
    text +=
        "Shorter rows cut or drop the longer examples; `trainctl data stats` "
        "counts them.\n";
  return text;
}

std::string AsText(const Totals& totals, const MemoryPlan& plan) {
  const MemoryUse use = plan.Use();
  const v1::JobSpec& spec = plan.spec;
  return absl::StrCat(
      FormatTable(
          {{"Steps", DescribeSteps(totals, spec.trainer())},
           {"Tokens",
            absl::StrCat(totals.tokens, " in ", totals.samples, " samples")},
           {"Parameters",
            absl::StrCat(totals.parameters, ", ", totals.trainable_parameters,
                         " trained")},
           {"Ranks", absl::StrCat(spec.resources().ranks(), " on ",
                                  spec.resources().device(), ", in ",
                                  spec.trainer().precision())},
           {"Weights", DescribeSharding(spec)},
           {"Micro-batch",
            absl::StrCat(RowsAtOnce(plan), " of a step's ", totals.step_rows,
                         totals.step_rows == 1 ? " row" : " rows")}}),
      "\n",
      FormatTable({{"MEMORY", DeviceOf(spec) == DeviceType::kCpu
                                  ? "OF A RANK"
                                  : "OF A RANK, ESTIMATED"},
                   {"Weights", FormatBytes(use.weights)},
                   {"Gradients", FormatBytes(use.gradients)},
                   {"Optimizer", FormatBytes(use.optimizer)},
                   {"Activations", FormatBytes(use.activations)},
                   {"Other", FormatBytes(use.other)},
                   {"Peak", FormatBytes(use.peak()) +
                                (use.yielding > 0
                                     ? absl::StrCat(", of which ",
                                                    FormatBytes(use.yielding),
                                                    " can give way")
                                     : "")}}),
      "\n", Verdict(plan));
}

void AddEstimate(const Totals& totals, const MemoryPlan& plan,
                 const GpuModel& gpu, OrderedJson& report) {
  const StepEstimate step = EstimateStep(plan, gpu);
  report["gpu"] = gpu.name;
  report["estimated_seconds"] = totals.steps * step.step_seconds;
  report["estimate"] = {{"efficiency", StepEstimate::kEfficiency},
                        {"link_efficiency", StepEstimate::kLinkEfficiency},
                        {"step_seconds", step.step_seconds},
                        {"compute_seconds", step.compute_seconds},
                        {"communication_seconds", step.communication_seconds},
                        {"paging_seconds", step.paging_seconds}};
}

std::string DescribeEstimate(const Totals& totals, const MemoryPlan& plan,
                             const GpuModel& gpu) {
  const StepEstimate step = EstimateStep(plan, gpu);
  const absl::Duration all = absl::Seconds(totals.steps * step.step_seconds);
  return absl::StrFormat(
      "Estimated time on %s, not measured: %s, at %.3g s for each step.\n"
      "A step computes for %.3g s and communicates for %.3g s, mostly at "
      "once.%s\n"
      "That assumes %s of the peak FLOP/s and %s of the links' bandwidth.\n",
      gpu.name, absl::FormatDuration(absl::Ceil(all, absl::Seconds(1))),
      step.step_seconds, step.compute_seconds, step.communication_seconds,
      step.paging_seconds > 0
          ? absl::StrFormat(" It then waits %.3g s for paged state.",
                            step.paging_seconds)
          : "",
      FormatShare(StepEstimate::kEfficiency),
      FormatShare(StepEstimate::kLinkEfficiency));
}

}  // namespace

void PrintPlan(const Job& job, std::optional<Capacity> capacity,
               const std::optional<GpuModel>& gpu, bool json,
               std::ostream& out) {
  const PlanOptions packing = BatchSampler(job).PackingOfAllRanks();
  const Totals totals = Count(job, packing);
  const MemoryPlan plan =
      MemoryPlan(job, capacity, Workload::Of(job, packing, totals.steps))
          .WithDefaultSharding();
  if (json) {
    OrderedJson report = AsJson(totals, plan);
    if (gpu) AddEstimate(totals, plan, *gpu, report);
    report["chosen"] = ChosenAsJson(job);
    out << report << "\n";
    return;
  }
  for (const std::string& line : job.dataset.Describe(totals.samples))
    out << EscapeLine(line) << "\n";
  for (const std::string& line : DescribeChosen(job)) out << line << "\n";
  out << "\n" << AsText(totals, plan);
  if (gpu) out << "\n" << DescribeEstimate(totals, plan, *gpu);
}

}  // namespace traind

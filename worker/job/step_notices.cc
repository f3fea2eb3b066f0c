#include "worker/job/step_notices.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/defaults_report.h"

namespace traind {
namespace {

constexpr int64_t kMostCountedExamples = 10'000;
// Profiling the ratios takes long for larger steps.
constexpr int kMostProfiledRows = 64;

// Returns the share of the steps that the phases after the warm-up ask for.
double ShareOfLaterPhases(const v1::ScheduleSpec& schedule) {
  return schedule.decay_fraction() + schedule.cooldown_fraction() +
         schedule.constant_fraction();
}

bool GivesRows(const Job& job) {
  return job.spec.trainer().has_batch_size() &&
         !WasChosen(job, "trainer.batch_size");
}

// Returns the median of the first steps, as the last of an epoch may be short.
int64_t UsualExamples(const Job& job, const PlanOptions& packing) {
  Planner planner(BatchSampler(job).OneEpoch(), packing);
  std::vector<int64_t> counts;
  for (int64_t all = 0; all < kMostCountedExamples; all += counts.back()) {
    const std::vector<Row> rows = planner.NextStep();
    if (rows.empty()) break;
    counts.push_back(0);
    for (const Row& row : rows) counts.back() += std::ssize(row.items);
  }
  std::ranges::sort(counts);
  return counts[counts.size() / 2];
}

std::optional<std::string> NoticeOfStepSize(const Job& job,
                                            const PlanOptions& packing) {
  if (const int examples = packing.examples_per_step;
      examples > 0 && examples < job.spec.ranks()) {
    return absl::StrCat("Warning: trainer.examples_per_step is ", examples,
                        ", so only ", examples, " of the ", job.spec.ranks(),
                        " ranks get", examples == 1 ? "s" : "", " an example");
  }
  if (!GivesRows(job)) return std::nullopt;
  const int64_t examples = UsualExamples(job, packing);
  if (examples <= packing.rows_per_step) return std::nullopt;
  return absl::StrCat(
      "Notice: a step has about ", examples,
      " examples, as trainer.batch_size: ", packing.rows_per_step,
      " counts packed rows; trainer.examples_per_step counts examples");
}

std::vector<std::string> Present(
    std::initializer_list<std::optional<std::string>> candidates) {
  std::vector<std::string> lines;
  for (const std::optional<std::string>& line : candidates) {
    if (line) lines.push_back(*line);
  }
  return lines;
}

}  // namespace

std::vector<std::string> StepNotices(const Job& job, const PlanOptions& packing,
                                     int64_t steps) {
  return Present({NoticeOfStepSize(job, packing), WarnOfFewSteps(job, steps),
                  WarnOfWarmup(job.spec.trainer().schedule(), steps)});
}

std::vector<std::string> StepNotices(const Job& job) {
  const BatchSampler sampler(job);
  const v1::TrainerSpec& trainer = job.spec.trainer();
  PlanOptions packing = sampler.Packing(1);
  if (GivesRows(job) && sampler.ratio_is_auto()) {
    if (trainer.batch_size() <= kMostProfiledRows) {
      packing = sampler.PackingOfAllRanks();
    } else {
      // Dense rows are a little fuller than those of `auto`.
      packing.ratio.reset();
    }
  }
  const v1::ScheduleSpec& schedule = trainer.schedule();
  const double needed = (schedule.warmup_steps() + 1.0) /
                        std::max(1e-12, 1 - ShareOfLaterPhases(schedule));
  std::optional<std::string> warmup;
  if (schedule.warmup_steps() > 0 && !SurelyHasSteps(job, needed)) {
    warmup =
        WarnOfWarmup(schedule, sampler.CountSteps(sampler.PackingOfAllRanks()));
  }
  return Present(
      {NoticeOfStepSize(job, packing), WarnOfFewSteps(job), std::move(warmup)});
}

std::optional<std::string> WarnOfWarmup(const v1::ScheduleSpec& schedule,
                                        int64_t steps) {
  const int64_t warmup = schedule.warmup_steps();
  if (warmup < steps &&
      warmup <= (1 + 1e-12 - ShareOfLaterPhases(schedule)) * steps)
    return std::nullopt;
  return absl::StrCat(
      "Warning: trainer.schedule.warmup_steps is ", warmup,
      ", and the job has only ", steps, steps == 1 ? " step" : " steps",
      warmup > steps    ? ", so the rate never reaches trainer.learning_rate"
      : warmup == steps ? ", so the warm-up takes all of them"
                        : ", so the schedule's later phases are cut short");
}

bool SurelyHasSteps(const Job& job, double steps) {
  const v1::TrainerSpec& trainer = job.spec.trainer();
  if (trainer.has_train_steps()) return trainer.train_steps() >= steps;
  const double rows =
      std::max(trainer.batch_size(), trainer.examples_per_step());
  double room = steps * rows * job.spec.row_length();
  if (trainer.has_train_tokens()) return trainer.train_tokens() >= room;
  const Lengths lengths = BatchSampler(job).WholeJob();
  if (trainer.has_examples_per_step()) return lengths.count >= steps * rows;
  for (int64_t i = 0; i < lengths.count && room > 0; ++i) room -= lengths.at(i);
  return room <= 0;
}

}  // namespace traind

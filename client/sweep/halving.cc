#include "client/sweep/halving.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "common/job/job_state.h"

namespace traind {
namespace {

// A pause costs a checkpoint and a new start. Unless another job needs its
// slots, a job may therefore run on for this share of its steps.
constexpr double kMostLead = 0.1;

int64_t FirstStepAt(const v1::Job& job, double share) {
  return std::ceil(share * job.total_steps() - 1e-6);
}

bool IsOut(const v1::Job& job) {
  return job.state() == v1::Job::FAILED || job.state() == v1::Job::CANCELLED ||
         job.state() == v1::Job::CANCELLING;
}

// Returns the share of the steps after which the job first evaluates, as far as
// that is known.
double FirstEvaluation(const Trial& trial) {
  const v1::JobSpec& spec = trial.job.spec();
  const double steps = trial.job.total_steps();
  if (!spec.eval().has_every_epochs())
    return std::max<int64_t>(1, spec.eval().every_steps()) / steps;
  if (!trial.evaluations.empty())
    return trial.evaluations.begin()->first / steps;
  return spec.trainer().has_epochs()
             ? spec.eval().every_epochs() / spec.trainer().epochs()
             : 1 / steps;
}

}  // namespace

double JudgedShare(const std::vector<Trial>& trials, double wanted) {
  for (const Trial& trial : trials) {
    const v1::Job& job = trial.job;
    if (job.total_steps() == 0 || job.state() == v1::Job::FAILED ||
        job.summary().stopped_early())
      continue;
    wanted = std::max(wanted, FirstEvaluation(trial));
  }
  return std::min(wanted, 1.0);
}

std::optional<JobScore> ScoreAt(const Trial& trial, double share) {
  const v1::Job& job = trial.job;
  // Its steps are no longer those that were planned, and it will get no better.
  if (job.summary().stopped_early())
    return ScoreOf(job.spec(), FinalEvaluation(job.summary()));
  const auto after = trial.evaluations.lower_bound(FirstStepAt(job, share));
  if (job.total_steps() == 0 || after == trial.evaluations.end())
    return std::nullopt;
  JobScore score = after->second;
  if (after == trial.evaluations.begin()) return score;
  const auto before = std::prev(after);
  score.value = std::lerp(before->second.value, score.value,
                          (share * job.total_steps() - before->first) /
                              (after->first - before->first));
  return score;
}

bool HasUnreadEvaluation(const Trial& trial, double share) {
  const v1::Job& job = trial.job;
  if (job.step() == 0 || ScoreAt(trial, share)) return false;
  // Epochs end at uneven steps.
  if (job.spec().eval().has_every_epochs())
    return job.step() >= FirstStepAt(job, share);
  const int64_t every = std::max<int64_t>(
      1, trial.evaluations.empty() ? job.spec().eval().every_steps()
                                   : trial.evaluations.begin()->first);
  const int64_t due = (FirstStepAt(job, share) + every - 1) / every * every;
  return job.step() >= std::min(due, job.total_steps());
}

Halving Halve(const std::vector<Trial>& trials, double share) {
  const size_t kept = (trials.size() + 1) / 2;
  Halving halving;
  std::vector<std::pair<double, int>> costs;
  size_t alive = 0;
  bool all_there = true, slots_wanted = false;
  for (int i = 0; i < std::ssize(trials); ++i) {
    const v1::Job& job = trials[i].job;
    if (IsOut(job)) continue;
    ++alive;
    const std::optional<JobScore> score = ScoreAt(trials[i], share);
    if (score) costs.emplace_back(score->cost(), i);
    if (IsFinal(job.state())) continue;
    // After its last step, a job is left to export its model.
    if (score && job.step() < job.total_steps()) {
      halving.waiting.push_back(i);
    } else {
      all_there = false;
      slots_wanted |= job.state() == v1::Job::QUEUED;
    }
  }
  if (alive <= kept) return {.decided = true};
  if (!all_there) {
    for (const int i : halving.waiting) {
      const v1::Job& job = trials[i].job;
      if (slots_wanted || job.step() >= FirstStepAt(job, share + kMostLead))
        halving.to_pause.push_back(i);
    }
    return halving;
  }
  halving = {.decided = true};
  if (costs.size() <= kept) return halving;
  std::ranges::sort(costs, std::greater());
  const double worst_kept = costs[costs.size() - kept].first;
  for (const auto& [cost, i] : costs) {
    if (cost > worst_kept && !IsFinal(trials[i].job.state()))
      halving.to_cancel.push_back(i);
  }
  return halving;
}

}  // namespace traind

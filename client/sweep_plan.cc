#include "client/sweep_plan.h"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>

#include "absl/strings/str_join.h"
#include "client/display.h"
#include "client/input_check.h"
#include "client/spec_jobs.h"
#include "client/sweep/score.h"
#include "common/base/errors.h"
#include "common/base/escape.h"
#include "common/base/sha256.h"
#include "common/base/text.h"
#include "common/fs/data_files.h"
#include "common/spec/load.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/s3_url.h"
#include "common/spec/spec.h"
#include "common/spec/spec_values.h"
#include "common/spec/step_keys.h"

namespace traind {
namespace {

constexpr size_t kMaxNameBytes = 200;
// The id of a sweep covers the size of each data file, and this much of it.
constexpr size_t kHashedBytes = 16 << 20;
// It is more than the evaluations of a job with the default interval.
constexpr int kEndlessPatience = 1000;

absl::StatusOr<PlannedJob> PlanJob(const Invocation& invocation,
                                   const GridPoint& point) {
  PlannedJob job{.point = point, .overrides = invocation.overrides};
  for (const auto& [key, value] : point)
    job.overrides.push_back(absl::StrCat(key, "=", value));
  ASSIGN_OR_RETURN(SpecFile file, LoadSpecFile(invocation.spec, job.overrides));
  v1::JobSpec& spec = *job.request.mutable_spec() = std::move(file.spec);
  *job.request.mutable_given_spec() = std::move(file.given);
  job.server_keys = std::move(file.server_keys);
  RETURN_IF_ERROR(ResolveJobNames(invocation, spec));
  if (!invocation.stop_worse_half) return job;
  if (!MayBeEvaluated(spec)) {
    return BadSpec(
        "--stop-worse-half: needs held-out data or a task; set "
        "data.train.0.eval_fraction, data.eval or eval.tasks");
  }
  // Only a job knows its number of steps, and so the interval to choose.
  const v1::EvalSpec& eval = spec.eval();
  if (!HasInterval(eval) && !eval.has_early_stopping() && !eval.keep_best() &&
      !IsAuto(spec.replay().fraction())) {
    for (v1::JobSpec* form : {&spec, job.request.mutable_given_spec()}) {
      form->mutable_eval()->mutable_early_stopping()->set_patience(
          kEndlessPatience);
    }
  }
  return job;
}

bool IsScoredOnTask(v1::JobSpec spec) {
  const v1::EvalSpec eval = spec.eval();
  spec.clear_eval();
  spec.clear_replay();
  return std::ranges::any_of(eval.tasks(), [&](const v1::TaskSpec& task) {
    return eval.monitor().empty() ? !MayBeEvaluated(spec)
                                  : task.name() == eval.monitor();
  });
}

void WarnOfScore(const v1::JobSpec& spec,
                 const std::vector<std::string>& differing) {
  if (!MayBeEvaluated(spec)) {
    std::cerr << "Warning: nothing is held out, so the jobs are ranked by the "
                 "training loss of their last tenth, which rewards "
                 "overfitting; set data.train.0.eval_fraction or data.eval\n";
  }
  const auto changes_loss = [&](const std::string& key) {
    if (key.ends_with(".name") || key.ends_with(".weight")) return false;
    return key == "model.from" || key == "model.tokenizer" ||
           key == "data.max_seq_len" || key.starts_with("trainer.objective.") ||
           key.starts_with(spec.data().eval().empty() ? "data.train["
                                                      : "data.eval[");
  };
  const auto key = std::ranges::find_if(differing, changes_loss);
  if (key == differing.end() || IsScoredOnTask(spec)) return;
  std::cerr << "Warning: " << EscapeLine(*key)
            << " can change what a loss measures; to compare its values, let "
               "eval.monitor name a task\n";
}

absl::Status CheckComparable(const std::vector<PlannedJob>& jobs) {
  const v1::JobSpec& first = jobs[0].request.spec();
  std::map<SpecValues, const PlannedJob*> seen;
  std::vector<SpecValues> specs;
  for (const PlannedJob& job : jobs) {
    const v1::JobSpec& spec = job.request.spec();
    const auto [same, is_new] =
        seen.emplace(specs.emplace_back(ValuesOfSpec(spec)), &job);
    if (!is_new) {
      return BadSpec("--grid: ", Describe(same->second->point), " and ",
                     Describe(job.point), " give the same job");
    }
    if (spec.eval().monitor() != first.eval().monitor() ||
        MayBeEvaluated(spec) != MayBeEvaluated(first)) {
      return BadSpec("--grid: ", Describe(jobs[0].point), " and ",
                     Describe(job.point),
                     " would be scored on different things");
    }
  }
  WarnOfScore(first, DifferingKeys(specs));
  return absl::OkStatus();
}

// Returns the same text for each way to write one --output-dir.
std::string FolderOf(const std::string& given) {
  if (given.empty()) return given;
  const Location folder = Location::Parse(given);
  return (std::filesystem::absolute(folder.is_server_path() ? folder.name()
                                                            : given) /
          "")
      .lexically_normal()
      .string();
}

// Covers the data too, so that a sweep on edited data is a new one.
std::string IdOf(const Invocation& invocation, std::vector<PlannedJob> jobs) {
  Sha256 digest;
  const auto add = [&](std::string_view text) {
    digest.Add(absl::StrCat(text.size(), " "));
    digest.Add(text);
  };
  add(invocation.request_id);
  add(invocation.stop_worse_half ? absl::StrCat(invocation.stop_at) : "");
  // Without a coordinator, the folder holds the jobs and so tells sweeps apart.
  add(invocation.config.empty() ? "" : FolderOf(invocation.output_dir));
  std::set<Path> data;
  for (PlannedJob& job : jobs) {
    add(absl::StrJoin(ValuesOfSpec(job.request.spec()), "\n",
                      absl::PairFormatter("=")));
    for (const SpecPath& path : PathsOf(*job.request.mutable_spec())) {
      if (path.kind == SpecPath::Kind::kData &&
          !job.server_keys.contains(path.key))
        data.insert(*path.value);
    }
  }
  for (const Path& path : data) {
    for (const Path& name : FilesBehind(path)) {
      const absl::StatusOr<MappedFile> file = MappedFile::Open(name);
      if (!file.ok()) continue;
      add(absl::StrCat(file->bytes().size()));
      add(file->bytes().substr(0, kHashedBytes));
    }
  }
  return digest.Finish().substr(0, 10);
}

}  // namespace

absl::StatusOr<SweepPlan> PlanSweep(const Invocation& invocation) {
  ASSIGN_OR_RETURN(const std::vector<GridPoint> points,
                   ExpandGrid(invocation.grid));
  for (const Setting& setting : points[0]) {
    for (const std::string& assignment : invocation.overrides) {
      if (assignment.starts_with(setting.key + "="))
        return BadSpec("--grid ", setting.key, ": --set has the key too");
    }
  }
  if (std::isnan(invocation.stop_at))
    return BadSpec("--stop-at: expected a number");
  SweepPlan plan;
  for (const GridPoint& point : points) {
    absl::StatusOr<PlannedJob> job = PlanJob(invocation, point);
    if (!job.ok()) return AnnotateEach(job.status(), "with " + Describe(point));
    plan.jobs.push_back(*std::move(job));
  }
  RETURN_IF_ERROR(CheckComparable(plan.jobs));
  plan.name = plan.jobs[0].request.spec().name();
  plan.tag = "sweep-" + IdOf(invocation, plan.jobs);
  std::map<std::string, int> uploads;
  for (const PlannedJob& job : plan.jobs)
    ++uploads[job.request.spec().output().upload()];
  int number = 0;
  for (PlannedJob& job : plan.jobs) {
    job.request.set_request_id(absl::StrCat(plan.tag, "-", ++number));
    v1::JobSpec& spec = *job.request.mutable_spec();
    spec.add_tags(plan.tag);
    std::string name = absl::StrCat(spec.name(), " ", Describe(job.point));
    name.resize(std::min(name.size(), kMaxNameBytes));
    while (!IsUtf8(name)) name.pop_back();
    spec.set_name(name);
    // A destination takes one job's result.
    if (std::string upload = spec.output().upload();
        uploads[upload] > 1 && !upload.empty()) {
      if (upload.ends_with('/')) upload.pop_back();
      spec.mutable_output()->set_upload(absl::StrCat(
          upload, IsS3Url(upload) ? "/" : "-", plan.tag, "-", number));
    }
    RETURN_IF_ERROR(CompleteSpec(spec));
    // A job that is resumed with changes keeps these.
    v1::JobSpec& given = *job.request.mutable_given_spec();
    given.set_name(spec.name());
    *given.mutable_tags() = spec.tags();
    given.mutable_output()->set_upload(spec.output().upload());
  }
  return plan;
}

absl::Status CheckModelsAndData(const Invocation& invocation,
                                const SweepPlan& plan) {
  ProgressDisplay display = StandardErrorDisplay();
  constexpr char kTask[] = "Checking the model and the data of each job";
  int64_t done = 0;
  for (const PlannedJob& job : plan.jobs) {
    display.ShowTask(kTask, done++, std::ssize(plan.jobs));
    // Such a job's files may be closed to this user.
    if (!job.server_keys.empty()) continue;
    const absl::Status status = AnnotateEach(
        RunValidate(invocation, job.overrides, /*show_notices=*/false),
        "with " + Describe(job.point));
    // A hub that is out of reach must not pass for a coordinator that is.
    RETURN_IF_ERROR(absl::IsInvalidArgument(status)
                        ? status
                        : JoinErrors(SplitErrors(status),
                                     absl::StatusCode::kFailedPrecondition));
  }
  display.ShowTask(kTask, done, done);
  return absl::OkStatus();
}

}  // namespace traind

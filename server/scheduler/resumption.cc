#include "server/scheduler/resumption.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include "common/job/job_state.h"
#include "common/job/manifest.h"
#include "common/job/spec_changes.h"
#include "common/spec/checker.h"
#include "common/spec/s3_url.h"
#include "common/spec/saved_spec.h"
#include "common/spec/size_limits.h"
#include "common/spec/spec.h"
#include "common/spec/training_defaults.h"
#include "google/protobuf/util/message_differencer.h"
#include "server/scheduler/admission.h"

namespace traind {
namespace {

using google::protobuf::util::MessageDifferencer;

// Gives a job's length and its progress, in the unit of the key that sets it.
struct Length {
  std::string key;
  double wanted, done;
};

Length LengthOf(const v1::TrainerSpec& trainer,
                const v1::Manifest& checkpoint) {
  if (trainer.has_train_steps()) {
    return {"trainer.train_steps", static_cast<double>(trainer.train_steps()),
            static_cast<double>(checkpoint.step())};
  }
  if (trainer.has_train_tokens()) {
    return {"trainer.train_tokens", static_cast<double>(trainer.train_tokens()),
            static_cast<double>(checkpoint.summary().tokens())};
  }
  double drawn = 0, samples = 0;
  for (const v1::StreamState::Source& source : checkpoint.stream().sources()) {
    if (source.role() != "train") continue;
    drawn += source.drawn();
    samples += source.samples();
  }
  // A job reads a whole number of samples.
  return {"trainer.epochs", std::round(trainer.epochs() * samples) / samples,
          drawn / samples};
}

// Fills in what the job chose at its start. What only follows from another key,
// as the least rate does from the rate, is left to follow that key's new value.
v1::JobSpec WithChosenValues(v1::JobSpec given, v1::JobSpec saved) {
  const v1::TrainerSpec before = saved.trainer();
  v1::TrainerSpec& trainer = *given.mutable_trainer();
  if (!HasLength(trainer)) {
    v1::TrainerSpec length = LengthAndRateOf(before);
    length.clear_learning_rate();
    length.clear_schedule();
    trainer.MergeFrom(length);
  }
  v1::ScheduleSpec merged = before.schedule();
  merged.MergeFrom(trainer.schedule());
  const bool keeps_schedule =
      MessageDifferencer::Equals(merged, before.schedule()) &&
      (!trainer.has_learning_rate() ||
       trainer.learning_rate() == before.learning_rate());
  if (!keeps_schedule) {
    v1::ScheduleSpec& kept = *saved.mutable_trainer()->mutable_schedule();
    kept.Clear();
    if (!HasWarmup(trainer.schedule()) && before.schedule().has_warmup_steps())
      kept.set_warmup_steps(before.schedule().warmup_steps());
    if (!HasWarmup(trainer.schedule()) && !kept.has_warmup_steps())
      kept.set_warmup_fraction(before.schedule().warmup_fraction());
  }
  FillSavedDefaults(saved, given);
  FillKnownDefaults(given);
  return given;
}

// A file that has moved keeps the name that it gave its source.
void KeepSourceNames(v1::JobSpec saved, v1::JobSpec given, v1::JobSpec& spec) {
  const auto before = SourcesOf(saved);
  const auto asked = SourcesOf(given);
  const auto now = SourcesOf(spec);
  if (before.size() != now.size() || asked.size() != now.size()) return;
  for (size_t i = 0; i < now.size(); ++i) {
    if (asked[i].second->name().empty())
      now[i].second->set_name(before[i].second->name());
  }
}

absl::Status CheckStepsAreLeft(const v1::SpecChange& change,
                               const v1::Manifest& checkpoint) {
  const Length before = LengthOf(change.before(), checkpoint);
  const Length after = LengthOf(change.after(), checkpoint);
  const bool finished = IsFinished(checkpoint);
  const bool has_steps_left = !finished || before.wanted > before.done;
  // A job that has steps left may end where it stands.
  if (after.wanted > after.done ||
      (after.wanted == after.done && has_steps_left))
    return absl::OkStatus();
  if (before.key != after.key || before.wanted != after.wanted) {
    return BadSpec(after.key,
                   ": counts from the job's start, and the job is at ",
                   ExactNumber(std::round(100 * after.done) / 100),
                   " already; give more than that");
  }
  if (!finished) return absl::OkStatus();
  return BadSpec(after.key, ": the job has taken all its ", checkpoint.step(),
                 " steps, so another rate or schedule would change nothing; "
                 "raise this key too");
}

// The same fraction of a much longer job would take it back into a warm-up that
// it has left. That warm-up then keeps its number of steps.
void KeepWarmupBehind(const v1::Manifest& checkpoint, v1::SpecChange& change,
                      v1::JobSpec& given) {
  const double fraction = change.before().schedule().warmup_fraction();
  const double steps = std::ceil(fraction * checkpoint.summary().steps());
  const Length length = LengthOf(change.after(), checkpoint);
  if (change.after().schedule().warmup_fraction() != fraction ||
      steps > checkpoint.step() || fraction * length.wanted <= length.done)
    return;
  for (v1::TrainerSpec* trainer :
       {change.mutable_after(), given.mutable_trainer()}) {
    trainer->mutable_schedule()->clear_warmup_fraction();
    trainer->mutable_schedule()->set_warmup_steps(static_cast<int64_t>(steps));
  }
}

// Fails if the job's result has to stay what it is.
absl::Status CheckResultMayChange(JobStore& store, const v1::Job& job,
                                  const v1::Manifest& checkpoint) {
  const OutputFolder output(job.output_dir());
  if (!Exists(output.result())) return absl::OkStatus();
  const std::string& upload = job.spec().output().upload();
  if (IsS3Url(upload) && upload == checkpoint.spec().output().upload()) {
    return BadSpec("output.upload: ", upload, " is for the result of step ",
                   checkpoint.step(),
                   ", which is never replaced; set another prefix too");
  }
  ASSIGN_OR_RETURN(const std::vector<JobStore::Mention> mentions,
                   store.ListMentions(job.output_dir()));
  for (const auto& [path, id] : mentions) {
    if (path != output.root() && path != output.model() &&
        path != output.adapter())
      continue;
    const absl::StatusOr<JobRecord> other = store.Get(id);
    if (absl::IsNotFound(other.status())) continue;
    RETURN_IF_ERROR(other.status());
    const v1::Job& user = other->job;
    if (user.output_dir() == job.output_dir()) continue;
    // An adapter that goes on from another inherits that one's base.
    const bool is_base =
        user.spec().model().has_lora() && path != output.adapter() &&
        Exists(output.model()) &&
        (user.spec().model().from() == path ||
         std::ranges::count(other->notes.inherited_paths(), path) > 0);
    if (IsFinal(user.state()) && !is_base) continue;
    return Failure("job ", id,
                   is_base ? " has an adapter on" : " has yet to finish with",
                   " this job's result, which would be replaced; ",
                   is_base ? "delete" : "wait for",
                   " that job, or train on in a new one with model.from and "
                   "trainer.keep_optimizer_state");
  }
  return absl::OkStatus();
}

}  // namespace

v1::JobSpec GivenSpecOf(const JobRecord& record) {
  if (!record.notes.has_given_spec()) return GuessGivenSpec(record.job.spec());
  v1::JobSpec given = record.notes.given_spec();
  CopyReferences(record.job.spec(), given);
  return given;
}

absl::Status FitToCheckpoint(const Machine& machine, JobStore& store,
                             const v1::Manifest& checkpoint, bool allow_changes,
                             JobRecord& record) {
  v1::Job& job = record.job;
  ChangeList& changes = *job.mutable_changes();
  ASSIGN_OR_RETURN(const ChangeList listed,
                   ReadChanges(OutputFolder(job.output_dir())));
  for (const ChangeList* known : {&listed, &checkpoint.changes()}) {
    if (known->size() > changes.size()) changes = *known;
  }
  const v1::Manifest latest = WithChanges(checkpoint, changes, changes.size());
  if (!allow_changes) return CheckResumable(job.spec(), latest);

  v1::JobSpec given = GivenSpecOf(record);
  v1::JobSpec spec = WithChosenValues(given, latest.spec());
  for (v1::JobSpec* form : {&spec, job.mutable_spec()})
    KeepSourceNames(latest.spec(), given, *form);
  v1::SpecChange change;
  change.set_step(checkpoint.step());
  *change.mutable_before() = LengthAndRateOf(latest.spec().trainer());
  *change.mutable_after() = LengthAndRateOf(spec.trainer());
  const bool is_new =
      !MessageDifferencer::Equals(change.before(), change.after());
  if (is_new) {
    RETURN_IF_ERROR(CheckStepsAreLeft(change, checkpoint));
    RETURN_IF_ERROR(CheckResultMayChange(store, job, checkpoint));
    KeepWarmupBehind(checkpoint, change, given);
    SetLengthAndRate(change.after(), spec);
    *record.notes.mutable_given_spec() = std::move(given);
    // A change that no step has followed yet may be later than the checkpoint.
    if (!changes.empty())
      change.set_step(std::max(change.step(), changes.rbegin()->step()));
    changes.Add(std::move(change));
  }
  if (!changes.empty()) {
    RETURN_IF_ERROR(FitSpec(machine, spec));
    RETURN_IF_ERROR(CheckSizeLimits(spec, checkpoint.spec()));
    *job.mutable_spec() = std::move(spec);
  }
  return CheckResumable(job.spec(),
                        WithChanges(checkpoint, changes, changes.size()));
}

}  // namespace traind

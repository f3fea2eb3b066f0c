#include "common/job/spec_changes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/base/proto_json.h"
#include "common/fs/disk.h"
#include "common/fs/folders.h"
#include "common/job/manifest.h"
#include "common/spec/spec_values.h"

namespace traind {
namespace {

SpecValues ValuesOf(const v1::TrainerSpec& trainer) {
  v1::JobSpec spec;
  *spec.mutable_trainer() = trainer;
  return ValuesOfSpec(spec);
}

}  // namespace

v1::TrainerSpec LengthAndRateOf(const v1::TrainerSpec& trainer) {
  v1::TrainerSpec values;
  if (trainer.has_epochs()) values.set_epochs(trainer.epochs());
  if (trainer.has_train_steps()) values.set_train_steps(trainer.train_steps());
  if (trainer.has_train_tokens())
    values.set_train_tokens(trainer.train_tokens());
  if (trainer.has_learning_rate())
    values.set_learning_rate(trainer.learning_rate());
  *values.mutable_schedule() = trainer.schedule();
  return values;
}

void SetLengthAndRate(const v1::TrainerSpec& values, v1::JobSpec& spec) {
  v1::TrainerSpec& trainer = *spec.mutable_trainer();
  trainer.clear_epochs();
  trainer.clear_train_steps();
  trainer.clear_train_tokens();
  trainer.clear_learning_rate();
  trainer.clear_schedule();
  trainer.MergeFrom(LengthAndRateOf(values));
}

std::string DescribeChange(const v1::SpecChange& change) {
  SpecValues before = ValuesOf(change.before());
  SpecValues after = ValuesOf(change.after());
  std::vector<std::string> parts;
  for (const std::string& key : DifferingKeys({before, after})) {
    parts.push_back(absl::StrCat(
        key, " from ", before.try_emplace(key, "none").first->second, " to ",
        after.try_emplace(key, "none").first->second));
  }
  return absl::StrCat("after step ", change.step(), ", ",
                      absl::StrJoin(parts, ", "));
}

bool IsFinished(const v1::Manifest& checkpoint) {
  return checkpoint.step() > 0 &&
         checkpoint.step() >= checkpoint.summary().steps();
}

int CountDueChanges(const ChangeList& changes, const v1::Manifest& checkpoint) {
  int count = std::min(checkpoint.changes_size(), changes.size());
  // On other ranks, early stopping may end a job before the step of its change.
  if (count < changes.size() && IsFinished(checkpoint)) ++count;
  while (count < changes.size() && changes[count].step() <= checkpoint.step())
    ++count;
  return count;
}

v1::Manifest WithChanges(v1::Manifest checkpoint, const ChangeList& changes,
                         int count) {
  if (count <= checkpoint.changes_size()) return checkpoint;
  checkpoint.mutable_changes()->Assign(changes.begin(),
                                       changes.begin() + count);
  const v1::TrainerSpec& values = changes[count - 1].after();
  SetLengthAndRate(values, *checkpoint.mutable_spec());
  SetLengthAndRate(values, *checkpoint.mutable_submitted_spec());
  checkpoint.clear_stretch();
  // Whoever goes on with a job that stopped early wants more than one more
  // evaluation.
  if (checkpoint.summary().stopped_early())
    checkpoint.mutable_standing()->clear_evaluations_without_gain();
  checkpoint.mutable_summary()->clear_stopped_early();
  return checkpoint;
}

absl::StatusOr<ChangeList> ReadChanges(const OutputFolder& output) {
  const absl::StatusOr<std::string> text = ReadFile(output.spec_changes());
  if (absl::IsNotFound(text.status())) return ChangeList();
  RETURN_IF_ERROR(text.status());
  v1::SpecChanges record;
  if (FromJson(*text, record).ok()) return record.changes();
  return Failure(output.spec_changes().string(),
                 " is damaged; remove it to go on with the changes that the "
                 "last checkpoint has");
}

absl::Status RecordChanges(const OutputFolder& output,
                           const ChangeList& changes,
                           absl::FunctionRef<std::string()> spec) {
  const DiskWatch watch;
  if (changes.empty()) {
    // A job that starts over leaves those of the job before it behind.
    if (!Exists(output.spec_changes())) return DiskWatch::Check();
    RemoveAll(output.spec_changes());
    return SyncFolder(output.root());
  }
  ASSIGN_OR_RETURN(const ChangeList listed, ReadChanges(output));
  if (listed.size() >= changes.size()) return absl::OkStatus();
  // A job that is killed before its ranks write spec.yaml resumes from this
  // one.
  ASSIGN_OR_RETURN(const std::optional<v1::Manifest> newest,
                   ReadNewestManifest(output));
  if (!newest || newest->changes_size() < changes.size())
    RETURN_IF_ERROR(WriteFileAtomically(output.spec(), spec()));
  v1::SpecChanges record;
  *record.mutable_changes() = changes;
  return WriteFileAtomically(output.spec_changes(),
                             ToJson(record, /*indent=*/true) + "\n");
}

absl::StatusOr<Path> SetOutdatedResultAside(const OutputFolder& output,
                                            const ChangeList& changes) {
  const DiskWatch watch;
  if (!Exists(output.result()) && !Exists(output.manifest())) {
    RETURN_IF_ERROR(DiskWatch::Check());
    return Path();
  }
  const absl::StatusOr<v1::Manifest> made = ReadManifest(output.root());
  if (!absl::IsDataLoss(made.status())) RETURN_IF_ERROR(made.status());
  const v1::SpecChange& last = *changes.rbegin();
  // The last change may have taken back those before it.
  if (made.ok() && IsFinished(*made) && !made->summary().stopped_early() &&
      ValuesOf(LengthAndRateOf(made->spec().trainer())) ==
          ValuesOf(last.after()))
    return Path();
  // The summary goes first, as it says that the result is whole.
  std::vector<Path> entries = {output.summary(), output.model(),
                               output.adapter(), output.manifest()};
  std::erase_if(entries, [](const Path& entry) { return !Exists(entry); });
  const std::string name = absl::StrFormat("step-%08d", last.step());
  Path folder = output.earlier_results() / name;
  const auto is_taken = [&](const Path& entry) {
    return Exists(folder / entry.filename());
  };
  for (int number = 2; std::ranges::any_of(entries, is_taken); ++number) {
    RETURN_IF_ERROR(DiskWatch::Check());
    folder.replace_filename(absl::StrCat(name, "-", number));
  }
  for (const Path& level : {output.earlier_results(), folder}) {
    // A rank may write where the job's owner may not.
    if (std::error_code error; std::filesystem::is_symlink(level, error))
      return Failure(level.string(), " is a link; remove it");
    RETURN_IF_ERROR(MakeOneFolder(level));
  }
  for (const Path& entry : entries)
    RETURN_IF_ERROR(RenameDurably(entry, folder / entry.filename()));
  return folder;
}

}  // namespace traind

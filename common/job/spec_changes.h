// A job may be resumed with another length, rate or schedule. Each such change
// is recorded with its step, so that the steps up to it can be taken again as
// they were.
#ifndef COMMON_JOB_SPEC_CHANGES_H_
#define COMMON_JOB_SPEC_CHANGES_H_

#include <string>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/job/output_folder.h"
#include "traind/v1/checkpoint.pb.h"

namespace traind {

using ChangeList = google::protobuf::RepeatedPtrField<v1::SpecChange>;

// Returns only the keys that a change may set.
v1::TrainerSpec LengthAndRateOf(const v1::TrainerSpec& trainer);
// Replaces those keys of `spec`, also where `values` leaves one out.
void SetLengthAndRate(const v1::TrainerSpec& values, v1::JobSpec& spec);

// Returns a text such as "after step 20, trainer.train_steps from 20 to 40".
std::string DescribeChange(const v1::SpecChange& change);

// Returns true if the checkpoint is that of the job's last step.
bool IsFinished(const v1::Manifest& checkpoint);

// Counts the changes that hold for the step after this checkpoint.
int CountDueChanges(const ChangeList& changes, const v1::Manifest& checkpoint);

// Returns the checkpoint's manifest as it is once the first `count` changes
// have taken effect. The caller has to count the job's steps again if that adds
// any.
v1::Manifest WithChanges(v1::Manifest checkpoint, const ChangeList& changes,
                         int count);

// Returns the changes that the folder's spec_changes.json lists, or none if it
// has no such file.
absl::StatusOr<ChangeList> ReadChanges(const OutputFolder& output);

// Prepares the folder for an attempt of a job with these changes. If one is new
// to the folder, spec.yaml gets the text that `spec` returns. The caller must
// hold the folder's lock, and have ended all earlier attempts.
absl::Status RecordChanges(const OutputFolder& output,
                           const ChangeList& changes,
                           absl::FunctionRef<std::string()> spec);

// Moves the folder's result into earlier_results/, for a job that is about to
// take up the last of these changes. Returns its new folder, or an empty path
// if there is none to move. A call that fails or is cut off may be repeated.
absl::StatusOr<Path> SetOutdatedResultAside(const OutputFolder& output,
                                            const ChangeList& changes);

}  // namespace traind

#endif  // COMMON_JOB_SPEC_CHANGES_H_

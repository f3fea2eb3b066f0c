#include "worker/upload/upload.h"

#include <optional>
#include <utility>

#include "common/spec/s3_url.h"
#include "common/spec/step_keys.h"
#include "worker/push/push_command.h"
#include "worker/upload/checkpoint_fetch.h"
#include "worker/upload/checkpoint_sender.h"
#include "worker/upload/claim.h"
#include "worker/upload/result_sender.h"

namespace traind {
namespace {

class BucketUpload : public JobUpload {
 public:
  BucketUpload(const v1::RegisterResponse& assignment, UploadPrefix destination)
      : assignment_(assignment),
        output_(assignment.output_dir()),
        destination_(std::move(destination)) {}

  absl::Status Prepare() {
    ASSIGN_OR_RETURN(Claim claim, Claim::Take(destination_, assignment_));
    claim_.emplace(std::move(claim));
    const OutputFolder& keys = destination_.keys;
    // An earlier attempt may have been killed in the middle of a file.
    for (const Path& folder :
         {keys.checkpoints(), keys.model(), keys.adapter()})
      destination_.bucket->AbortParts(folder / "");
    return sends_checkpoints()
               ? FetchNewestCheckpoint(destination_, assignment_)
               : absl::OkStatus();
  }

  absl::Status FetchAgain(int64_t whole_step) override {
    return FetchNewestCheckpoint(destination_, assignment_, whole_step);
  }

  absl::Status CheckRoomForResult() override {
    const OutputFolder& keys = destination_.keys;
    ASSIGN_OR_RETURN(const Names top,
                     destination_.List(keys.root(), /*deep=*/false));
    if (!HasKey(top, keys.summary())) return absl::OkStatus();
    return BadSpec(
        destination_.url,
        " has an earlier result, which is never replaced; set another prefix");
  }

  absl::Status BeginTraining() override {
    RETURN_IF_ERROR(claim_->Reserve());
    if (sends_checkpoints()) {
      sender_.emplace(destination_, *claim_, output_,
                      KeptCheckpoints(assignment_.spec().checkpoint()));
    }
    return absl::OkStatus();
  }

  void NoteCheckpoint() override {
    if (sender_) sender_->Wake();
  }

  absl::Status Finish(v1::Summary& summary) override {
    if (sender_) RETURN_IF_ERROR(sender_->Finish(/*all=*/true));
    RETURN_IF_ERROR(claim_->BeginResult());
    summary.set_uploaded_to(destination_.url);
    return SendResult(output_, summary, destination_);
  }

  absl::Status Pause() override {
    return sender_ ? sender_->Finish(/*all=*/false) : absl::OkStatus();
  }

  void GiveUp() override {
    // What the job has saved may be all that outlives this machine.
    Pause().IgnoreError();
    claim_->Release().IgnoreError();
  }

 private:
  bool sends_checkpoints() const {
    return assignment_.spec().output().upload_checkpoints();
  }

  const v1::RegisterResponse& assignment_;
  const OutputFolder output_;
  const UploadPrefix destination_;
  std::optional<Claim> claim_;
  std::optional<CheckpointSender> sender_;
};

class HubUpload : public JobUpload {
 public:
  HubUpload(const v1::RegisterResponse& assignment, Notify notify)
      : arguments_{.model = {.name = assignment.output_dir()},
                   .destination = assignment.spec().output().upload()},
        notify_(std::move(notify)) {}

  absl::Status Prepare() const { return PrepareToPush(arguments_, notify_); }

  absl::Status Finish(v1::Summary& summary) override {
    ASSIGN_OR_RETURN(const Pushed pushed, Push(arguments_, &summary, notify_));
    notify_(pushed.Describe());
    summary.set_uploaded_to("hf://" + pushed.id);
    return absl::OkStatus();
  }

 private:
  const PushArguments arguments_;
  const Notify notify_;
};

template <typename Kind>
absl::StatusOr<std::unique_ptr<JobUpload>> Prepared(
    std::unique_ptr<Kind> upload) {
  RETURN_IF_ERROR(upload->Prepare());
  return upload;
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobUpload>> JobUpload::Open(
    const v1::RegisterResponse& assignment, const Notify& notify) {
  const std::string& url = assignment.spec().output().upload();
  if (!IsS3Url(url))
    return Prepared(std::make_unique<HubUpload>(assignment, notify));
  const Path staging =
      OutputFolder(assignment.output_dir()).Staging(assignment.attempt());
  ASSIGN_OR_RETURN(UploadPrefix destination,
                   UploadPrefix::Open(url, staging / "bucket", notify));
  return Prepared(
      std::make_unique<BucketUpload>(assignment, std::move(destination)));
}

}  // namespace traind

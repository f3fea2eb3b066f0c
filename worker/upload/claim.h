#ifndef WORKER_UPLOAD_CLAIM_H_
#define WORKER_UPLOAD_CLAIM_H_

#include <string>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/upload.pb.h"
#include "traind/v1/worker_service.pb.h"
#include "worker/upload/prefix.h"

namespace traind {

// Keeps jobs from overwriting each other's uploads, through one small object
// under the prefix. The latest attempt to write it is the only one that may
// upload.
class Claim {
 public:
  // Fails if the prefix cannot be written, or has what another job has uploaded
  // or is going to. Both arguments must outlive the claim.
  static absl::StatusOr<Claim> Take(const UploadPrefix& destination,
                                    const v1::RegisterResponse& assignment);

  // Fails if another attempt has taken the prefix since.
  absl::Status Verify() const;

  // Reserves the prefix, even while it is empty, against jobs with other specs.
  // Until then such a job may take it, as when a user corrects a spec whose
  // data did not load.
  absl::Status Reserve();
  // Takes that back.
  absl::Status Release();
  // Call this before sending the result. It fails if someone else has put a
  // model under the prefix.
  absl::Status BeginResult();

 private:
  Claim(const UploadPrefix& destination, const v1::RegisterResponse& assignment)
      : destination_(destination), assignment_(assignment) {}

  bool Lists(const std::string& job_id) const;
  void Add(const std::string& job_id);
  std::string key() const;
  absl::StatusOr<v1::UploadClaim> Read() const;
  absl::Status Write() const;
  absl::Status CheckContinues(const StoredCheckpoint& checkpoint,
                              const std::string& own_id);
  absl::Status CheckVacant(const Names& top) const;
  absl::Status CheckAbsent(const std::vector<Path>& entries,
                           const Names& top) const;
  absl::Status CheckNoOtherResult(const Names& top) const;
  absl::Status Taken(std::string_view how) const;

  const UploadPrefix& destination_;
  const v1::RegisterResponse& assignment_;
  v1::UploadClaim record_;
};

}  // namespace traind

#endif  // WORKER_UPLOAD_CLAIM_H_

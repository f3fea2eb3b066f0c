#include "client/job_reader.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "client/folder_job.h"
#include "client/job_names.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"
#include "common/spec/job_id.h"

namespace traind {

bool JobReader::NamesFolder(const std::string& name) const {
  if (name.starts_with("job:") && !IsFolder(name)) return false;
  if (absl::StrContains(name, '/')) return true;
  if (!IsFolder(name) || invocation_.config.empty()) return IsFolder(name);
  // `download` names its folder after the job, which may have gone on since.
  return !LooksLikeJobId(name) &&
         (HoldsJob(name) || Exists(OutputFolder(name).metrics()) ||
          std::ranges::any_of(ListFolder(name), HoldsJob));
}

absl::StatusOr<v1::Job> JobReader::Get(const std::string& name) {
  if (NamesFolder(name)) return ReadFolderJob(name);
  ASSIGN_OR_RETURN(const Client* coordinator, client());
  ASSIGN_OR_RETURN(
      v1::Job job,
      FindJob(*coordinator, ids_.contains(name) ? ids_[name] : name));
  ids_[name] = job.id();
  return job;
}

absl::Status JobReader::ReadSteps(const std::string& name, int points,
                                  const OnStep& on_step) {
  if (NamesFolder(name)) return ReadFolderSteps(name, points, on_step);
  ASSIGN_OR_RETURN(const std::string id, IdOf(name));
  return client_->ReadMetrics(id, points, on_step);
}

absl::Status JobReader::ReadLogs(
    const std::string& name, v1::ReadLogsRequest request, bool follow,
    const std::function<void(const v1::LogChunk&)>& on_chunk) {
  if (NamesFolder(name)) return ReadFolderLogs(name, request, follow, on_chunk);
  ASSIGN_OR_RETURN(*request.mutable_id(), IdOf(name));
  return client_->ReadLogs(std::move(request), follow, on_chunk);
}

absl::StatusOr<const Client*> JobReader::client() {
  if (client_ == nullptr) {
    ASSIGN_OR_RETURN(client_, Connect(invocation_));
  }
  return client_.get();
}

absl::StatusOr<std::string> JobReader::IdOf(const std::string& name) {
  if (!ids_.contains(name)) RETURN_IF_ERROR(Get(name).status());
  return ids_[name];
}

}  // namespace traind

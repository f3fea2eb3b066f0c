#include "client/job_specs.h"

#include <memory>

#include "client/job_names.h"
#include "common/base/text.h"
#include "common/fs/folders.h"
#include "common/spec/location.h"
#include "common/spec/saved_spec.h"
#include "common/spec/spec.h"

namespace traind {

absl::StatusOr<Path> FetchSpec(const Client& client, const std::string& id) {
  ASSIGN_OR_RETURN(v1::GetJobResponse reply, client.GetWithGivenSpec(id));
  if (!reply.has_given_spec()) {
    return absl::PermissionDeniedError(absl::StrCat(
        "the coordinator does not give the spec of job ", id,
        ", as only its owner and the admin may have it, or as the coordinator "
        "is of an earlier release"));
  }
  if (!IsSafeRelativeName(id))
    return Failure("the coordinator sent the bad job id '", id, "'");
  v1::JobSpec& spec = *reply.mutable_job()->mutable_spec();
  for (const SpecPath& path : PathsOf(spec)) path.value->insert(0, "server:");
  const Path home =
      std::filesystem::absolute(UserCacheFolder()) / "traind" / "jobs" / id;
  RETURN_IF_ERROR(MakeFolders(home.parent_path()));
  RETURN_IF_ERROR(MakeOneFolder(home, 0700));
  ASSIGN_OR_RETURN(const File lock, File::Lock(home / ".lock", /*wait=*/true));
  Path file = home / "spec.yaml";
  RETURN_IF_ERROR(
      WriteFileAtomically(file, FormatSavedSpec(spec, reply.given_spec())));
  return file;
}

absl::Status LocateSpec(Invocation& invocation) {
  if (!Location::Parse(invocation.spec).is_job() || Exists(invocation.spec))
    return absl::OkStatus();
  if (invocation.config.empty()) {
    return BadSpec(invocation.spec,
                   ": job:ID needs a coordinator; give --config, or name the "
                   "spec.yaml in the job's output folder");
  }
  ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
  ASSIGN_OR_RETURN(const v1::Job job, FindJob(*client, invocation.spec));
  ASSIGN_OR_RETURN(invocation.spec, FetchSpec(*client, job.id()));
  return absl::OkStatus();
}

}  // namespace traind

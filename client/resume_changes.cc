#include "client/resume_changes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "client/job_reader.h"
#include "client/job_specs.h"
#include "client/remote_files.h"
#include "common/job/output_folder.h"
#include "common/spec/load.h"

namespace traind {
namespace {

// Adds what removes the job's own key for the length or the warm-up, if the
// user sets that in another unit.
std::vector<std::string> WithRivalsRemoved(
    const std::vector<std::string>& overrides) {
  const std::vector<std::vector<std::string>> groups = {
      {"trainer.epochs=", "trainer.train_steps=", "trainer.train_tokens="},
      {"trainer.schedule.warmup_fraction=", "trainer.schedule.warmup_steps="}};
  const auto is_set = [&](const std::string& start) {
    return std::ranges::any_of(overrides, [&](const std::string& assignment) {
      return assignment.starts_with(start) && assignment != start + "null";
    });
  };
  std::vector<std::string> all;
  for (const std::vector<std::string>& rivals : groups) {
    if (std::ranges::none_of(rivals, is_set)) continue;
    for (const std::string& start : rivals) all.push_back(start + "null");
  }
  all.insert(all.end(), overrides.begin(), overrides.end());
  return all;
}

}  // namespace

bool ResumesFolder(const Invocation& invocation) {
  const JobReader reader(invocation);
  return std::ranges::any_of(invocation.jobs, [&](const std::string& word) {
    return reader.NamesFolder(word);
  });
}

absl::Status ResumeFolder(Invocation invocation) {
  if (invocation.jobs.size() > 1)
    return BadSpec(
        "resume: an output folder is run in the foreground, so give only that "
        "one");
  const std::string folder = invocation.jobs[0];
  const OutputFolder output(folder);
  if (!Exists(output.spec())) {
    return Failure(folder,
                   " has no spec.yaml, so no job has begun to train in it; use "
                   "`trainctl run SPEC --output-dir`");
  }
  invocation.spec = output.spec();
  invocation.output_dir = folder;
  invocation.allow_changes = true;
  invocation.overrides = WithRivalsRemoved(invocation.overrides);
  if (invocation.ranks > 0) {
    invocation.overrides.push_back(
        absl::StrCat("resources.ranks=", invocation.ranks));
  }
  if (invocation.config.empty() && Exists(output.result()) &&
      output.ListCheckpoints().empty()) {
    return BadSpec(
        folder,
        " has no checkpoint to go on from; fetch it with `trainctl "
        "download --checkpoints`, or start a new job with model.from");
  }
  return RunCommand(invocation);
}

absl::StatusOr<v1::Job> ResumeWithChanges(const Invocation& invocation,
                                          const Client& client,
                                          const std::string& id) {
  ASSIGN_OR_RETURN(const Path saved, FetchSpec(client, id));
  ASSIGN_OR_RETURN(
      SpecFile file,
      LoadSpecFile(saved, WithRivalsRemoved(invocation.overrides)));
  ASSIGN_OR_RETURN(const v1::GetServerResponse server, client.GetServer());
  RETURN_IF_ERROR(UploadInputs(client, server, file.server_keys, file.given));
  v1::ResumeJobRequest request;
  request.set_id(id);
  request.set_ranks(invocation.ranks);
  request.set_start_over(invocation.start_over);
  *request.mutable_spec() = std::move(file.given);
  return client.ResumeAs(request);
}

}  // namespace traind

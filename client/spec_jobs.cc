#include "client/spec_jobs.h"

#include <algorithm>
#include <iostream>

#include "absl/strings/match.h"
#include "client/job_names.h"
#include "common/base/escape.h"
#include "common/spec/job_id.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

// Every other model on the hub that traind can load has an owner in its id. A
// job is named after its spec's file, so it may well have one of these names.
constexpr std::string_view kOwnerlessModels[] = {
    "distilgpt2", "gpt2", "gpt2-medium", "gpt2-large", "gpt2-xl"};

// Returns the single word that a reference was written as, if it names no
// file. Loading has joined some such words to the spec's folder.
std::string BareWordOf(const Invocation& invocation,
                       const std::string& reference) {
  const Location location = Location::Parse(reference);
  if (location.is_hub_id()) return reference;
  if (!location.is_absolute_path() || Exists(reference)) return "";
  std::error_code ignored;
  return std::filesystem::equivalent(
             Path(reference).parent_path(),
             std::filesystem::absolute(invocation.spec).parent_path(), ignored)
             ? Path(reference).filename()
             : "";
}

absl::Status ResolveBareName(const Invocation& invocation,
                             std::string& reference) {
  ASSIGN_OR_RETURN(const std::optional<v1::Job> job,
                   FindBareJob(invocation, BareWordOf(invocation, reference)));
  if (job) reference = "job:" + job->id();
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::optional<v1::Job>> FindBareJob(const Invocation& invocation,
                                                   const std::string& word) {
  if (word.empty() || invocation.config.empty() ||
      absl::StrContains(word, '/') ||
      std::ranges::count(kOwnerlessModels, word) > 0)
    return std::nullopt;
  const absl::StatusOr<std::unique_ptr<Client>> client = Connect(invocation);
  if (LooksLikeJobId(word)) {
    RETURN_IF_ERROR(client.status());
    return FindJob(**client, word);
  }
  if (!client.ok()) return std::nullopt;
  const absl::StatusOr<std::vector<v1::Job>> jobs =
      MatchJobs(**client, word, JobScope::kOwn);
  // A private hub may have further models without an owner.
  const auto starts_from_it = [&](const v1::Job& job) {
    return job.spec().model().from() == word;
  };
  if (!jobs.ok() || jobs->empty() || std::ranges::any_of(*jobs, starts_from_it))
    return std::nullopt;
  ASSIGN_OR_RETURN(v1::Job job, FindJob(**client, word, JobScope::kOwn));
  std::cerr << EscapeLine(absl::StrCat("Notice: '", word,
                                       "' is taken for job:", job.id())) +
                   "\n";
  return job;
}

absl::Status ResolveJobNames(const Invocation& invocation, v1::JobSpec& spec) {
  if (invocation.config.empty()) return absl::OkStatus();
  for (const SpecPath& named : JobsNamedIn(spec)) {
    ASSIGN_OR_RETURN(const std::unique_ptr<Client> client, Connect(invocation));
    const absl::StatusOr<v1::Job> job = FindJob(*client, *named.value);
    if (absl::IsNotFound(job.status())) continue;
    RETURN_IF_ERROR(Annotate(job.status(), named.key));
    *named.value = "job:" + job->id();
  }
  // Only a model on the hub has a revision.
  if (!spec.model().from().empty() && spec.model().revision().empty()) {
    RETURN_IF_ERROR(Annotate(
        ResolveBareName(invocation, *spec.mutable_model()->mutable_from()),
        "model.from"));
  }
  if (const v1::ObjectiveSpec& objective = spec.trainer().objective();
      !objective.teacher().empty() && objective.teacher_revision().empty()) {
    RETURN_IF_ERROR(Annotate(
        ResolveBareName(
            invocation,
            *spec.mutable_trainer()->mutable_objective()->mutable_teacher()),
        kTeacherKey));
  }
  if (spec.replay().from().empty()) return absl::OkStatus();
  return Annotate(
      ResolveBareName(invocation, *spec.mutable_replay()->mutable_from()),
      "replay.from");
}

}  // namespace traind

#include "client/job_names.h"

#include <algorithm>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/base/text.h"

namespace traind {
namespace {

constexpr int kPageSize = 500;
// An error lists this many matches.
constexpr size_t kMostListed = 10;
// A name such as `a` or `1` would otherwise clash with every sixteenth id.
constexpr size_t kLongestShortName = 3;

// `visit` returns false to stop.
absl::Status VisitJobs(const Client& client, const std::string& match,
                       const std::string& tag,
                       absl::FunctionRef<bool(v1::Job&)> visit) {
  v1::ListJobsRequest request;
  request.set_page_size(kPageSize);
  request.set_match(match);
  request.set_tag(tag);
  do {
    ASSIGN_OR_RETURN(v1::ListJobsResponse page, client.ListPage(request));
    for (v1::Job& job : *page.mutable_jobs()) {
      if (!visit(job)) return absl::OkStatus();
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return absl::OkStatus();
}

std::string Describe(const v1::Job& job) {
  return absl::StrCat(job.id(), " (", job.name(), ", ",
                      v1::Job::State_Name(job.state()), ", of ", job.owner(),
                      ")");
}

std::string Describe(const std::vector<v1::Job>& jobs) {
  std::vector<std::string> listed;
  for (size_t i = 0; i < std::min(jobs.size(), kMostListed); ++i)
    listed.push_back(Describe(jobs[i]));
  return absl::StrCat(absl::StrJoin(listed, ", "),
                      jobs.size() > kMostListed ? " and more" : "");
}

}  // namespace

absl::StatusOr<std::vector<v1::Job>> MatchJobs(const Client& client,
                                               std::string_view word,
                                               JobScope scope) {
  if (!IsOneLine(word)) return BadSpec("'", word, "' is not plain text");
  const std::string wanted(absl::StripPrefix(word, "job:"));
  std::vector<v1::Job> jobs;
  absl::StatusOr<v1::Job> whole = client.Get(wanted);
  if (!absl::IsNotFound(whole.status())) {
    ASSIGN_OR_RETURN(jobs.emplace_back(), std::move(whole));
    return jobs;
  }
  if (wanted.empty()) return jobs;
  v1::GetServerResponse server;
  if (scope == JobScope::kOwn) {
    ASSIGN_OR_RETURN(server, client.GetServer());
  }
  // These count only if no job has the name.
  std::vector<v1::Job> by_short_start;
  const auto visit = [&](v1::Job& job) {
    if (scope == JobScope::kOwn && job.owner() != server.user()) return true;
    const bool named = job.name() == wanted;
    if (!named && !job.id().starts_with(wanted)) return true;
    std::vector<v1::Job>& list =
        named || wanted.size() > kLongestShortName ? jobs : by_short_start;
    if (list.size() <= kMostListed) list.push_back(std::move(job));
    return jobs.size() <= kMostListed;
  };
  RETURN_IF_ERROR(VisitJobs(client, wanted, /*tag=*/"", visit));
  return jobs.empty() ? by_short_start : jobs;
}

absl::StatusOr<v1::Job> FindJob(const Client& client, std::string_view word,
                                JobScope scope) {
  ASSIGN_OR_RETURN(std::vector<v1::Job> jobs, MatchJobs(client, word, scope));
  if (jobs.size() == 1) return std::move(jobs[0]);
  const std::string_view wanted = absl::StripPrefix(word, "job:");
  if (!jobs.empty()) {
    return BadSpec("'", wanted,
                   "' matches several jobs, so give an id: ", Describe(jobs));
  }
  if (scope == JobScope::kOwn) {
    ASSIGN_OR_RETURN(jobs, MatchJobs(client, word, JobScope::kAll));
  }
  if (jobs.empty())
    return absl::NotFoundError(absl::StrCat("there is no job '", wanted, "'"));
  return absl::NotFoundError(absl::StrCat(
      "you have no job '", wanted,
      "', and another user's job needs its whole id: ", Describe(jobs)));
}

absl::StatusOr<std::vector<v1::Job>> SelectJobs(const Client& client,
                                                const std::string& name,
                                                const std::string& tag) {
  std::vector<v1::Job> jobs;
  const auto visit = [&](v1::Job& job) {
    if ((name.empty() || job.name() == name) &&
        (tag.empty() || std::ranges::count(job.spec().tags(), tag) > 0))
      jobs.push_back(std::move(job));
    return true;
  };
  RETURN_IF_ERROR(VisitJobs(client, name, tag, visit));
  return jobs;
}

}  // namespace traind

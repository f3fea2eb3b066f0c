#include "server/http/routes.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/base/proto_json.h"
#include "common/base/version.h"
#include "server/access/public_view.h"
#include "server/files/results.h"
#include "server/http/assets.h"
#include "server/http/prometheus.h"

namespace traind {
namespace {

constexpr int kJobsInAPage = 50;
// About one for each pixel of a plot.
constexpr int kPoints = 600;
// As many as a sweep may have.
constexpr size_t kMostTagged = 256;

// Writes the job, or a message about it, as far as `user` may see it. Every
// message reaches the page through here.
template <typename Message>
std::string JsonFor(const std::string& user, const v1::Job& job,
                    Message message) {
  if (!HasFullAccess(user, job)) WithholdPrivateText(message);
  return ToJson(message);
}

template <typename Messages>
std::string JsonListFor(const std::string& user, const v1::Job& job,
                        const Messages& messages) {
  const auto add = [&](std::string* out, const auto& message) {
    *out += JsonFor(user, job, message);
  };
  return "[" + absl::StrJoin(messages, ",", add) + "]";
}

std::string JobsFor(const std::string& user, const std::vector<v1::Job>& jobs) {
  const auto add = [&](std::string* out, const v1::Job& job) {
    *out += JsonFor(user, job, job);
  };
  return "[" + absl::StrJoin(jobs, ",", add) + "]";
}

HttpBody JsonBody(std::string text) {
  return {"application/json", std::move(text)};
}

absl::StatusOr<int64_t> NumberIn(const HttpRequest& request,
                                 const std::string& key, int64_t fallback) {
  int64_t number = fallback;
  if (request.query.contains(key) &&
      (!absl::SimpleAtoi(request.query.at(key), &number) || number < 0))
    return BadSpec(key, ": expected a whole number");
  return number;
}

absl::StatusOr<HttpBody> Overview(const Backend& backend,
                                  const std::string& user,
                                  const HttpRequest& request) {
  ASSIGN_OR_RETURN(
      const int64_t before,
      NumberIn(request, "before", std::numeric_limits<int64_t>::max()));
  ASSIGN_OR_RETURN(JobStore::Page page,
                   backend.store.ListNewest(before, kJobsInAPage));
  const Scheduler::Snapshot now = backend.scheduler.TakeSnapshot(kJobsInAPage);
  std::vector<v1::Job> queue;
  queue.reserve(now.active.size() + now.next.size());
  for (const JobRecord& record : now.active) queue.push_back(record.job);
  for (const std::string& id : now.next) {
    // It may have been deleted since.
    if (const auto record = backend.store.Get(id); record.ok())
      queue.push_back(record->job);
  }
  for (auto* jobs : {&queue, &page.jobs}) {
    for (v1::Job& job : *jobs) backend.scheduler.ExplainWait(job);
  }
  return JsonBody(absl::StrCat(
      R"({"version":")", kVersion, R"(","user":")", user, R"(","slots":)",
      now.slots, R"(,"slots_used":)", now.slots_used, R"(,"queued":)",
      now.queued, R"(,"queue":)", JobsFor(user, queue), R"(,"jobs":)",
      JobsFor(user, page.jobs), R"(,"older":)", page.next, "}"));
}

// Lists the ids of the newest jobs that have a tag, oldest first.
absl::StatusOr<HttpBody> Tagged(JobStore& store, const HttpRequest& request) {
  if (!request.query.contains("tag")) return BadSpec("tag: is missing");
  std::vector<std::string> ids;
  for (int64_t before = std::numeric_limits<int64_t>::max();
       before > 0 && ids.size() < kMostTagged;) {
    ASSIGN_OR_RETURN(const JobStore::Page page,
                     store.ListNewest(before, kJobsInAPage));
    for (const v1::Job& job : page.jobs) {
      if (ids.size() < kMostTagged &&
          std::ranges::count(job.spec().tags(), request.query.at("tag")) > 0)
        ids.push_back(absl::StrCat("\"", job.id(), "\""));
    }
    before = page.next;
  }
  return JsonBody("[" + absl::StrJoin(ids.rbegin(), ids.rend(), ",") + "]");
}

absl::StatusOr<HttpBody> Details(JobStore& store, const std::string& user,
                                 const JobRecord& record) {
  const v1::Job& job = record.job;
  const v1::Outline& outline = record.notes.outline();
  ASSIGN_OR_RETURN(std::vector<v1::StepMetrics> steps,
                   store.SampleMetrics(job.id(), kPoints));
  ASSIGN_OR_RETURN(std::vector<v1::StepMetrics> evaluations,
                   store.SampleEvaluations(record, kPoints));
  // The page shows only the latest answers, and the others may be megabytes.
  for (v1::StepMetrics& step : steps) step.clear_sample_answers();
  for (size_t i = 1; i < evaluations.size(); ++i)
    evaluations[i - 1].clear_sample_answers();
  return JsonBody(absl::StrCat(
      R"({"job":)", JsonFor(user, job, job), R"(,"outline":)",
      JsonFor(user, job, outline), R"(,"interruptions":)",
      JsonListFor(user, job, record.notes.interruptions()), R"(,"steps":)",
      JsonListFor(user, job, steps), R"(,"evaluations":)",
      JsonListFor(user, job, evaluations), "}"));
}

absl::StatusOr<HttpBody> Log(const v1::Job& job, const HttpRequest& request) {
  ASSIGN_OR_RETURN(const int attempt,
                   NumberIn(request, "attempt", job.attempt()));
  ASSIGN_OR_RETURN(const int rank, NumberIn(request, "rank", 0));
  ASSIGN_OR_RETURN(std::string text, ReadLogTail(job, attempt, rank));
  return HttpBody{"text/plain; charset=utf-8", std::move(text)};
}

}  // namespace

absl::StatusOr<HttpBody> Route(const Backend& backend,
                               const HttpRequest& request) {
  if (request.path == "/healthz") return HttpBody{"text/plain", "ok\n"};
  if (std::optional<HttpBody> asset = FindAsset(request.path))
    return *std::move(asset);
  ASSIGN_OR_RETURN(const std::string user,
                   backend.users.Authenticate(request.token));
  if (request.path == "/metrics") return PrometheusMetrics(backend);
  if (request.path == "/api/jobs") return Overview(backend, user, request);
  if (request.path == "/api/tagged") return Tagged(backend.store, request);
  if (request.path.starts_with("/api/jobs/")) {
    const std::vector<std::string> parts = absl::StrSplit(request.path, '/');
    ASSIGN_OR_RETURN(JobRecord record, backend.store.Get(parts[3]));
    backend.scheduler.ExplainWait(record.job);
    if (parts.size() == 4) return Details(backend.store, user, record);
    if (parts.size() == 5 && parts[4] == "log") {
      RETURN_IF_ERROR(CheckOwner(user, record.job));
      return Log(record.job, request);
    }
  }
  return absl::NotFoundError("there is no such page");
}

}  // namespace traind

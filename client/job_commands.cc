// The commands that take several jobs. Each finds them all before it changes
// one, and a failure for one job does not stop the others.

#include <algorithm>
#include <iostream>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "client/commands.h"
#include "client/display.h"
#include "client/job_names.h"
#include "client/job_reader.h"
#include "client/resume_changes.h"
#include "common/base/errors.h"
#include "common/base/escape.h"
#include "common/base/proto_json.h"

namespace traind {
namespace {

using Find = absl::FunctionRef<absl::StatusOr<v1::Job>(const std::string&)>;

// Gathers errors. Their status has the code of the first.
class Errors {
 public:
  void Add(const absl::Status& status) {
    if (all_.empty()) code_ = status.code();
    for (std::string& error : SplitErrors(status))
      all_.push_back(std::move(error));
  }
  absl::Status status() const { return JoinErrors(all_, code_); }

 private:
  std::vector<std::string> all_;
  absl::StatusCode code_ = absl::StatusCode::kOk;
};

// Returns each job once, in the order of the words.
absl::StatusOr<std::vector<v1::Job>> FindAll(const Invocation& invocation,
                                             Find find) {
  std::vector<v1::Job> jobs;
  std::set<std::pair<std::string, std::string>> seen;
  Errors errors;
  for (const std::string& word : invocation.jobs) {
    const absl::StatusOr<v1::Job> job = find(word);
    // Every further word would meet the same.
    if (absl::IsUnavailable(job.status()) ||
        absl::IsUnauthenticated(job.status()))
      return job.status();
    errors.Add(job.status());
    if (job.ok() && seen.emplace(job->id(), job->output_dir()).second)
      jobs.push_back(*job);
  }
  RETURN_IF_ERROR(errors.status());
  return jobs;
}

// Carries one command out on its jobs.
class Batch {
 public:
  using Action = absl::FunctionRef<absl::Status(const std::string& id)>;

  static absl::StatusOr<Batch> Of(const Invocation& invocation,
                                  const Client& client, JobScope scope) {
    Batch batch;
    batch.several_ = invocation.jobs.size() > 1;
    ASSIGN_OR_RETURN(batch.jobs_,
                     FindAll(invocation, [&](const std::string& word) {
                       return FindJob(client, word, scope);
                     }));
    return batch;
  }

  // Acts on each job for which nothing has failed so far, and returns all the
  // errors so far.
  absl::Status ForEach(Action action) {
    std::vector<v1::Job> left;
    for (v1::Job& job : jobs_) {
      const absl::Status status = action(job.id());
      std::cout.flush();
      errors_.Add(several_ && !absl::StrContains(status.message(), job.id())
                      ? AnnotateEach(status, "job " + job.id())
                      : status);
      if (status.ok()) left.push_back(std::move(job));
    }
    jobs_ = std::move(left);
    return errors_.status();
  }

 private:
  std::vector<v1::Job> jobs_;
  bool several_ = false;
  Errors errors_;
};

// Prints jobs as lines of JSON, or as tables with an empty line between them.
class JobPrinter {
 public:
  explicit JobPrinter(const Invocation& invocation) : json_(invocation.json) {}

  absl::Status Print(const absl::StatusOr<v1::Job>& job) {
    RETURN_IF_ERROR(job.status());
    Separate();
    std::cout << (json_ ? ToJson(*job) + "\n" : FormatJob(*job));
    return absl::OkStatus();
  }
  void Separate() {
    if (!std::exchange(first_, false) && !json_) std::cout << "\n";
  }

 private:
  const bool json_;
  bool first_ = true;
};

}  // namespace

absl::Status GetCommand(const Invocation& invocation) {
  JobReader reader(invocation);
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs,
                   FindAll(invocation, [&](const std::string& word) {
                     return reader.Get(word);
                   }));
  JobPrinter printer(invocation);
  for (const v1::Job& job : jobs) RETURN_IF_ERROR(printer.Print(job));
  return absl::OkStatus();
}

absl::Status WaitCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Batch batch, Batch::Of(invocation, client, JobScope::kAll));
  JobPrinter printer(invocation);
  return batch.ForEach([&](const std::string& id) {
    ASSIGN_OR_RETURN(const v1::Job job, client.Wait(id));
    if (invocation.jobs.size() > 1 && !invocation.json) {
      printer.Separate();
      std::cout << EscapeLine(absl::StrCat("Job ", id, " (", job.name(), "): ",
                                           v1::Job::State_Name(job.state())))
                << "\n";
    }
    return PrintResult(job, invocation.json);
  });
}

// This and the next return only when the ranks are gone, and their devices
// free. They ask for all jobs first, or a queued one would start meanwhile.
absl::Status PauseCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Batch batch, Batch::Of(invocation, client, JobScope::kOwn));
  batch
      .ForEach([&](const std::string& id) { return client.Pause(id).status(); })
      .IgnoreError();
  JobPrinter printer(invocation);
  return batch.ForEach([&](const std::string& id) {
    ASSIGN_OR_RETURN(const v1::Job job, client.Wait(id, /*until_paused=*/true));
    RETURN_IF_ERROR(printer.Print(job));
    return job.state() == v1::Job::PAUSED ? absl::OkStatus() : ResultOf(job);
  });
}

absl::Status CancelCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Batch batch, Batch::Of(invocation, client, JobScope::kOwn));
  batch
      .ForEach(
          [&](const std::string& id) { return client.Cancel(id).status(); })
      .IgnoreError();
  JobPrinter printer(invocation);
  return batch.ForEach(
      [&](const std::string& id) { return printer.Print(client.Wait(id)); });
}

absl::Status ResumeCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Batch batch, Batch::Of(invocation, client, JobScope::kOwn));
  JobPrinter printer(invocation);
  return batch.ForEach([&](const std::string& id) {
    if (!invocation.overrides.empty())
      return printer.Print(ResumeWithChanges(invocation, client, id));
    v1::ResumeJobRequest request;
    request.set_id(id);
    request.set_ranks(invocation.ranks);
    request.set_start_over(invocation.start_over);
    return printer.Print(client.ResumeAs(request));
  });
}

absl::Status DeleteCommand(const Invocation& invocation, const Client& client) {
  ASSIGN_OR_RETURN(Batch batch, Batch::Of(invocation, client, JobScope::kOwn));
  return batch.ForEach([&](const std::string& id) {
    RETURN_IF_ERROR(client.Delete(id));
    return PrintDone(invocation, "id", id, "Deleted job");
  });
}

}  // namespace traind

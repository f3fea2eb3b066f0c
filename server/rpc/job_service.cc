#include <algorithm>
#include <atomic>
#include <chrono>
#include <vector>
#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "common/job/job_state.h"
#include "common/spec/changes.h"
#include "common/system/hardware.h"
#include "server/access/public_view.h"
#include "server/files/results.h"
#include "server/rpc/services.h"
#include "server/scheduler/resumption.h"
#include "server/store/schema.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind {
namespace {

using Context = grpc::ServerContext;

constexpr int kDefaultJobsInAPage = 100;
constexpr int kMaxJobsInAPage = 500;
constexpr int kMaxStepsInAPage = 10'000;
// Each holds a thread.
constexpr int kMaxStreams = 512;
// How long an upload may wait for its job.
constexpr absl::Duration kUploadGrace = absl::Hours(1);
// How often an idle watch looks whether its client has left.
constexpr std::chrono::milliseconds kWatchPoll(200);

struct PageRange {
  int64_t after = 0;
  int size;
};

template <typename Request>
absl::StatusOr<PageRange> PageOf(const Request& request, int fallback,
                                 int most) {
  if (request.page_size() < 0) return BadSpec("page_size: is negative");
  PageRange page{.size = request.page_size() == 0
                             ? fallback
                             : std::min(request.page_size(), most)};
  if (!request.page_token().empty() &&
      (!absl::SimpleAtoi(request.page_token(), &page.after) ||
       page.after <= 0)) {
    return BadSpec("page_token: is unknown");
  }
  return page;
}

class JobService : public v1::JobService::Service, private Backend {
 public:
  explicit JobService(const Backend& backend) : Backend(backend) {}

  grpc::Status SubmitJob(Context* context, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      return Assign(scheduler.Submit(user, *request), response->mutable_job());
    });
  }

  grpc::Status GetJob(Context* context, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      ASSIGN_OR_RETURN(JobRecord record, store.Get(request->id()));
      scheduler.ExplainWait(record.job);
      if (HasFullAccess(user, record.job))
        *response->mutable_given_spec() = GivenSpecOf(record);
      *response->mutable_job() = AsSeenBy(user, std::move(record.job));
      return absl::OkStatus();
    });
  }

  grpc::Status ListJobs(Context* context, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      ASSIGN_OR_RETURN(const PageRange range,
                       PageOf(*request, kDefaultJobsInAPage, kMaxJobsInAPage));
      ASSIGN_OR_RETURN(JobStore::Page page,
                       store.Search({request->match(), request->tag()},
                                    range.after, range.size));
      for (v1::Job& job : page.jobs) {
        scheduler.ExplainWait(job);
        *response->add_jobs() = AsSeenBy(user, std::move(job));
      }
      if (page.next > 0) response->set_next_page_token(absl::StrCat(page.next));
      return absl::OkStatus();
    });
  }

  grpc::Status WatchJob(
      Context* context, const v1::WatchJobRequest* request,
      grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    return ForUser(*context, [&](const std::string&) {
      return AsStream([&] { return Watch(*context, *request, *writer); });
    });
  }

  grpc::Status CancelJob(Context* context, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return ForOwner(*context, request->id(), [&](const v1::Job& job) {
      return Assign(scheduler.Cancel(job.id()), response->mutable_job());
    });
  }

  grpc::Status PauseJob(Context* context, const v1::PauseJobRequest* request,
                        v1::PauseJobResponse* response) override {
    return ForOwner(*context, request->id(), [&](const v1::Job& job) {
      return Assign(scheduler.Pause(job.id()), response->mutable_job());
    });
  }

  grpc::Status ResumeJob(Context* context, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return ForOwner(*context, request->id(), [&](const v1::Job& /*job*/) {
      return Assign(scheduler.Resume(*request), response->mutable_job());
    });
  }

  grpc::Status DeleteJob(Context* context, const v1::DeleteJobRequest* request,
                         v1::DeleteJobResponse* /*response*/) override {
    return ForOwner(*context, request->id(), [&](const v1::Job& job) {
      RETURN_IF_ERROR(scheduler.Delete(job.id()));
      // What is newer may be for a job that is about to be submitted.
      const absl::Time created =
          absl::FromUnixSeconds(job.create_time().seconds()) +
          absl::Nanoseconds(job.create_time().nanos());
      Sweep(job.owner(), std::max(created, absl::Now() - kUploadGrace));
      return absl::OkStatus();
    });
  }

  grpc::Status ListMetrics(Context* context,
                           const v1::ListMetricsRequest* request,
                           v1::ListMetricsResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      ASSIGN_OR_RETURN(const JobRecord record, store.Get(request->id()));
      ASSIGN_OR_RETURN(const PageRange range,
                       PageOf(*request, kMaxStepsInAPage, kMaxStepsInAPage));
      const int points = request->max_points();
      if (points < 0) return BadSpec("max_points: is negative");
      ASSIGN_OR_RETURN(
          std::vector<v1::StepMetrics> steps,
          points > 0
              ? store.SampleMetrics(request->id(), std::min(points, range.size))
              : store.MetricsAfter(request->id(), range.after, range.size + 1));
      if (std::ssize(steps) > range.size) {
        steps.pop_back();
        response->set_next_page_token(absl::StrCat(steps.back().step()));
      }
      response->mutable_metrics()->Add(steps.begin(), steps.end());
      if (!HasFullAccess(user, record.job)) {
        for (v1::StepMetrics& step : *response->mutable_metrics())
          WithholdPrivateText(step);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status ReadLogs(Context* context, const v1::ReadLogsRequest* request,
                        v1::ReadLogsResponse* response) override {
    return ForOwner(*context, request->id(), [&](const v1::Job& job) {
      return Assign(ReadJobLogs(job, *request), response);
    });
  }

  grpc::Status DownloadJob(
      Context* context, const v1::DownloadJobRequest* request,
      grpc::ServerWriter<v1::DownloadJobResponse>* writer) override {
    const auto send = [&](const v1::DownloadJobResponse& part) {
      return writer->Write(part);
    };
    return ForOwner(*context, request->id(), [&](const v1::Job& job) {
      ASSIGN_OR_RETURN(const std::optional<JobRecord> last,
                       store.FindLatestIn(job.output_dir()));
      // A model's files never change, so they may be read beside any ranks.
      const bool in_use = !request->only_model() && last &&
                          HasRanks(last->job.state()) != HasRanks(job.state());
      if (in_use || (last && !TrainAlike(job.spec(), last->job.spec()))) {
        return Failure("job ", last->job.id(), " has taken over ",
                       job.output_dir());
      }
      if (request->only_model() && request->with_checkpoints())
        return BadSpec("only_model: excludes with_checkpoints");
      return AsStream([&] {
        return request->only_model()
                   ? SendJobModel(job, send)
                   : SendJobFiles(job, request->with_checkpoints(), send);
      });
    });
  }

  grpc::Status GetServer(Context* context,
                         const v1::GetServerRequest* /*request*/,
                         v1::GetServerResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      response->set_user(user);
      response->set_file_system_id(FileSystemId());
      if (const std::optional<v1::PathRules> rules = state.ReadRules(user)) {
        *response->mutable_allowed() = rules->allowed();
        *response->mutable_denied() = rules->denied();
        *response->mutable_allowed_urls() = rules->allowed_urls();
      } else {
        response->add_allowed("/");
        for (const char* url : {"s3://", "hf://"})
          response->add_allowed_urls(url);
      }
      return absl::OkStatus();
    });
  }

  grpc::Status StageUpload(Context* context,
                           const v1::StageUploadRequest* request,
                           v1::StageUploadResponse* response) override {
    return ForUser(*context, [&](const std::string& user) {
      return Assign(uploads.Stage(user, *request), response);
    });
  }

  grpc::Status UploadFile(Context* context,
                          grpc::ServerReader<v1::UploadFileRequest>* reader,
                          v1::UploadFileResponse* /*response*/) override {
    return ForUser(*context, [&](const std::string& user) {
      return AsStream([&] { return Receive(user, *reader); });
    });
  }

  grpc::Status CreateUser(Context* context,
                          const v1::CreateUserRequest* request,
                          v1::CreateUserResponse* response) override {
    return ForAdmin(*context, [&] {
      return Assign(users.Create(request->name()), response->mutable_token());
    });
  }

  grpc::Status ListUsers(Context* context,
                         const v1::ListUsersRequest* /*request*/,
                         v1::ListUsersResponse* response) override {
    return ForAdmin(*context, [&] {
      for (const std::string& name : users.List()) response->add_names(name);
      return absl::OkStatus();
    });
  }

  grpc::Status DeleteUser(Context* context,
                          const v1::DeleteUserRequest* request,
                          v1::DeleteUserResponse* /*response*/) override {
    return ForAdmin(*context, [&] { return users.Delete(request->name()); });
  }

 private:
  grpc::Status ForUser(
      const Context& context,
      absl::FunctionRef<absl::Status(const std::string&)> handler) {
    const absl::StatusOr<std::string> user =
        users.Authenticate(TokenOf(context));
    return ToGrpc(user.ok() ? handler(*user) : user.status());
  }

  grpc::Status ForOwner(
      const Context& context, const std::string& id,
      absl::FunctionRef<absl::Status(const v1::Job&)> handler) {
    return ForUser(context, [&](const std::string& user) {
      ASSIGN_OR_RETURN(const JobRecord record, store.Get(id));
      RETURN_IF_ERROR(CheckOwner(user, record.job));
      return handler(record.job);
    });
  }

  grpc::Status ForAdmin(const Context& context,
                        absl::FunctionRef<absl::Status()> handler) {
    return ForUser(context, [&](const std::string& user) {
      return user == kAdmin
                 ? handler()
                 : absl::PermissionDeniedError(
                       "access denied: only the admin manages users");
    });
  }

  absl::Status AsStream(absl::FunctionRef<absl::Status()> handler) {
    const absl::Cleanup leave = [&] { --streams_; };
    if (++streams_ <= kMaxStreams) return handler();
    return absl::ResourceExhaustedError(absl::StrCat(
        "the coordinator has ", kMaxStreams, " watches and transfers already"));
  }

  // A slow client holds up only this thread, which reads from the store.
  absl::Status Watch(const Context& context, const v1::WatchJobRequest& request,
                     grpc::ServerWriter<v1::WatchJobResponse>& writer) {
    EventFilter filter;
    for (int64_t sent = request.after_sequence(); !context.IsCancelled();) {
      ASSIGN_OR_RETURN(const std::string user,
                       users.Authenticate(TokenOf(context)));
      ASSIGN_OR_RETURN(const JobRecord record, store.Get(request.id()));
      const v1::Job& job = record.job;
      if (sent >= job.sequence()) {
        if (request.until_paused() ? IsAtRest(job.state())
                                   : IsFinal(job.state()))
          return absl::OkStatus();
        store.AwaitEventAfter(job.id(), sent, kWatchPoll);
      }
      ASSIGN_OR_RETURN(std::vector<v1::JobEvent> events,
                       store.EventsAfter(job.id(), sent));
      for (v1::JobEvent& event : events) {
        sent = event.sequence();
        if (!HasFullAccess(user, job)) filter.Apply(event);
        v1::WatchJobResponse response;
        *response.mutable_event() = std::move(event);
        if (!writer.Write(response)) return absl::CancelledError();
      }
    }
    return absl::CancelledError();
  }

  absl::Status Receive(const std::string& user,
                       grpc::ServerReader<v1::UploadFileRequest>& reader) {
    v1::UploadFileRequest request;
    reader.Read(&request);
    const v1::UploadEntry file = request.file();
    if (!uploads.HasRoom(user, file.bytes()))
      Sweep(user, absl::Now() - kUploadGrace);
    bool first = true;
    return uploads.Receive(user, file, [&](std::string& part) {
      if (!std::exchange(first, false) && !reader.Read(&request)) return false;
      part.swap(*request.mutable_data());
      return true;
    });
  }

  void Sweep(const std::string& user, absl::Time time) {
    uploads.Sweep(user, time, [&](const Path& tree) {
      return store.Mentions(tree).value_or(true);
    });
  }

  std::atomic<int> streams_ = 0;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobService(const Backend& backend) {
  return std::make_unique<JobService>(backend);
}

}  // namespace traind

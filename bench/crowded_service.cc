// Compares calls to a crowded coordinator with calls to an almost empty one,
// and heartbeats with and without a stalled store. Its arguments are traind and
// a spec; docs/benchmarks.md gives the method.

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <iostream>
#include <thread>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "client/local_coordinator.h"
#include "common/net/rpc.h"
#include "common/spec/spec.h"
#include "server/store/job_store.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind {
namespace {

constexpr int kUsers = 20;
constexpr int kCalls = 1000;
constexpr int kStalledClients = 64;

class Timings {
 public:
  void Add(absl::FunctionRef<void()> call) {
    const absl::Time start = absl::Now();
    call();
    milliseconds_.push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
  }
  double Quantile(double share) {
    std::ranges::sort(milliseconds_);
    return milliseconds_[share * (milliseconds_.size() - 1)];
  }

 private:
  std::vector<double> milliseconds_;
};

void Print(std::string_view name, Timings& before, Timings& after) {
  std::cout << name << ":";
  for (const auto& [label, share] :
       {std::pair("median", 0.5), {"99th percentile", 0.99}, {"longest", 1}}) {
    std::cout << absl::StrFormat(
        "  %s %.2f -> %.2f ms (%.2f)", label, before.Quantile(share),
        after.Quantile(share), after.Quantile(share) / before.Quantile(share));
  }
  std::cout << "\n";
}

// Trains the spec for a step, so that the stored jobs have a real one's size.
v1::Job FinishedJob(const Path& traind, v1::JobSpec spec) {
  const auto state = TemporaryFolder::Create().value();
  const auto coordinator =
      LocalCoordinator::Start(traind, state->path(), {"--private"}).value();
  const Client client(coordinator->endpoint());
  spec.mutable_trainer()->set_train_steps(1);
  return client.Wait(client.Submit(spec).value().id()).value();
}

// Runs a coordinator with one slot, which a frozen rank holds. The other jobs
// therefore stay queued, and the processors stay idle.
class Subject {
 public:
  Subject(const Path& traind, const v1::Job& model, int finished, int queued) {
    // A store in memory is filled without a wait for each job's sync.
    const Path draft = Path("/dev/shm") / state_->path().filename();
    MakeFolders(draft).IgnoreError();
    Fill(draft / "jobs.sqlite", model, finished, queued);
    std::filesystem::copy(draft / "jobs.sqlite", store());
    std::filesystem::remove_all(draft);
    File::Open(store(), O_RDONLY).value().Sync().IgnoreError();

    coordinator_ = LocalCoordinator::Start(traind, state_->path(),
                                           {"--private", "--slots", "1"})
                       .value();
    client_ = std::make_unique<Client>(coordinator_->endpoint());
    v1::Job job;
    while ((job = client_->Get(ids_[0]).value()).state() != v1::Job::RUNNING)
      absl::SleepFor(absl::Milliseconds(50));
    kill(rank_ = job.ranks(0).pid(), SIGSTOP);
  }
  ~Subject() { kill(rank_, SIGCONT); }

  const Client& client() const { return *client_; }
  const std::vector<std::string>& ids() const { return ids_; }
  Path store() const { return state_->path() / "jobs.sqlite"; }
  const Endpoint& endpoint() const { return coordinator_->endpoint(); }

  std::string RankToken() const {
    const std::string variables =
        ReadFile(absl::StrCat("/proc/", rank_, "/environ")).value();
    for (std::string_view variable : absl::StrSplit(variables, '\0')) {
      if (absl::ConsumePrefix(&variable, absl::StrCat(kRankTokenVariable, "=")))
        return std::string(variable);
    }
    return "";
  }

 private:
  void Fill(const Path& file, const v1::Job& model, int finished, int queued) {
    const auto jobs = JobStore::Open(file).value();
    for (int i = 0; i <= finished + queued; ++i) {
      JobRecord record;
      v1::Job& job = record.job;
      if (i > 0 && i <= finished) {
        job = model;
      } else {
        job.set_state(v1::Job::QUEUED);
        *job.mutable_spec() = model.spec();
        job.mutable_spec()->mutable_trainer()->set_train_steps(100'000);
        job.mutable_spec()->mutable_timeouts()->set_heartbeat("1h");
      }
      job.set_id(ids_.emplace_back(RandomHex(6)));
      job.set_name("name-" + job.id());
      job.mutable_spec()->add_tags("tag-" + job.id());
      job.set_owner(absl::StrCat("team-", i % kUsers));
      job.set_output_dir(state_->path() / "jobs" / job.owner() / job.id());
      record.notes.set_turn(i + 1);
      jobs->Insert(std::move(record), RandomHex(16)).value();
    }
  }

  std::unique_ptr<TemporaryFolder> state_ = TemporaryFolder::Create().value();
  std::vector<std::string> ids_;
  std::unique_ptr<LocalCoordinator> coordinator_;
  std::unique_ptr<Client> client_;
  pid_t rank_ = 0;
};

// The two coordinators take turns, so that both meet the same noise.
void Compare(std::string_view name, const Subject& empty,
             const Subject& crowded,
             absl::FunctionRef<void(const Subject&, int, Timings&)> call) {
  Timings before, after;
  for (int i = 0; i < kCalls; ++i) {
    call(empty, i, before);
    call(crowded, i, after);
  }
  Print(name, before, after);
}

void CompareCalls(const Subject& empty, const Subject& crowded,
                  const v1::JobSpec& spec) {
  Compare("submit", empty, crowded, [&](const Subject& on, int, Timings& time) {
    std::string id;
    time.Add([&] { id = on.client().Submit(spec).value().id(); });
    on.client().Cancel(id).value();
    on.client().Delete(id).IgnoreError();
  });
  Compare("get", empty, crowded, [](const Subject& on, int i, Timings& time) {
    const std::string& id = on.ids()[i * 7919 % on.ids().size()];
    time.Add([&] { on.client().Get(id).value(); });
  });
  Compare("A page of list", empty, crowded,
          [](const Subject& on, int i, Timings& time) {
            v1::ListJobsRequest request;
            request.set_page_token(
                absl::StrCat(1 + i * 7919 % (on.ids().size() - 100)));
            time.Add([&] { on.client().ListPage(request).value(); });
          });
  // The longest of these is the first, which reads every job.
  Compare("Finding a job by name, start of id or tag", empty, crowded,
          [](const Subject& on, int i, Timings& time) {
            const std::string& id = on.ids()[i * 7919 % on.ids().size()];
            v1::ListJobsRequest request;
            if (i % 3 == 0) {
              request.set_tag("tag-" + id);
            } else {
              request.set_match(i % 3 == 1 ? "name-" + id : id.substr(0, 8));
            }
            time.Add([&] {
              if (on.client().ListPage(request).value().jobs().empty())
                std::abort();
            });
          });
}

Timings TimeHeartbeats(const Subject& subject) {
  const auto stub = v1::WorkerService::NewStub(OpenChannel(subject.endpoint()));
  const std::string token = subject.RankToken();
  const auto beat = [&] {
    grpc::ClientContext context;
    Authorize(context, token);
    v1::ReportResponse orders;
    if (!stub->Report(&context, {}, &orders).ok()) std::abort();
  };
  beat();
  Timings timings;
  for (int i = 0; i < kCalls; ++i) {
    absl::SleepFor(absl::Milliseconds(10));
    timings.Add(beat);
  }
  return timings;
}

void CompareHeartbeats(const Subject& subject, const v1::JobSpec& spec) {
  Timings before = TimeHeartbeats(subject);
  Database blocker = Database::Open(subject.store()).value();
  if (!blocker.Execute("BEGIN IMMEDIATE").ok()) std::abort();
  std::atomic<int> answered = 0;
  std::vector<std::jthread> clients(kStalledClients);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      subject.client().Submit(spec).value();
      ++answered;
    });
  }
  Timings after = TimeHeartbeats(subject);
  Print(absl::StrCat("A heartbeat while ", kStalledClients - answered.load(),
                     " submissions wait for the store"),
        before, after);
  blocker.Execute("ROLLBACK").IgnoreError();
}

void Run(const Path& traind, const Path& spec_file) {
  const v1::JobSpec spec =
      LoadSpec(spec_file, {"trainer.epochs=null", "trainer.train_steps=100",
                           "resources.ranks=1"})
          .value();
  const v1::Job model = FinishedJob(traind, spec);
  // A page of `list` needs a hundred jobs.
  const Subject empty(traind, model, /*finished=*/91, /*queued=*/9);
  const Subject crowded(traind, model, /*finished=*/100'000, /*queued=*/10'000);
  CompareCalls(empty, crowded, spec);
  CompareHeartbeats(crowded, spec);
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  if (argc != 3) return traind::kExitBadUsage;
  traind::Run(argv[1], argv[2]);
}

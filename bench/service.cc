// Times restarts and the API. Its arguments are traind and a spec for two
// ranks; docs/benchmarks.md gives the method.

#include <algorithm>
#include <csignal>
#include <iostream>
#include <thread>
#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "client/client.h"
#include "client/local_coordinator.h"
#include "common/spec/spec.h"
#include "server/store/job_store.h"

namespace traind {
namespace {

constexpr int kJobs = 10'000;
constexpr int kClients = 16;
constexpr int kSteps = 1'000'000;
constexpr char kLongJob[] = "long";

double SecondsFor(absl::FunctionRef<void()> work) {
  const absl::Time start = absl::Now();
  work();
  return absl::ToDoubleSeconds(absl::Now() - start);
}

v1::Job Await(const Client& client, const std::string& id,
              absl::FunctionRef<bool(const v1::Job&)> condition) {
  for (;; absl::SleepFor(absl::Milliseconds(5))) {
    v1::Job job = client.Get(id).value();
    if (condition(job) || job.state() == v1::Job::FAILED) return job;
  }
}

void StoreLongJob(const Path& state) {
  const auto store = JobStore::Open(state / "jobs.sqlite").value();
  JobRecord record;
  record.job.set_id(kLongJob);
  record.job.set_state(v1::Job::SUCCEEDED);
  store->Insert(record, "").value();
  std::vector<v1::JobEvent> events(kSteps);
  for (int i = 0; i < kSteps; ++i) {
    v1::StepMetrics& step = *events[i].mutable_metrics();
    step.set_step(i + 1);
    for (const auto set :
         {&v1::StepMetrics::set_loss, &v1::StepMetrics::set_learning_rate,
          &v1::StepMetrics::set_grad_norm, &v1::StepMetrics::set_padding,
          &v1::StepMetrics::set_step_seconds}) {
      (step.*set)(1.0 / (i + 2));
    }
    step.set_samples(100);
    step.set_tokens(16'000);
    step.set_trained_tokens(9'000);
  }
  store->Update(record, events).value();
}

void TimeRestarts(const Client& client, const std::string& id) {
  std::vector<double> seconds;
  for (int attempt = 1; attempt <= 10; ++attempt) {
    // A new checkpoint, so that there is no back-off.
    const int64_t saved = client.Get(id).value().checkpoint_step();
    const v1::Job job = Await(client, id, [&](const v1::Job& job) {
      return job.checkpoint_step() > saved;
    });
    seconds.push_back(SecondsFor([&] {
      kill(job.ranks().at(attempt % 2).pid(), SIGKILL);
      Await(client, id, [&](const v1::Job& next) {
        return next.attempt() > attempt && next.state() == v1::Job::RUNNING &&
               next.step() > next.checkpoint_step();
      });
    }));
  }
  std::ranges::sort(seconds);
  std::cout << absl::StrFormat(
      "From a rank's death to the next step: median %.2f s, longest %.2f s\n",
      seconds[5], seconds.back());
}

void TimeSubmissions(const Endpoint& endpoint, const v1::JobSpec& spec) {
  const double seconds = SecondsFor([&] {
    std::vector<std::jthread> threads(kClients);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const Client client(endpoint);
        for (int i = 0; i < kJobs / kClients; ++i) client.Submit(spec).value();
      });
    }
  });
  std::cout << absl::StrFormat("%d submissions from %d clients: %.1f s\n",
                               kJobs, kClients, seconds);
}

void TimeCall(std::string_view name, absl::FunctionRef<void(int)> call) {
  std::vector<double> seconds(1000);
  for (int i = 0; i < std::ssize(seconds); ++i)
    seconds[i] = SecondsFor([&] { call(i); });
  std::ranges::sort(seconds);
  std::cout << absl::StrFormat("%s: median %.2f ms, 99th percentile %.2f ms\n",
                               name, 1e3 * seconds[500], 1e3 * seconds[990]);
}

void TimeReads(const Client& client) {
  const std::vector<v1::Job> jobs = client.List().value();
  TimeCall("A call that reads no job",
           [&](int) { client.GetServer().value(); });
  TimeCall("get", [&](int i) {
    client.Get(jobs[i * 7919 % jobs.size()].id()).value();
  });
  v1::ListJobsRequest request;
  TimeCall("A page of list", [&](int) {
    request.set_page_token(client.ListPage(request).value().next_page_token());
  });
  TimeCall("get of the long job", [&](int) { client.Get(kLongJob).value(); });
  for (const int points : {1000, 0}) {
    int64_t count = 0;
    const double seconds = SecondsFor([&] {
      client
          .ReadMetrics(kLongJob, points,
                       [&](const v1::StepMetrics&) { ++count; })
          .IgnoreError();
    });
    std::cout << absl::StrFormat("%d of its steps: %.3f s\n", count, seconds);
  }
}

void Run(const Path& traind, const Path& spec_file) {
  const auto state = TemporaryFolder::Create().value();
  StoreLongJob(state->path());
  const auto coordinator =
      LocalCoordinator::Start(traind, state->path(),
                              {"--private", "--slots", "2"})
          .value();
  const Client client(coordinator->endpoint());
  const v1::JobSpec spec =
      LoadSpec(spec_file, {"trainer.epochs=null", "trainer.train_steps=1000000",
                           "checkpoint.every_steps=5"})
          .value();
  const std::string id = client.Submit(spec).value().id();
  TimeRestarts(client, id);
  // It keeps the others queued, and trains on both cores meanwhile.
  TimeSubmissions(coordinator->endpoint(), spec);
  TimeReads(client);
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  if (argc != 3) return traind::kExitBadUsage;
  traind::Run(argv[1], argv[2]);
}

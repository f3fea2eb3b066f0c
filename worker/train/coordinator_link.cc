#include "worker/train/coordinator_link.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/time/clock.h"
#include "common/base/text.h"
#include "common/net/rpc.h"
#include "common/spec/spec.h"
#include "traind/v1/worker_service.grpc.pb.h"
#include "worker/dist/progress_counters.h"
#include "worker/train/log_limit.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

constexpr size_t kMaxEventsInAReport = 2000;
constexpr size_t kMaxLineBytes = 4000;
// Each report costs the coordinator a sync, so quick steps share one.
constexpr absl::Duration kLeastInterval = absl::Milliseconds(50);
constexpr std::chrono::seconds kCallTimeout(10);

std::string Clip(std::string_view text) {
  return Printable(Printable(text).substr(0, kMaxLineBytes));
}

v1::Failure FailureOf(const absl::Status& status) {
  v1::Failure failure;
  failure.set_message(Clip(status.message()));
  failure.set_cause(v1::FAILURE_CAUSE_RUN);
  if (absl::IsInvalidArgument(status))
    failure.set_cause(v1::FAILURE_CAUSE_SPEC);
  if (absl::IsAborted(status)) failure.set_cause(v1::FAILURE_CAUSE_PEER);
  // A lost peer, a fault of the device, or a hub that is out of reach.
  failure.set_transient(absl::IsAborted(status) || absl::IsInternal(status) ||
                        absl::IsUnavailable(status));
  if (const auto payload = status.GetPayload(kMicroBatchLimit)) {
    failure.set_micro_batch_limit(std::stoi(std::string(*payload)));
    failure.set_transient(true);
  }
  return failure;
}

[[noreturn]] void Exit(std::string_view why) {
  std::cerr << absl::StrCat("Exiting: ", why, "\n");
  std::_Exit(kExitFailed);
}

}  // namespace

struct CoordinatorLink::Stub {
  explicit Stub(const Endpoint& endpoint) : service(OpenChannel(endpoint)) {}
  v1::WorkerService::Stub service;
};

CoordinatorLink::CoordinatorLink(const Endpoint& endpoint, int rank)
    : stub_(std::make_unique<Stub>(endpoint)),
      token_(endpoint.token),
      rank_(rank),
      sender_([this](const std::stop_token& stop) { BeatUntilStopped(stop); }) {
}

CoordinatorLink::~CoordinatorLink() = default;

absl::StatusOr<v1::RegisterResponse> CoordinatorLink::Register(
    const std::string& store_address) {
  v1::RegisterRequest request;
  request.set_rank(rank_);
  request.set_store_address(store_address);
  v1::RegisterResponse response;
  while (true) {
    grpc::ClientContext context;
    Authorize(context, token_);
    absl::Status status =
        FromGrpc(stub_->service.Register(&context, request, &response));
    if (status.ok()) break;
    if (!IsUnreachable(status)) return status;
    absl::SleepFor(kLeastInterval);
  }
  const v1::TimeoutsSpec& timeouts = response.spec().timeouts();
  const std::lock_guard lock(mutex_);
  interval_ = std::min(absl::Seconds(1), DurationOf(timeouts.heartbeat()) / 5);
  orphan_timeout_ = DurationOf(timeouts.orphan());
  stop_timeout_ = DurationOf(timeouts.stop());
  return response;
}

void CoordinatorLink::Report(v1::JobEvent event) {
  NoteProgress();
  if (event.has_log()) {
    event.set_log(Clip(event.log()));
    std::cerr << event.log() + "\n";
  }
  const bool must_arrive = event.has_resumed();
  std::unique_lock lock(mutex_);
  queue_.push_back(std::move(event));
  queue_changed_.notify_all();
  // Were it lost, the coordinator would keep the steps that are about to be
  // redone.
  if (must_arrive) queue_changed_.wait(lock, [&] { return queue_.empty(); });
}

absl::Status CoordinatorLink::Finish(
    const absl::StatusOr<std::optional<v1::Summary>>& outcome) {
  sender_.request_stop();
  sender_.join();
  v1::ReportRequest last;
  last.set_last(true);
  if (!outcome.ok()) {
    *last.mutable_failure() = FailureOf(outcome.status());
  } else if (!outcome->has_value()) {
    last.set_stopped(true);
  } else if (rank_ == 0) {
    *last.mutable_summary() = **outcome;
  }
  while (true) {
    const bool fits = queue_.size() <= kMaxEventsInAReport;
    absl::Status sent = Send(fits ? last : v1::ReportRequest());
    if (sent.ok() && fits) return sent;
    WatchForOrphaning(sent);
    if (sent.ok()) continue;
    if (ToldToStop() || last.stopped()) return sent;
    absl::SleepFor(kLeastInterval);
  }
}

void CoordinatorLink::BeatUntilStopped(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    WatchForOrphaning(Send({}));
    EnforceLogLimit();
    std::unique_lock lock(mutex_);
    queue_changed_.wait_for(lock, stop,
                            absl::ToChronoMilliseconds(kLeastInterval),
                            [] { return false; });
    queue_changed_.wait_for(
        lock, stop, absl::ToChronoMilliseconds(interval_ - kLeastInterval),
        [&] { return !queue_.empty(); });
  }
}

absl::Status CoordinatorLink::Send(v1::ReportRequest request) {
  request.set_rank(rank_);
  request.set_progress(ProcessCounters().progress);
  request.set_collectives(ProcessCounters().collectives);
  std::unique_lock lock(mutex_);
  const int count = std::min(queue_.size(), kMaxEventsInAReport);
  request.set_events_before(acknowledged_);
  request.mutable_events()->Add(queue_.begin(), queue_.begin() + count);
  lock.unlock();

  grpc::ClientContext context;
  Authorize(context, token_);
  context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
  v1::ReportResponse response;
  RETURN_IF_ERROR(
      FromGrpc(stub_->service.Report(&context, request, &response)));

  if (response.exit() && !request.last())
    Exit("the coordinator has ended this attempt");

  lock.lock();
  if (response.stop() && !request.last() && !std::exchange(signalled_, true))
    kill(getpid(), SIGTERM);
  queue_.erase(queue_.begin(), queue_.begin() + count);
  queue_changed_.notify_all();
  acknowledged_ += count;
  last_contact_ = Clock::now();
  return absl::OkStatus();
}

void CoordinatorLink::WatchForOrphaning(const absl::Status& sent) {
  if (sent.ok()) return;
  const std::lock_guard lock(mutex_);
  const absl::Duration alone = absl::FromChrono(Clock::now() - last_contact_);
  if (alone > orphan_timeout_ + stop_timeout_) Exit("there is no coordinator");
  // Another coordinator may have the port. If instead this attempt is over, the
  // output folder refuses its save.
  const bool disowned = absl::IsUnauthenticated(sent);
  if ((disowned || alone > orphan_timeout_) &&
      !std::exchange(orphaned_, true)) {
    std::cerr << absl::StrCat(
        "Stopping, as no coordinator takes this rank's reports: ",
        Printable(sent.message()), "\n");
    kill(getpid(), SIGTERM);
  }
}

}  // namespace traind

#include "worker/train/coordinator_link.h"

#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iostream>
#include <utility>

#include "absl/log/absl_log.h"
#include "absl/time/clock.h"
#include "common/base/escape.h"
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
  // These stand for a lost peer, a fault of the device or of a disk, and a hub
  // out of reach.
  failure.set_transient(absl::IsAborted(status) || absl::IsInternal(status) ||
                        absl::IsUnavailable(status));
  if (const auto payload = status.GetPayload(kMicroBatchLimit)) {
    failure.set_micro_batch_limit(std::stoi(std::string(*payload)));
    failure.set_transient(true);
  }
  return failure;
}

[[noreturn]] void Exit(std::string_view why) {
  ABSL_LOG(ERROR) << "Exiting: " << why;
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
      sender_(&CoordinatorLink::BeatUntilStopped, this) {}

CoordinatorLink::~CoordinatorLink() { StopBeating(); }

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
  const absl::MutexLock lock(mutex_);
  interval_ = std::min(absl::Seconds(1), DurationOf(timeouts.heartbeat()) / 5);
  orphan_timeout_ = DurationOf(timeouts.orphan());
  stop_timeout_ = DurationOf(timeouts.stop());
  return response;
}

void CoordinatorLink::Report(v1::JobEvent event) {
  NoteProgress();
  if (event.has_log()) {
    event.set_log(Clip(event.log()));
    std::cerr << EscapeLine(event.log()) + "\n";
  }
  const bool must_arrive = event.has_resumed();
  const absl::MutexLock lock(mutex_);
  queue_.push_back(std::move(event));
  // If this event were lost, the coordinator would keep the steps that are
  // about to be done again.
  const auto sent = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return queue_.empty();
  };
  if (must_arrive) mutex_.Await(absl::Condition(&sent));
}

absl::Status CoordinatorLink::Finish(
    const absl::StatusOr<std::optional<v1::Summary>>& outcome) {
  StopBeating();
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
    mutex_.lock();
    const bool fits = queue_.size() <= kMaxEventsInAReport;
    mutex_.unlock();
    absl::Status sent = Send(fits ? last : v1::ReportRequest());
    if (sent.ok() && fits) return sent;
    WatchForOrphaning(sent);
    if (sent.ok()) continue;
    if (ToldToStop() || last.stopped()) return sent;
    absl::SleepFor(kLeastInterval);
  }
}

void CoordinatorLink::BeatUntilStopped() {
  const auto stopped = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !beating_;
  };
  const auto has_work = [this]() ABSL_SHARED_LOCKS_REQUIRED(mutex_) {
    return !beating_ || !queue_.empty();
  };
  while (true) {
    WatchForOrphaning(Send({}));
    EnforceLogLimit();
    const absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&stopped), kLeastInterval);
    mutex_.AwaitWithTimeout(absl::Condition(&has_work),
                            interval_ - kLeastInterval);
    if (!beating_) return;
  }
}

void CoordinatorLink::StopBeating() {
  {
    const absl::MutexLock lock(mutex_);
    beating_ = false;
  }
  if (sender_.joinable()) sender_.join();
}

absl::Status CoordinatorLink::Send(v1::ReportRequest request) {
  request.set_rank(rank_);
  request.set_progress(ProcessCounters().progress);
  request.set_collectives(ProcessCounters().collectives);
  absl::ReleasableMutexLock reading(mutex_);
  const int count = std::min(queue_.size(), kMaxEventsInAReport);
  request.set_events_before(acknowledged_);
  request.mutable_events()->Add(queue_.begin(), queue_.begin() + count);
  reading.Release();

  grpc::ClientContext context;
  Authorize(context, token_);
  context.set_deadline(std::chrono::system_clock::now() + kCallTimeout);
  v1::ReportResponse response;
  RETURN_IF_ERROR(
      FromGrpc(stub_->service.Report(&context, request, &response)));

  if (response.exit() && !request.last())
    Exit("the coordinator has ended this attempt");

  const absl::MutexLock lock(mutex_);
  if (response.stop() && !request.last() && !std::exchange(signalled_, true))
    kill(getpid(), SIGTERM);
  queue_.erase(queue_.begin(), queue_.begin() + count);
  acknowledged_ += count;
  last_contact_ = Clock::now();
  return absl::OkStatus();
}

void CoordinatorLink::WatchForOrphaning(const absl::Status& sent) {
  if (sent.ok()) return;
  const absl::MutexLock lock(mutex_);
  const absl::Duration alone = absl::FromChrono(Clock::now() - last_contact_);
  if (alone > orphan_timeout_ + stop_timeout_) Exit("there is no coordinator");
  // Another coordinator may have the port. If instead this attempt is over, the
  // output folder refuses its save.
  const bool disowned = absl::IsUnauthenticated(sent);
  if ((disowned || alone > orphan_timeout_) &&
      !std::exchange(orphaned_, true)) {
    ABSL_LOG(WARNING)
        << "Stopping, as no coordinator takes this rank's reports: "
        << Printable(sent.message());
    kill(getpid(), SIGTERM);
  }
}

}  // namespace traind

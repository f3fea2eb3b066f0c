#include "tests/served_test.h"

#include <csignal>
#include <stdexcept>
#include "absl/strings/strip.h"

namespace traind {

void ServedTest::TearDown() {
  if (coordinator_ == nullptr) StartCoordinator();
}

void ServedTest::StartCoordinator() {
  coordinator_.reset();
  coordinator_ =
      Unwrap(LocalCoordinator::Start(Binary("traind"), state_, flags_));
  client_ = std::make_unique<Client>(coordinator_->endpoint());
}

void ServedTest::KillCoordinator() {
  coordinator_->process().Signal(SIGKILL);
  coordinator_.reset();
}

Command ServedTest::StartCall(Arguments arguments, const Arguments& overrides) {
  arguments.insert(arguments.end(), {"--config", config_});
  return Start(arguments, overrides);
}

std::string ServedTest::Submit(const Arguments& overrides,
                               const std::string& name) {
  Arguments arguments = {"submit", spec_};
  if (!name.empty())
    arguments.insert(arguments.end(), {"--output-dir", folder() / name});
  const CommandResult result = Call(arguments, overrides);
  if (result.code != 0) throw std::runtime_error(result.err);
  return std::string(absl::StripSuffix(result.out, "\n"));
}

v1::Job ServedTest::Await(
    const std::string& id,
    const std::function<bool(const v1::Job&)>& condition) const {
  v1::Job job;
  if (Eventually([&] { return condition(job = Get(id)); })) return job;
  job.clear_spec();
  throw std::runtime_error("waited in vain for " + job.DebugString());
}

v1::Job ServedTest::Await(const std::string& id, v1::Job::State state) const {
  return Await(id, [&](const v1::Job& job) { return job.state() == state; });
}

v1::Job ServedTest::AwaitTraining(const std::string& id, int attempt) const {
  const int64_t step =
      Await(id, [&](const v1::Job& job) {
        return job.attempt() == attempt && job.state() == v1::Job::RUNNING;
      }).step();
  return Await(id, [&](const v1::Job& job) { return job.step() > step; });
}

v1::Job ServedTest::AwaitCheckpoint(const std::string& id, int attempt) const {
  const int64_t step = AwaitTraining(id, attempt).checkpoint_step();
  return Await(
      id, [&](const v1::Job& job) { return job.checkpoint_step() > step; });
}

}  // namespace traind

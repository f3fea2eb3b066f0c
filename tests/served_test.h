#ifndef TESTS_SERVED_TEST_H_
#define TESTS_SERVED_TEST_H_

#include <functional>
#include <memory>
#include <string>
#include <vector>
#include "client/client.h"
#include "client/local_coordinator.h"
#include "common/job/output_folder.h"
#include "tests/system_test.h"

namespace traind {

inline constexpr char kEndless[] = "trainer.train_steps=1000000";

// A SystemTest with a coordinator of two slots, whose data root is the folder.
class ServedTest : public SystemTest {
 protected:
  void SetUp() override { StartCoordinator(); }
  // Ranks outlive a coordinator that was killed.
  void TearDown() override;

  // The last one is stopped first.
  void StartCoordinator();
  void KillCoordinator();

  Command StartCall(Arguments arguments, const Arguments& overrides = {});
  CommandResult Call(const Arguments& arguments,
                     const Arguments& overrides = {}) {
    return StartCall(arguments, overrides).Wait();
  }

  // Returns the id; `name` is the output folder, unless it is empty.
  std::string Submit(const Arguments& overrides, const std::string& name = "");
  v1::Job Get(const std::string& id) const { return Unwrap(client_->Get(id)); }
  // Throws if the condition does not come to hold.
  v1::Job Await(const std::string& id,
                const std::function<bool(const v1::Job&)>& condition) const;
  v1::Job Await(const std::string& id, v1::Job::State state) const;
  // Until that attempt has saved a checkpoint beyond the one that it had.
  v1::Job AwaitCheckpoint(const std::string& id, int attempt = 1) const;
  // Until that attempt has taken a step.
  v1::Job AwaitTraining(const std::string& id, int attempt = 1) const;

  const Path state_ = folder() / "state";
  Path config_ = state_ / "client.yaml";
  Arguments flags_ = {"--slots", "2", "--data-root", folder()};
  std::unique_ptr<LocalCoordinator> coordinator_;
  std::unique_ptr<Client> client_;
};

}  // namespace traind

#endif  // TESTS_SERVED_TEST_H_

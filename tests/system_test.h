// Runs the real binaries as a user would.
#ifndef TESTS_SYSTEM_TEST_H_
#define TESTS_SYSTEM_TEST_H_

#include <memory>
#include <string>
#include <vector>

#include "common/system/process.h"
#include "common/testing/test_util.h"
#include "worker/hub/json_file.h"

namespace traind {

using Arguments = std::vector<std::string>;

struct CommandResult {
  int code;
  std::string out;
  std::string err;

  Json json() const { return Json::parse(out); }
};

// A trainctl that is under way.
struct Command {
  CommandResult Wait() const;

  std::unique_ptr<Process> process;
  Path out, err;
};

Arguments With(Arguments arguments, const Arguments& more);

std::vector<Json> ParseLines(const std::string& text);

std::vector<Json> WithoutTimes(std::vector<Json> steps);

// Whether the process exists, and is more than an entry that awaits reaping.
bool IsAlive(int pid);

// Returns whether tools/test.sh found that the model hub does not answer. A
// test that needs the hub skips on this, and never on an error of traind's.
bool HubIsOutOfReach();

// Returns whether TRAIND_TEST_LONG is 1, as in `make test-long`. A test with a
// long comparison runs all of it then, and only a quick case otherwise.
bool RunsLongTests();

// The folder has job.yaml: a tiny Llama on two ranks, for the example data.
class SystemTest : public FolderTest {
 protected:
  SystemTest();

  static Path Binary(const std::string& name);

  // `overrides` become --set flags.
  Command Start(Arguments arguments, const Arguments& overrides = {});
  CommandResult Trainctl(const Arguments& arguments,
                         const Arguments& overrides = {}) {
    return Start(arguments, overrides).Wait();
  }

  // Runs job.yaml into `name`, and throws unless it succeeds.
  CommandResult Train(const std::string& name, const Arguments& overrides = {});
  std::vector<Json> Metrics(const std::string& name) const;
  Json Summary(const std::string& name) const;
  // The adapter's, if there is one.
  std::string Weights(const std::string& name) const;

  // Copies an output folder as it was after `step`, and returns that
  // checkpoint.
  Path Rewind(const std::string& from, const std::string& to,
              int64_t step) const;

  // The same model bytes, metrics and summary, apart from time, memory and
  // restarts.
  void ExpectSameRun(const std::string& a, const std::string& b) const;
  // The same batches, and losses within `tolerance`.
  void ExpectSameSteps(const std::string& a, const std::string& b,
                       double tolerance = 1e-4) const;

  const Path spec_ = folder() / "job.yaml";

 private:
  int commands_ = 0;
};

}  // namespace traind

#endif  // TESTS_SYSTEM_TEST_H_

#include "tests/served_test.h"

namespace traind {
namespace {

using ReleasedClientTest = ServedTest;

TEST_F(ReleasedClientTest, AProgramWrittenForTheReleaseStillWorks) {
  const Path errors = folder() / "errors";
  const Path download = folder() / "download";
  const auto program = Unwrap(Process::Start(
      {.command = {std::filesystem::absolute("tests/released_client"), config_,
                   folder() / "orders.jsonl", download},
       .stderr_path = errors}));
  const ExitStatus exit = program->Wait();
  EXPECT_TRUE(exit.signal == 0 && exit.code == 0) << Unwrap(ReadFile(errors));
  EXPECT_TRUE(Exists(download / "model/model.safetensors"));
}

}  // namespace
}  // namespace traind

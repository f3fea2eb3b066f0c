#include "tests/system_test.h"

#include <cstdlib>
#include <string_view>

#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"
#include "common/job/output_folder.h"

namespace traind {
namespace {

bool VariableIs(const char* name, std::string_view expected) {
  const char* value = std::getenv(name);
  return value != nullptr && value == expected;
}

}  // namespace

CommandResult Command::Wait() const {
  const ExitStatus exit = process->Wait();
  return {exit.signal != 0 ? -exit.signal : exit.code, Unwrap(ReadFile(out)),
          Unwrap(ReadFile(err))};
}

Arguments With(Arguments arguments, const Arguments& more) {
  arguments.insert(arguments.end(), more.begin(), more.end());
  return arguments;
}

std::vector<Json> ParseLines(const std::string& text) {
  std::vector<Json> lines;
  for (std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    lines.push_back(Json::parse(line));
  }
  return lines;
}

std::vector<Json> WithoutTimes(std::vector<Json> steps) {
  for (Json& step : steps) {
    for (const char* key :
         {"step_seconds", "phase_seconds", "useful_flops_per_second",
          "share_of_peak", "peak_memory_bytes"})
      step.erase(key);
  }
  return steps;
}

bool IsAlive(int pid) {
  const auto status = ReadFile(absl::StrCat("/proc/", pid, "/status"));
  return status.ok() && !absl::StrContains(*status, "State:\tZ");
}

bool HubIsOutOfReach() { return VariableIs("TRAIND_TEST_HUB", "unreachable"); }

bool RunsLongTests() { return VariableIs("TRAIND_TEST_LONG", "1"); }

SystemTest::SystemTest() {
  for (const char* name : {"orders.jsonl", "prose.txt"}) {
    Write(name, Unwrap(ReadFile(Path("examples/data") / name)));
  }
  Write("job.yaml", R"(
model:
  config: {model_type: llama, hidden_size: 32, intermediate_size: 128,
           num_hidden_layers: 2, num_attention_heads: 4, num_key_value_heads: 2}
data:
  max_seq_len: 512
  train: [{path: orders.jsonl, eval_fraction: 0.05}]
replay:
  fraction: 0.1
  sources: [{path: prose.txt, sample: document, eval_fraction: 0.2}]
trainer: {learning_rate: 3e-3, batch_size: 4}
resources: {ranks: 2, device: cpu}
)");
}

Path SystemTest::Binary(const std::string& name) {
  // A test may have a worker of its own.
  const char* own = std::getenv("TRAIND_TEST_BINARIES");
  return std::filesystem::absolute(own != nullptr ? own : "tests/bin") / name;
}

Command SystemTest::Start(Arguments arguments, const Arguments& overrides) {
  arguments.insert(arguments.begin(), Binary("trainctl"));
  for (const std::string& assignment : overrides) {
    arguments.insert(arguments.end(), {"--set", assignment});
  }
  Command command{.out = folder() / absl::StrCat("out-", ++commands_),
                  .err = folder() / absl::StrCat("err-", commands_)};
  command.process =
      Unwrap(Process::Start({.command = arguments,
                             .environment = {{"TMPDIR", folder()}},
                             .stdout_path = command.out,
                             .stderr_path = command.err}));
  return command;
}

CommandResult SystemTest::Train(const std::string& name,
                                const Arguments& overrides) {
  CommandResult result =
      Trainctl({"run", spec_, "--output-dir", folder() / name}, overrides);
  if (result.code != 0) throw std::runtime_error(result.err);
  return result;
}

std::vector<Json> SystemTest::Metrics(const std::string& name) const {
  return ParseLines(Unwrap(ReadFile(folder() / name / "metrics.jsonl")));
}

Json SystemTest::Summary(const std::string& name) const {
  return Unwrap(ReadJsonObject(folder() / name / "summary.json"));
}

std::string SystemTest::Weights(const std::string& name) const {
  const Path adapter = folder() / name / "adapter/adapter_model.safetensors";
  return Unwrap(ReadFile(
      Exists(adapter) ? adapter : folder() / name / "model/model.safetensors"));
}

Path SystemTest::Rewind(const std::string& from, const std::string& to,
                        int64_t step) const {
  std::filesystem::copy(folder() / from, folder() / to,
                        std::filesystem::copy_options::recursive);
  const OutputFolder output(folder() / to);
  for (const Path& path :
       {output.model(), output.adapter(), output.manifest(), output.summary()})
    RemoveAll(path);
  for (const Path& checkpoint : output.ListCheckpoints()) {
    if (OutputFolder::StepOf(checkpoint) > step) RemoveAll(checkpoint);
  }
  return output.Checkpoint(step, 1);
}

void SystemTest::ExpectSameRun(const std::string& a,
                               const std::string& b) const {
  EXPECT_TRUE(Weights(a) == Weights(b)) << b;
  EXPECT_EQ(WithoutTimes(Metrics(a)), WithoutTimes(Metrics(b))) << b;
  Json summaries[] = {Summary(a), Summary(b)};
  for (Json& summary : summaries) {
    for (const char* key : {"train_seconds", "phase_seconds", "share_of_peak",
                            "peak_memory_bytes", "restarts", "job_id"})
      summary.erase(key);
  }
  EXPECT_EQ(summaries[0], summaries[1]) << b;
}

void SystemTest::ExpectSameSteps(const std::string& a, const std::string& b,
                                 double tolerance) const {
  const std::vector<Json> first = Metrics(a);
  const std::vector<Json> second = Metrics(b);
  ASSERT_EQ(first.size(), second.size());
  for (size_t i = 0; i < first.size(); ++i) {
    for (const char* key : {"samples", "replay_samples", "tokens",
                            "trained_tokens", "padding", "learning_rate"}) {
      EXPECT_EQ(first[i][key], second[i][key]) << key << " of step " << i + 1;
    }
    EXPECT_NEAR(first[i]["loss"], second[i]["loss"], tolerance)
        << "step " << i + 1;
  }
}

}  // namespace traind

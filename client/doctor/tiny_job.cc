#include "client/doctor/tiny_job.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/fs/folders.h"

namespace traind {
namespace {

using Json = nlohmann::json;

constexpr int kSteps = 10;
// Sums in another order move an fp32 loss far less than this.
constexpr double kFp32Tolerance = 1e-3;
constexpr double kBf16Tolerance = 5e-2;

// Additions, whose lengths differ so that rows are packed unevenly.
std::string Examples() {
  std::string lines;
  for (int i = 0; i < 200; ++i) {
    std::string question = "What is 1";
    int sum = 1;
    for (int term = 0; term <= i % 7; ++term) {
      const int number = (37 * i + 11 * term) % 100;
      absl::StrAppend(&question, " plus ", number);
      sum += number;
    }
    const Json example = {
        {"prompt", question + "?"},
        {"completion", absl::StrCat(" The sum is ", sum, ".")}};
    absl::StrAppend(&lines, example.dump(), "\n");
  }
  return lines;
}

// Its heads suit flash attention. Even one rank shards its optimizer, so that
// it makes the collectives that several would.
std::string SpecOf(const TinyJob& job) {
  return absl::StrFormat(R"(
name: doctor
model:
  config: {model_type: llama, hidden_size: 128, intermediate_size: 256,
           num_hidden_layers: 2, num_attention_heads: 4, num_key_value_heads: 2}
  tokenizer: bytes
data: {max_seq_len: 256, packing_ratio: 2, train: [{path: examples.jsonl}]}
trainer: {optimizer: {type: adamw}, learning_rate: 1e-3, train_steps: %d,
          batch_size: %d, precision: %s, shard_optimizer: true}
resources: {device: %s, ranks: %d}
max_restarts: 0
)",
                         kSteps, job.batch_size, job.precision, job.device,
                         job.ranks);
}

absl::Status WriteJob(const Path& folder, const TinyJob& job) {
  RETURN_IF_ERROR(MakeFolders(folder));
  RETURN_IF_ERROR(WriteFileAtomically(folder / "examples.jsonl", Examples()));
  return WriteFileAtomically(folder / "job.yaml", SpecOf(job));
}

absl::StatusOr<std::vector<double>> ReadLosses(const Path& metrics) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(metrics));
  std::vector<double> losses;
  for (const std::string_view line :
       absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    const Json step = Json::parse(line, nullptr, /*allow_exceptions=*/false);
    // What is not finite is written as a string.
    if (!step.contains("loss") || !step["loss"].is_number())
      return Failure("the loss of step ", losses.size() + 1, " is not finite");
    losses.push_back(step["loss"]);
  }
  if (losses.size() != kSteps)
    return Failure("it took ", losses.size(), " steps of ", kSteps);
  return losses;
}

absl::Status Judge(const Path& output, const TinyJob& job,
                   const Outcome* reference, Outcome& outcome) {
  ASSIGN_OR_RETURN(const std::vector<double> losses,
                   ReadLosses(output / "metrics.jsonl"));
  outcome.facts = {{"losses", losses}};
  outcome.detail = absl::StrFormat("the loss goes from %.3f to %.3f",
                                   losses.front(), losses.back());
  if (losses.back() >= losses.front()) return Failure(outcome.detail);
  if (reference == nullptr) return absl::OkStatus();
  if (!reference->ok())
    return Failure(outcome.detail, ", but one CPU rank gave none to compare");
  ASSIGN_OR_RETURN(
      const double gap,
      CompareLosses(losses, reference->facts["losses"],
                    job.precision == "fp32" ? kFp32Tolerance : kBf16Tolerance));
  absl::StrAppendFormat(&outcome.detail, ", within %.1e of one CPU rank's",
                        gap);
  return absl::OkStatus();
}

}  // namespace

Outcome CheckTinyJob(const CheckRunner& runner, const TinyJob& job,
                     const Outcome* reference) {
  const std::string name =
      absl::StrCat(job.precision, " job on ", job.ranks, " ", job.device,
                   job.ranks == 1 ? " rank" : " ranks");
  const Path folder = runner.folder / name;
  const Path output = folder / "output";
  if (const absl::Status status = WriteJob(folder, job); !status.ok())
    return {name, Outcome::Status::kFailed, std::string(status.message())};
  Outcome outcome = runner.Run(
      name, {"trainctl", "run", folder / "job.yaml", "--output-dir", output});
  if (outcome.ok()) {
    const absl::Status status = Judge(output, job, reference, outcome);
    if (!status.ok()) outcome.Fail(std::string(status.message()));
  }
  for (const Path& log : ListFolder(output / "logs")) {
    const std::string tail = TailOf(ReadFile(log).value_or(""));
    if (!tail.empty())
      absl::StrAppend(&outcome.output, "\n", log.filename().string(), ":\n",
                      tail);
  }
  return outcome;
}

absl::StatusOr<double> CompareLosses(const std::vector<double>& losses,
                                     const std::vector<double>& expected,
                                     double tolerance) {
  if (losses.size() != expected.size()) {
    return Failure("it took ", losses.size(), " steps, and one CPU rank ",
                   expected.size());
  }
  double largest = 0;
  for (size_t i = 0; i < losses.size(); ++i) {
    const double gap = std::abs(losses[i] - expected[i]);
    if (std::isnan(gap) || gap > tolerance) {
      return Failure("the loss of step ", i + 1, " is ", losses[i],
                     ", and one CPU rank's is ", expected[i],
                     "; they may differ by ", tolerance);
    }
    largest = std::max(largest, gap);
  }
  return largest;
}

}  // namespace traind

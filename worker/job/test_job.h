#ifndef WORKER_JOB_TEST_JOB_H_
#define WORKER_JOB_TEST_JOB_H_

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/job/job.h"

namespace traind {

// Gives a test a tiny job. Its folder has the sources new.jsonl, old.jsonl,
// held_out.jsonl and pairs.jsonl, of which the spec names only the first.
class JobTest : public FolderTest {
 protected:
  JobTest() {
    for (const std::string name : {"new", "old", "held_out"}) {
      std::string lines;
      for (int i = 0; i < 60; ++i) {
        absl::StrAppend(&lines, R"({"prompt": ")", name, i,
                        R"(", "response": ")", std::string(1 + i % 7, 'x'),
                        "\"}\n");
      }
      Write(name + ".jsonl", lines);
    }
    std::string pairs;
    for (int i = 0; i < 60; ++i) {
      absl::StrAppend(&pairs, R"({"prompt": "pair)", i, R"(", "chosen": ")",
                      std::string(1 + i % 7, 'x'), R"(", "rejected": ")",
                      std::string(1 + i % 5, 'y'), "\"}\n");
    }
    Write("pairs.jsonl", pairs);
    Write("job.yaml", R"(
model:
  config: {model_type: llama, hidden_size: 16, intermediate_size: 32, num_hidden_layers: 2,
           num_attention_heads: 2, max_position_embeddings: 128}
data: {packing_ratio: 2, train: [{path: new.jsonl}]}
trainer: {batch_size: 2, learning_rate: 0.01}
)");
  }

  // `overrides` are as `--set` takes them, with paths relative to the folder.
  ResolvedSpec Spec(const std::vector<std::string>& overrides = {}) const {
    const Path before = std::filesystem::current_path();
    std::filesystem::current_path(folder());
    absl::StatusOr<v1::JobSpec> spec =
        LoadSpec(folder() / "job.yaml", overrides);
    std::filesystem::current_path(before);
    return Unwrap(
        ResolvedSpec::ForMachine(Unwrap(std::move(spec)), /*gpus=*/0));
  }

  std::unique_ptr<Job> Load(
      const std::vector<std::string>& overrides = {}) const {
    std::unique_ptr<Job> job = Unwrap(OpenJob(Spec(overrides), nullptr));
    EXPECT_EQ(LoadJobData(*job, nullptr), absl::OkStatus());
    return job;
  }
};

}  // namespace traind

#endif  // WORKER_JOB_TEST_JOB_H_

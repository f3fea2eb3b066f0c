#include "worker/train/data_pipeline.h"

#include <set>

#include "common/spec/spec.h"
#include "worker/job/test_job.h"
#include "worker/model/token_batch.h"

namespace traind {
namespace {

// A step's tokens with their positions and dropout keys, in no order.
using StepTokens = std::multiset<std::array<int64_t, 3>>;

class DataPipelineTest : public JobTest {
 protected:
  std::vector<StepTokens> Steps(const std::string& ratio, int ranks,
                                int micro_batch) {
    const v1::JobSpec spec =
        Unwrap(LoadSpec("examples/from_scratch.yaml",
                        {"data.packing_ratio=" + ratio, "trainer.epochs=1.5",
                         absl::StrCat("resources.ranks=", ranks)}));
    const auto job = Unwrap(OpenJob(ResolvedSpec(spec), nullptr));
    EXPECT_EQ(LoadJobData(*job, nullptr), absl::OkStatus());
    std::vector<StepTokens> steps(DataPipeline(*job, {}).CountSteps());
    int64_t samples = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      DataPipeline pipeline(*job, {rank, micro_batch});
      for (StepTokens& step : steps) {
        const StepBatch batch = pipeline.Next();
        samples += batch.samples;
        for (const MicroBatch& examples : batch.micro_batches) {
          TokenBatch part;
          for (const StepExample& one : examples)
            part.Append(one.example, one.key);
          EXPECT_LE(part.size(), micro_batch * spec.data().max_seq_len());
          for (int i = 0; i < part.size(); ++i) {
            step.insert(
                {part.tokens[i], part.positions[i], part.dropout_keys[i]});
          }
        }
      }
    }
    EXPECT_EQ(samples, BatchSampler(*job).WholeJob().count);
    return steps;
  }
};

TEST_F(DataPipelineTest, BatchesDependOnNeitherRanksNorMicroBatches) {
  for (const char* ratio : {"1", "2.7", "9", "dense"}) {
    const std::vector<StepTokens> expected = Steps(ratio, 1, 4);
    EXPECT_TRUE(Steps(ratio, 2, 1) == expected) << ratio;
    EXPECT_TRUE(Steps(ratio, 3, 2) == expected) << ratio;
  }
}

TEST_F(DataPipelineTest, ItGoesOnFromItsRecordAndNotFromWhatItReadAhead) {
  const std::vector<std::string> overrides = {
      "replay={fraction: 0.2, sources: [{path: old.jsonl}]}"};
  const auto job = Load(overrides);
  DataPipeline unbroken(*job, {});
  unbroken.Next();
  unbroken.SetReplayShare(0.6);
  unbroken.Next();
  v1::Manifest manifest;
  ASSERT_OK(unbroken.Record(manifest));
  EXPECT_EQ(manifest.stream().position(), unbroken.position());

  const auto again = Load(overrides);
  EXPECT_FALSE(Unwrap(again->dataset.Resume(manifest.stream())));
  DataPipeline resumed(*again, {}, manifest.stream());
  EXPECT_EQ(resumed.replay_share(), 0.6);
  for (int step = 0; step < 3; ++step) {
    const StepBatch expected = unbroken.Next(), actual = resumed.Next();
    EXPECT_THAT(actual.positions, testing::SizeIs(testing::Gt(0)));
    EXPECT_EQ(actual.positions, expected.positions);
    EXPECT_EQ(actual.replay_trained_tokens, expected.replay_trained_tokens);
  }
}

}  // namespace
}  // namespace traind

#include "worker/train/batch_loader.h"

#include <set>

#include "common/spec/spec.h"
#include "common/testing/test_util.h"

namespace traind {
namespace {

// A step's tokens with their positions and dropout keys, in no order.
using StepTokens = std::multiset<std::array<int64_t, 3>>;

class BatchLoaderTest : public FolderTest {
 protected:
  std::vector<StepTokens> Steps(const std::string& ratio, int ranks,
                                int micro_batch) {
    const v1::JobSpec spec =
        Unwrap(LoadSpec("examples/from_scratch.yaml",
                        {"data.packing_ratio=" + ratio, "trainer.epochs=1.5",
                         absl::StrCat("resources.ranks=", ranks)}));
    const auto inputs = Unwrap(JobInputs::Open(spec, nullptr));
    EXPECT_EQ(inputs->LoadData(nullptr), absl::OkStatus());
    const PlanOptions packing = inputs->Packing(1);
    std::vector<StepTokens> steps(inputs->CountSteps(packing));
    int64_t samples = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      BatchLoader loader(*inputs, packing, rank, micro_batch);
      for (StepTokens& step : steps) {
        const StepBatch batch = loader.Next();
        samples += batch.samples;
        for (const TokenBatch& part : batch.micro_batches) {
          EXPECT_LE(part.size(), micro_batch * spec.data().max_seq_len());
          for (int i = 0; i < part.size(); ++i) {
            step.insert(
                {part.tokens[i], part.positions[i], part.dropout_keys[i]});
          }
        }
      }
    }
    EXPECT_EQ(samples, inputs->WholeJob().count);
    return steps;
  }
};

TEST_F(BatchLoaderTest, BatchesDependOnNeitherRanksNorMicroBatches) {
  for (const char* ratio : {"1", "2.7", "9", "dense"}) {
    const std::vector<StepTokens> expected = Steps(ratio, 1, 4);
    EXPECT_TRUE(Steps(ratio, 2, 1) == expected) << ratio;
    EXPECT_TRUE(Steps(ratio, 3, 2) == expected) << ratio;
  }
}

}  // namespace
}  // namespace traind

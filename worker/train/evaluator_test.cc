#include "worker/train/evaluator.h"

#include <ATen/ops/full.h>
#include <ATen/ops/tensor.h>

#include <cmath>
#include <numeric>
#include <vector>

#include "worker/dist/test_ranks.h"
#include "worker/job/test_job.h"

namespace traind {
namespace {

using EvaluatorTest = JobTest;

TEST_F(EvaluatorTest, TheMeanDependsOnNeitherRanksNorBatches) {
  const auto job = Load({"data.eval=[{path: held_out.jsonl}]"});
  const Source& source = job->dataset.held_out()[0];
  // The fake model's loss on a target is that token's id.
  const auto loss = [](const TokenBatch& batch) {
    return 1.0 * std::reduce(batch.targets.begin(), batch.targets.end());
  };
  // It is wrong after five x's, so only about the longer answers.
  const auto score = [](const TokenBatch& batch) {
    std::vector<float> hits;
    hits.reserve(batch.targets.size());
    for (const int64_t i : batch.logit_indices)
      hits.push_back(batch.tokens[i] != 'x' || batch.tokens[i - 4] != 'x');
    return TargetScores{at::tensor(batch.targets, at::kLong),
                        at::tensor(hits, at::kFloat)};
  };
  // One more token than nine samples have reaches into the tenth.
  TokenBatch expected;
  for (int i = 0; i < 10; ++i) expected.Append(source.Read(i), /*key=*/0);
  const int64_t max_tokens = expected.cu_seqlens[9] + 1;
  for (const int ranks : {1, 3}) {
    OnEachRank({.ranks = ranks}, [&](ProcessGroup& group) {
      const auto limited = [&](const TokenBatch& batch) {
        EXPECT_LE(batch.size(), 128);
        return score(batch);
      };
      const Evaluator evaluator({max_tokens, 128}, limited, job->dataset,
                                group);
      const Scores scores = Unwrap(evaluator.Evaluate()).value();
      ASSERT_EQ(scores.size(), 1);
      EXPECT_EQ(scores[0].name, "held_out");
      EXPECT_EQ(scores[0].loss, loss(expected) / expected.targets.size());
      // Three of the ten answers have five, six and seven x's.
      const Accuracy accuracy = scores[0].accuracy.value();
      EXPECT_DOUBLE_EQ(accuracy.by_token, 1 - 6.0 / expected.targets.size());
      EXPECT_EQ(accuracy.by_example, 0.7);
    });
  }
}

TEST_F(EvaluatorTest, ItNoticesAModelWhoseLossIsNotFinite) {
  const auto job = Load();
  OnEachRank({}, [&](ProcessGroup& group) {
    for (const double loss : {2.0, std::nan("")}) {
      const Evaluator evaluator(
          {1, 1},
          [&](const TokenBatch& /*batch*/) {
            return TargetScores{at::full({3}, loss)};
          },
          job->dataset, group);
      EXPECT_EQ(evaluator.HasFiniteLoss(), loss == 2);
    }
  });
}

}  // namespace
}  // namespace traind

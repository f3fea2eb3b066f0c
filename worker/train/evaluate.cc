#include "worker/train/evaluate.h"

#include <vector>

#include "worker/dist/pulse.h"

namespace traind {

absl::StatusOr<double> Evaluate(const Decoder& model, const Source& source,
                                int64_t max_tokens, int64_t tokens_per_batch,
                                ProcessGroup& group) {
  double loss = 0;
  double trained_tokens = 0;
  TokenBatch batch;
  const auto flush = [&] {
    if (batch.size() == 0) return;
    loss += model.Evaluate(batch).sum(at::kDouble).item<double>();
    trained_tokens += batch.targets.size();
    batch = {};
    NoteProgress();
  };
  int64_t tokens = 0;
  for (int64_t i = 0; i < source.size() && tokens < max_tokens; ++i) {
    tokens += source.Length(i);
    if (i % group.ranks() != group.rank()) continue;
    if (batch.size() + source.Length(i) > tokens_per_batch) flush();
    batch.Append(source.Read(i), /*key=*/0);
  }
  flush();
  ASSIGN_OR_RETURN(const std::vector<double> totals,
                   group.AllReduce(std::vector{loss, trained_tokens},
                                   ProcessGroup::Reduction::kSum));
  return totals[0] / totals[1];
}

}  // namespace traind

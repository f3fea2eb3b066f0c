#include "worker/evaluate/scored_model.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "worker/evaluate/task_scorer.h"
#include "worker/generate/batch_generator.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;

OrderedJson Describe(const Task& task, const Question& question,
                     const Outcome& outcome) {
  OrderedJson example = {{"place", question.place},
                         {"correct", outcome.correct},
                         {"prompt", question.text}};
  if (task.generates()) {
    example["answer"] = outcome.answer;
    example["compared"] =
        outcome.compared ? OrderedJson(*outcome.compared) : OrderedJson();
    example["expected"] = question.expected.front();
    example["finish_reason"] = outcome.cut ? "length" : "stop";
    return example;
  }
  for (const Choice& choice : question.choices)
    example["choices"].push_back(choice.text);
  example["log_likelihoods"] = outcome.log_likelihoods;
  example["answer"] = outcome.chosen;
  example["expected"] = question.right_choice;
  return example;
}

}  // namespace

absl::StatusOr<ModelResults> ScoreLosses(const Source& source,
                                         std::optional<int64_t> limit,
                                         const Decoder& model,
                                         const Progress& progress) {
  const int64_t total = std::min(source.size(), limit.value_or(source.size()));
  ModelResults results;
  int64_t cut = 0;
  for (int64_t done = 0; done < total;) {
    progress(done, total);
    TokenBatch batch;
    int64_t end = done;
    do {
      batch.Append(source.Read(end++), /*key=*/0);
    } while (end < total &&
             batch.size() + source.Length(end) <= kPromptTokensOfAPass);
    const at::Tensor losses = model.Evaluate(batch).cpu();
    for (const float* first = losses.const_data_ptr<float>(); done < end;
         ++done) {
      const int64_t tokens = source.TrainedTokens(done);
      const double loss = std::accumulate(first, first + tokens, 0.0);
      if (!std::isfinite(loss))
        return Failure("the model's logits are not finite");
      first += tokens;
      cut += source.TokensCut(done) > 0;
      results.observations.push_back({loss, static_cast<double>(tokens)});
      results.examples.push_back({{"loss", loss / tokens}, {"tokens", tokens}});
    }
  }
  if (cut > 0)
    results.warnings.push_back(absl::StrCat(
        cut, " of ", total, " examples were cut; see --max-seq-len"));
  if (source.skipped() > 0)
    results.warnings.push_back("examples were skipped: " +
                               source.DescribeSkips());
  return results;
}

absl::StatusOr<ModelResults> ScoreQuestions(const Task& task,
                                            const Decoder& model,
                                            const ModelSource& source,
                                            int slots,
                                            const Progress& progress) {
  const int64_t total = std::ssize(task.questions);
  std::vector<size_t> all(total);
  std::iota(all.begin(), all.end(), 0);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<TaskScorer> scorer,
      TaskScorer::Create({task, std::move(all), model, source, slots}));
  while (!scorer->idle()) {
    progress(std::ssize(scorer->outcomes()), total);
    RETURN_IF_ERROR(scorer->Step());
  }
  ModelResults results;
  int64_t cut = 0, unmatched = 0;
  for (const auto& [index, outcome] : scorer->outcomes()) {
    results.observations.push_back({outcome.correct ? 1.0 : 0.0});
    results.examples.push_back(Describe(task, task.questions[index], outcome));
    cut += outcome.cut;
    unmatched += task.generates() && !outcome.compared;
  }
  if (cut > 0)
    results.warnings.push_back(absl::StrCat(
        cut, " of ", total,
        " answers were cut before their end; see --max-tokens and --stop"));
  if (unmatched > 0)
    results.warnings.push_back(absl::StrCat("--pattern finds nothing in ",
                                            unmatched, " of ", total,
                                            " answers, which count as wrong"));
  return results;
}

}  // namespace traind

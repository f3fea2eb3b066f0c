#include "worker/train/task_evaluation.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "worker/evaluate/statistics.h"
#include "worker/evaluate/task_scorer.h"
#include "worker/generate/answer_printer.h"
#include "worker/train/stop_order.h"

namespace traind {
namespace {

using Reduction = ProcessGroup::Reduction;

// The answers travel with every job in a list of jobs, so there are few, and
// they are short.
constexpr size_t kAnswersOfATask = 3;
constexpr size_t kMostSampleBytes = 1000;

size_t CountShown(const Task& task) {
  if (task.spec.metric().empty()) return task.questions.size();
  return task.generates() ? std::min(kAnswersOfATask, task.questions.size())
                          : 0;
}

// Cuts a long text between two characters, and makes it valid UTF-8.
std::string Shortened(std::string_view text) {
  size_t size = std::min(text.size(), kMostSampleBytes);
  while (size < text.size() && size > 0 && (text[size] & 0xC0) == 0x80) --size;
  return AsUtf8(text.substr(0, size)) + (size < text.size() ? "..." : "");
}

v1::SampleAnswer SampleOf(const Task& task, const Question& question,
                          const Outcome& outcome) {
  v1::SampleAnswer sample;
  sample.set_prompt(Shortened(question.text));
  sample.set_answer(Shortened(outcome.answer));
  if (task.spec.metric().empty()) return sample;
  sample.set_task(task.spec.name());
  sample.set_expected(Shortened(question.expected.front()));
  sample.set_correct(outcome.correct);
  return sample;
}

v1::TaskScore ScoreOf(const Task& task, int64_t correct) {
  std::vector<Observation> observations(task.questions.size());
  std::fill_n(observations.begin(), correct, Observation{1});
  const Estimate share = MeanOf(observations);
  v1::TaskScore score;
  score.set_metric(task.spec.metric());
  score.set_value(share.value);
  score.set_standard_error(share.standard_error);
  score.set_examples(std::ssize(observations));
  return score;
}

// Rank 0 takes the questions whose answers are shown, so that no text travels.
std::vector<size_t> OwnQuestions(const Task& task, const ProcessGroup& group) {
  std::vector<size_t> own;
  for (size_t i = 0; i < task.questions.size(); ++i) {
    const int owner =
        i < CountShown(task) ? 0 : static_cast<int>(i % group.ranks());
    if (owner == group.rank()) own.push_back(i);
  }
  return own;
}

// Returns the outcomes of this rank's questions, or some of them if a rank was
// told to stop.
absl::StatusOr<std::map<size_t, Outcome>> RunOwnShare(const Task& task,
                                                      const RankContext& rank,
                                                      const Decoder& model,
                                                      bool reports_progress) {
  const std::vector<size_t> own = OwnQuestions(task, rank.group);
  const int slots =
      ScoringShape::InAJob(task, model.architecture(), model.compute_type())
          .slots;
  ASSIGN_OR_RETURN(
      const std::unique_ptr<TaskScorer> scorer,
      TaskScorer::Create({task, own, model, rank.job.model, slots}));
  TaskProgress progress(rank.reporter, "scoring " + task.spec.name());
  const int64_t total = std::ssize(task.questions);
  enum Flag { kBusy, kStop, kFlags };
  while (true) {
    // The other ranks have come about as far.
    if (reports_progress && rank.is_rank_zero())
      progress(total * std::ssize(scorer->outcomes()) / std::ssize(own), total);
    std::vector<double> flags(kFlags);
    flags[kBusy] = !scorer->idle();
    flags[kStop] = ToldToStop();
    if (model.parameters().layout().shard_weights) {
      ASSIGN_OR_RETURN(flags, rank.group.AllReduce(flags, Reduction::kMax));
    }
    if (flags[kBusy] == 0 || flags[kStop] > 0) return scorer->outcomes();
    if (const absl::Status status = scorer->Step(); !status.ok()) {
      // Weights that failed to arrive would look like a broken model.
      RETURN_IF_ERROR(model.weights().Synchronize());
      return Annotate(status, task.spec.metric().empty()
                                  ? "eval.sample_prompts"
                                  : "the task " + task.spec.name());
    }
  }
}

}  // namespace

absl::StatusOr<std::optional<TaskScores>> EvaluateTasks(const RankContext& rank,
                                                        const Decoder& model,
                                                        bool reports_progress) {
  TaskScores scores;
  for (const Task& task : rank.job.tasks) {
    const bool scored = !task.spec.metric().empty();
    ASSIGN_OR_RETURN(
        const auto outcomes,
        RunOwnShare(task, rank, model, reports_progress && scored));
    // The next step needs the memory of the generation cache.
    rank.device.ReleaseCachedMemory();
    enum Sum { kCorrect, kStop, kSums };
    std::vector<double> sums(kSums);
    sums[kStop] = ToldToStop();
    for (const auto& [index, outcome] : outcomes) {
      sums[kCorrect] += outcome.correct;
      if (index < CountShown(task))
        scores.answers.push_back(
            SampleOf(task, task.questions[index], outcome));
    }
    ASSIGN_OR_RETURN(sums, rank.group.AllReduce(sums, Reduction::kSum));
    if (sums[kStop] > 0) return std::nullopt;
    if (scored)
      scores.by_name[task.spec.name()] = ScoreOf(task, sums[kCorrect]);
  }
  return scores;
}

std::vector<std::string> RecordTasks(const std::vector<Task>& tasks,
                                     v1::Manifest& manifest) {
  google::protobuf::Map<std::string, uint32_t> before;
  before.swap(*manifest.mutable_task_crc32c());
  std::vector<std::string> changed;
  for (const Task& task : tasks) {
    if (task.spec.metric().empty()) continue;
    const std::string& name = task.spec.name();
    const uint32_t checksum = (*manifest.mutable_task_crc32c())[name] =
        task.Checksum();
    if (before.contains(name) && before.at(name) == checksum) {
      before.erase(name);
    } else {
      changed.push_back(name);
    }
  }
  for (const auto& [name, checksum] : before)
    manifest.mutable_summary()->mutable_tasks()->erase(name);
  return changed;
}

}  // namespace traind

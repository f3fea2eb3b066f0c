#include "worker/job/trained_questions.h"

#include <algorithm>
#include <span>

namespace traind {

TrainedQuestions::TrainedQuestions(const Task& task) : task_(&task) {
  for (const Question& question : task.questions)
    questions_.push_back(&question);
  std::ranges::sort(questions_, {}, &Question::prompt);
}

void TrainedQuestions::Compare(const Source& source, int id, int64_t sample) {
  if (!source.chat_template() && !source.preferences()) return;
  const Shard& shard = source.shard();
  Source::Range range = source.RangeOf(sample);
  if (range.size == 0) range = source.RejectedRangeOf(sample);
  // These agree with the sample's first `i` tokens, and the shortest come
  // first.
  std::span<const Question* const> alike = questions_;
  for (int64_t i = 0; i < range.size && !alike.empty(); ++i) {
    for (; !alike.empty() && std::ssize(alike[0]->prompt) == i;
         alike = alike.subspan(1)) {
      if (matches_.contains(alike[0])) continue;
      const auto document = std::ranges::upper_bound(
          shard.documents(), range.begin, {}, &ShardDocument::end);
      matches_[alike[0]] = {id, document->origin.In(source.files())};
    }
    const auto token =
        static_cast<int32_t>(shard.Token(range.begin + i) & ~kUntrainedBit);
    alike = std::ranges::equal_range(
        alike, token, {},
        [i](const Question* question) { return question->prompt[i]; });
  }
}

}  // namespace traind

// Says how a model writes each sample of `replay.generate`.
#ifndef WORKER_GENERATE_SAMPLE_RECIPE_H_
#define WORKER_GENERATE_SAMPLE_RECIPE_H_

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "worker/generate/batch_generator.h"
#include "worker/job/job.h"

namespace traind {

// The model wrote the tokens from `first_trained` on, and only they are
// trained.
struct GeneratedSample {
  std::vector<int32_t> tokens;
  int64_t first_trained = 0;
};

// A base model goes on from its first token, also past its end token (Marek et
// al. 2026). A chat model first writes the user's turn, and then answers it (Xu
// et al. 2024). Either answers the spec's prompts instead, if there are any.
class SampleRecipe {
 public:
  using Receiver = std::function<void(GeneratedSample)>;

  static absl::StatusOr<SampleRecipe> Create(const Job& job,
                                             const Notify& notify);

  // Returns a text that differs whenever the same model would write other
  // samples.
  std::string Describe() const;
  // No sample is longer than this.
  int64_t most_tokens() const;

  // Adds the requests for one sample, which depends only on its `index`. The
  // recipe must outlive them.
  void Request(int64_t index, BatchGenerator& generator,
               Receiver receive) const;

 private:
  void RequestAnswer(std::vector<int32_t> prompt, int64_t max_tokens,
                     uint64_t seed, BatchGenerator& generator,
                     Receiver receive) const;
  // Returns how many tokens at the end of `question` end the user's turn, or 0.
  size_t EndOfQuestion(std::span<const int32_t> question) const;

  uint64_t seed_ = 0;
  double temperature_ = 1;
  int64_t max_tokens_ = 0, max_seq_len_ = 0;
  // A model without a start token goes on from its end token, which then leaves
  // the sample. No real sample starts with it, so the model would learn to
  // recall its old knowledge only after that token.
  bool drops_first_token_ = false;
  // The samples take these in turn. If the model writes a question, there is
  // one, which is the template up to that.
  std::vector<std::vector<int32_t>> prompts_;
  // Holds the template from the question to the answer. It is empty unless the
  // model writes a question.
  std::vector<int32_t> after_question_;
  // Each of these tokens ends an answer, or a question.
  std::set<int32_t> answer_ends_, question_ends_;
};

}  // namespace traind

#endif  // WORKER_GENERATE_SAMPLE_RECIPE_H_

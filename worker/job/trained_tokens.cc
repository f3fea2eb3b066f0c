#include "worker/job/trained_tokens.h"

#include <algorithm>
#include <set>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "common/base/text.h"
#include "common/spec/spec.h"
#include "worker/model/vocabulary.h"

namespace traind {
namespace {

// Returns the tokens of the chat templates that are new to the model.
std::set<int32_t> TokensOfNewTemplates(const Job& job) {
  const ModelTokenizer& tokenizer = job.model.tokenizer;
  // Any model has seen these around its texts.
  const auto is_known = [&](int32_t id) {
    return id == tokenizer.end_token ||
           std::ranges::count(tokenizer.tokenizer.start_ids(), id) > 0;
  };
  // A template that comes with `model.tokenizer` may be another model's.
  const bool has_own = job.spec.model().tokenizer().empty();
  std::set<int32_t> ids;
  for (const ChatTemplate* chosen : job.dataset.Templates()) {
    if ((has_own && chosen->jinja == tokenizer.chat_template) ||
        std::ranges::all_of(chosen->special_tokens, is_known))
      continue;
    for (const int32_t id : chosen->special_tokens) {
      if (id < job.model.architecture.vocab_size) ids.insert(id);
    }
  }
  return ids;
}

std::string DescribeRows(const std::vector<int32_t>& ids,
                         const Tokenizer& tokenizer) {
  const auto spell = [&](std::string* text, int32_t id) {
    *text += Printable(tokenizer.Decode({&id, 1}));
  };
  return absl::StrCat(
      "Notice: the chat template is new to the model, so the adapter also "
      "trains the embeddings and the head for ",
      absl::StrJoin(ids, " ", spell),
      "; see model.lora.trainable_token_indices");
}

}  // namespace

std::vector<int32_t> StopTokensOf(const Job& job) {
  std::vector<int32_t> stops;
  for (const Source* source : job.dataset.TrainingSources()) {
    if (const auto& chosen = source->chat_template()) {
      std::ranges::copy(chosen->stop_tokens, std::back_inserter(stops));
    } else if (source->spec().name() != kGeneratedSource ||
               !job.spec.replay().has_generate()) {
      stops.push_back(job.model.tokenizer.end_token);
    }
  }
  return stops;
}

absl::Status ChooseTokenRows(Job& job, const v1::Manifest* checkpoint) {
  if (!job.spec.model().has_lora()) return absl::OkStatus();
  v1::JobSpec spec = job.spec.proto();
  auto& listed =
      *spec.mutable_model()->mutable_lora()->mutable_trainable_token_indices();
  ModelSource& model = job.model;
  std::vector<int32_t> ids;
  if (checkpoint != nullptr) {
    const auto& saved =
        checkpoint->spec().model().lora().trainable_token_indices();
    ids.assign(saved.begin(), saved.end());
  } else if (listed.empty() && TakesTokenRows(model) &&
             !spec.trainer().keep_optimizer_state()) {
    // An earlier job's optimizer state would have no place for further rows.
    std::ranges::copy(TokensOfNewTemplates(job), std::back_inserter(ids));
    if (!ids.empty())
      model.notices.push_back(DescribeRows(ids, model.tokenizer.tokenizer));
  }
  RETURN_IF_ERROR(TrainTokenRows(ids, model));
  if (listed.empty())
    listed.Assign(model.trained_tokens.begin(), model.trained_tokens.end());
  job.spec = ResolvedSpec(std::move(spec));
  return absl::OkStatus();
}

}  // namespace traind

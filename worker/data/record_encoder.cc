#include "worker/data/record_encoder.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/spec/choices.h"
#include "worker/data/preference_encoder.h"
#include "worker/data/templates/messages.h"

namespace traind {
namespace {

using After = Tokenizer::After;

constexpr size_t kBatchBytes = 1 << 20;
// A template may add much text to a short conversation, so each counts as this
// much larger. That bounds the memory of a batch's tokens.
constexpr size_t kTemplateBytes = 8 << 10;

bool IsSpace(const Tokenizer& tokenizer, int32_t id) {
  return absl::StripAsciiWhitespace(tokenizer.Decode({&id, 1})).empty();
}

// Removes the start tokens, and any white space before them, from the start of
// `ids`. Returns false, and changes nothing, if they do not start so.
bool RemoveStartTokens(const Tokenizer& tokenizer, std::vector<int32_t>& ids) {
  auto rest = ids.begin();
  while (true) {
    const auto first = std::find_if_not(
        rest, ids.end(), std::bind_front(IsSpace, std::cref(tokenizer)));
    const std::vector<int32_t>& start = tokenizer.start_ids();
    const auto [own, after] =
        std::mismatch(start.begin(), start.end(), first, ids.end());
    if (own != start.end()) break;
    rest = after;
  }
  const bool found = rest != ids.begin();
  ids.erase(ids.begin(), rest);
  return found;
}

// Works like RemoveStartTokens, for end tokens at the end.
bool RemoveEndTokens(const ModelTokenizer& model, std::vector<int32_t>& ids) {
  const size_t size = ids.size();
  while (true) {
    const auto last =
        std::find_if_not(ids.rbegin(), ids.rend(),
                         std::bind_front(IsSpace, std::cref(model.tokenizer)));
    if (last == ids.rend() || *last != model.end_token)
      return ids.size() < size;
    ids.erase(last.base() - 1, ids.end());
  }
}

// Returns false if a flag keeps the last answer from being trained.
bool TrainOnlyLastAnswer(std::vector<Turn>& turns) {
  const auto last = std::ranges::find(turns.rbegin(), turns.rend(),
                                      Turn::Role::kAssistant, &Turn::role);
  if (last == turns.rend()) return true;
  std::for_each(last + 1, turns.rend(),
                [](Turn& turn) { turn.trained = false; });
  return last->trained;
}

}  // namespace

RecordEncoder::RecordEncoder(const ShardRequest& request, int threads,
                             ShardWriter& writer, ShardNotes& notes)
    : request_(request),
      writer_(writer),
      notes_(notes),
      train_all_(TrainOnOf(request.source) == TrainOn::kAll),
      train_last_(TrainOnOf(request.source) == TrainOn::kLast),
      caches_(threads) {
  if (request.chat_template.ok() && !request.first_reader)
    stray_markers_.emplace(*request.chat_template, request.tokenizer);
}

absl::Status RecordEncoder::Add(Record record, Origin origin) {
  if (!record.turns.empty()) RETURN_IF_ERROR(request_.chat_template.status());
  open_bytes_ += BytesOf(record) + record.input_ids.size() * sizeof(int32_t);
  if (!record.turns.empty()) open_bytes_ += kTemplateBytes;
  for (const std::vector<Turn>* answer : {&record.chosen, &record.rejected}) {
    for (const Turn& turn : *answer) open_bytes_ += turn.content.size();
  }
  open_.push_back({std::move(record), origin});
  return open_bytes_ < kBatchBytes ? absl::OkStatus() : StartBatch();
}

absl::Status RecordEncoder::Flush() {
  RETURN_IF_ERROR(StartBatch());
  while (!running_.empty()) RETURN_IF_ERROR(WriteOldestBatch());
  return absl::OkStatus();
}

absl::Status RecordEncoder::StartBatch() {
  if (running_.size() == caches_.size()) RETURN_IF_ERROR(WriteOldestBatch());
  WordCache& cache = caches_[batches_++ % caches_.size()];
  const auto encode = [this, &cache](Batch batch) -> absl::StatusOr<Batch> {
    for (Entry& entry : batch) {
      if (const absl::Status status = Encode(cache, entry); !status.ok())
        return Annotate(status, entry.origin.In(request_.files));
    }
    return batch;
  };
  running_.push_back(
      std::async(std::launch::async, encode, std::exchange(open_, {})));
  open_bytes_ = 0;
  return absl::OkStatus();
}

absl::Status RecordEncoder::WriteOldestBatch() {
  const absl::StatusOr<Batch> batch = running_.front().get();
  running_.pop_front();
  RETURN_IF_ERROR(batch.status());
  for (const Entry& entry : *batch) {
    if (!entry.fault.ok()) {
      notes_.AddFault(entry.origin, entry.fault);
      continue;
    }
    for (const std::string& remark : entry.remarks)
      notes_.AddRemark(entry.origin, remark);
    if (entry.record.is_preference()) {
      notes_.has_templated_preferences |= !IsPlainText(entry.record, request_);
      RETURN_IF_ERROR(
          writer_.AddPreference(entry.tokens, entry.rejected, entry.origin));
      continue;
    }
    RETURN_IF_ERROR(writer_.Append(entry.tokens));
    if (entry.record.last_piece) {
      RETURN_IF_ERROR(writer_.EndDocument(entry.origin));
    }
  }
  return absl::OkStatus();
}

absl::Status RecordEncoder::Encode(WordCache& cache, Entry& entry) const {
  const Record& record = entry.record;
  if (record.is_preference()) return EncodePreference(cache, entry);
  if (!record.turns.empty()) return EncodeConversation(cache, entry);
  if (record.input_ids.empty()) return EncodeText(cache, entry);
  SetTokens(record.input_ids, record.trained, entry);
  return absl::OkStatus();
}

absl::Status RecordEncoder::EncodeText(WordCache& cache, Entry& entry) const {
  const Record& record = entry.record;
  const ModelTokenizer& model = request_.tokenizer;
  std::vector<int32_t> ids;
  RETURN_IF_ERROR(model.tokenizer.Encode(
      record.text, record.first_piece ? After::kNothing : After::kText, cache,
      ids));
  const bool may_double = request_.first_reader;
  if (const std::vector<int32_t>& start = model.tokenizer.start_ids();
      record.first_piece && !start.empty()) {
    if (!may_double && RemoveStartTokens(model.tokenizer, ids)) {
      entry.remarks.emplace_back(
          "has texts that begin with the start token already; each gets it "
          "only once");
    }
    ids.insert(ids.begin(), start.begin(), start.end());
  }
  if (record.last_piece) {
    if (!may_double && RemoveEndTokens(model, ids)) {
      entry.remarks.emplace_back(
          "has texts that end with the end token already; each gets it only "
          "once");
    }
    ids.push_back(model.end_token);
  }
  entry.tokens.assign(ids.begin(), ids.end());
  return absl::OkStatus();
}

absl::StatusOr<std::optional<EncodedChat>> RecordEncoder::ApplyTemplate(
    Record& chat, WordCache& cache, Entry& entry) const {
  if (stray_markers_) stray_markers_->Remove(chat, entry.remarks);
  absl::StatusOr<EncodedChat> encoded = request_.chat_template->encoder->Encode(
      chat, request_.tokenizer.tokenizer, cache);
  // Skipping the record would let such a template take its time on each one.
  if (absl::IsResourceExhausted(encoded.status()))
    return BadSpec(encoded.status().message());
  entry.fault = encoded.status();
  if (!encoded.ok()) return std::nullopt;
  const auto is_context = [](const Turn& turn) {
    return turn.role == Turn::Role::kAssistant && !turn.trained;
  };
  if (train_all_ && std::ranges::any_of(chat.turns, is_context)) {
    entry.remarks.emplace_back(
        "has answers that are marked as context, but `train_on: all` trains "
        "them");
  }
  for (const Omission omission : encoded->omissions)
    entry.remarks.emplace_back(DescribeOmission(omission));
  std::ranges::sort(entry.remarks);
  entry.remarks.erase(std::ranges::unique(entry.remarks).begin(),
                      entry.remarks.end());
  return *std::move(encoded);
}

absl::Status RecordEncoder::EncodeConversation(WordCache& cache,
                                               Entry& entry) const {
  if (train_last_ && !TrainOnlyLastAnswer(entry.record.turns)) {
    entry.remarks.emplace_back(
        "has conversations whose last answer is marked as context, so "
        "`train_on: last` trains nothing of them");
  }
  ASSIGN_OR_RETURN(const std::optional<EncodedChat> chat,
                   ApplyTemplate(entry.record, cache, entry));
  if (chat) SetTokens(chat->ids, chat->trained, entry);
  return absl::OkStatus();
}

absl::Status RecordEncoder::EncodePreference(WordCache& cache,
                                             Entry& entry) const {
  const Record& record = entry.record;
  EncodedAnswer chosen, rejected;
  for (const auto& [turns, answer] :
       {std::pair(&record.chosen, &chosen), {&record.rejected, &rejected}}) {
    if (turns->empty()) continue;
    Record conversation = ConversationOf(record, *turns);
    if (IsPlainText(record, request_)) {
      ASSIGN_OR_RETURN(*answer, EncodeAsText(conversation, request_, cache));
      continue;
    }
    ASSIGN_OR_RETURN(std::optional<EncodedChat> chat,
                     ApplyTemplate(conversation, cache, entry));
    if (!chat) return absl::OkStatus();
    absl::StatusOr<EncodedAnswer> found = FindAnswer(
        std::move(conversation), turns->size(), std::move(chat->ids), request_);
    entry.fault = found.status();
    if (!found.ok()) return absl::OkStatus();
    *answer = *std::move(found);
  }
  AdaptToObjective(request_, chosen, rejected);
  for (const auto& [answer, tokens] :
       {std::pair(&chosen, &entry.tokens), {&rejected, &entry.rejected}}) {
    tokens->assign(answer->ids.begin(), answer->ids.end());
    for (size_t i = 0; i < answer->prompt_size; ++i)
      (*tokens)[i] |= kUntrainedBit;
  }
  return absl::OkStatus();
}

void RecordEncoder::SetTokens(const std::vector<int32_t>& ids,
                              const std::vector<bool>& trained,
                              Entry& entry) const {
  entry.tokens.assign(ids.begin(), ids.end());
  const std::vector<Turn>& turns = entry.record.turns;
  size_t end = ids.size();
  if (TrainOnOf(request_.source) == TrainOn::kCompletion && !turns.empty() &&
      turns.back().role == Turn::Role::kAssistant && turns.back().trained) {
    while (end > 0 && !trained[end - 1]) --end;
    if (end == 0) end = ids.size();
  }
  for (size_t i = 0; i < end && !train_all_; ++i) {
    if (!trained[i]) entry.tokens[i] |= kUntrainedBit;
  }
}

}  // namespace traind

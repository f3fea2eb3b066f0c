#include "worker/data/record_encoder.h"

#include <algorithm>
#include <utility>
#include "common/spec/choices.h"

namespace traind {
namespace {

using After = Tokenizer::After;

constexpr size_t kBatchBytes = 1 << 20;

size_t BytesOf(const Record& record) {
  size_t bytes = sizeof record + record.text.size() +
                 record.input_ids.size() * sizeof(int32_t);
  for (const std::string& tool : record.tools) bytes += tool.size();
  for (const Turn& turn : record.turns) {
    bytes += sizeof turn + turn.content.size() + turn.input.size() +
             turn.reasoning.size();
    for (const ToolCall& call : turn.tool_calls) bytes += call.arguments.size();
  }
  return bytes;
}

}  // namespace

RecordEncoder::RecordEncoder(const v1::SourceSpec& source,
                             const ModelTokenizer& model, int threads,
                             ShardWriter& writer)
    : model_(model),
      writer_(writer),
      template_(ChooseTemplate(source, model)),
      train_all_(TrainOnOf(source) == TrainOn::kAll),
      caches_(threads) {}

absl::Status RecordEncoder::Check(const Record& record) const {
  if (record.turns.empty() || !template_.ok()) return absl::OkStatus();
  return template_->form->Check(record);
}

absl::Status RecordEncoder::Add(Record record, Origin origin) {
  if (!record.turns.empty()) RETURN_IF_ERROR(template_.status());
  open_bytes_ += BytesOf(record);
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
      RETURN_IF_ERROR(entry.record.turns.empty()
                          ? EncodeText(cache, entry)
                          : EncodeConversation(cache, entry));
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
    RETURN_IF_ERROR(writer_.Append(entry.tokens));
    if (entry.record.last_piece) {
      RETURN_IF_ERROR(writer_.EndDocument(entry.origin));
    }
  }
  return absl::OkStatus();
}

absl::Status RecordEncoder::EncodeText(WordCache& cache, Entry& entry) const {
  const Record& record = entry.record;
  for (size_t i = 0; i < record.input_ids.size(); ++i) {
    const uint32_t id = record.input_ids[i];
    entry.tokens.push_back(
        record.trained[i] || train_all_ ? id : id | kUntrainedBit);
  }
  if (!record.input_ids.empty()) return absl::OkStatus();
  std::vector<int32_t> ids;
  if (record.first_piece) ids = model_.tokenizer.start_ids();
  RETURN_IF_ERROR(model_.tokenizer.Encode(
      record.text, record.first_piece ? After::kNothing : After::kText, cache,
      ids));
  if (record.last_piece) ids.push_back(model_.end_token);
  entry.tokens.assign(ids.begin(), ids.end());
  return absl::OkStatus();
}

absl::Status RecordEncoder::EncodeConversation(WordCache& cache,
                                               Entry& entry) const {
  const auto append = [&](const std::vector<int32_t>& ids, size_t untrained) {
    for (size_t i = 0; i < ids.size(); ++i) {
      entry.tokens.push_back(
          i < untrained && !train_all_ ? ids[i] | kUntrainedBit : ids[i]);
    }
  };
  append(template_->start_ids, template_->start_ids.size());
  std::vector<Stretch> stretches =
      template_->form->Render(entry.record).stretches;
  stretches[0].context.insert(0, template_->start);
  After after =
      template_->start_ids.empty() ? After::kNothing : After::kAddedToken;
  for (const Stretch& stretch : stretches) {
    // An answer is tokenised with its context, as Transformers would. It starts
    // where the ids part from those of the context alone.
    std::vector<int32_t> ids, context;
    RETURN_IF_ERROR(model_.tokenizer.Encode(stretch.context + stretch.answer,
                                            after, cache, ids));
    if (stretch.trained) {
      RETURN_IF_ERROR(
          model_.tokenizer.Encode(stretch.context, after, cache, context));
    }
    const size_t shared = std::ranges::mismatch(ids, context).in1 - ids.begin();
    if (&stretch != &stretches.back()) ids.push_back(template_->stop_token);
    append(ids, stretch.trained ? shared : ids.size());
    after = After::kAddedToken;
  }
  return absl::OkStatus();
}

}  // namespace traind

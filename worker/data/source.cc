#include "worker/data/source.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace traind {

absl::StatusOr<Source> Source::Create(const v1::SourceSpec& spec,
                                      const v1::DataSpec& data,
                                      LoadedShard loaded) {
  const ShardFooter footer = loaded.shard.footer();
  const bool has_prompts = footer.kind == ShardKind::kConversations;
  if (has_prompts && spec.sample() == "window") {
    return BadSpec("`sample: window` applies only to text, and ", spec.path(),
                   " holds prompts");
  }
  if (!has_prompts && footer.documents > 0 &&
      (!spec.template_().empty() || spec.train_on() == "response")) {
    return BadSpec("`template` and `train_on: response` need prompts, and ",
                   spec.path(), " holds text");
  }

  Source source;
  source.spec_ = spec;
  source.shard_ = std::move(loaded.shard);
  source.row_length_ = data.max_seq_len();
  source.windows_ = !has_prompts && spec.sample() != "document";
  source.split_at_documents_ = source.windows_ && data.attention() != "window";
  source.all_samples_ =
      source.windows_
          ? (footer.tokens + source.row_length_ - 1) / source.row_length_
          : footer.documents;
  const ShardNotes& notes = source.shard_.notes();
  source.skipped_ = notes.bad_records;
  if (notes.bad_records > 0) {
    source.warnings_.push_back("skipping " +
                               notes.DescribeFaults(loaded.files));
  }
  for (const ShardNote& remark : notes.remarks) {
    source.warnings_.push_back(remark.origin.In(loaded.files) + " " +
                               remark.text);
  }
  RETURN_IF_ERROR(source.Select(data.overlong(), loaded.files));
  if (source.all_samples_ == 0) return Failure(spec.path(), " is empty");
  if (source.size() == 0) {
    return Failure(spec.path(),
                   ": no example has anything to train on within "
                   "data.max_seq_len, ",
                   data.max_seq_len(), " tokens");
  }
  return source;
}

absl::Status Source::Select(const std::string& overlong,
                            const std::vector<Path>& files) {
  for (int64_t index = 0; index < all_samples_; ++index) {
    const int64_t length = Locate(index).size;
    const bool too_long = length > row_length_;
    if (too_long && overlong == "fail") {
      return Failure(shard_.documents()[index].origin.In(files),
                     ": the example has ", length,
                     " tokens, and data.max_seq_len is ", row_length_);
    }
    if ((too_long && overlong == "drop") || !TrainsAnything(index)) {
      ++skipped_;
      if (kept_) continue;
      kept_.emplace(index);
      std::iota(kept_->begin(), kept_->end(), 0);
    } else if (kept_) {
      kept_->push_back(index);
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Source> Source::HoldOut(double fraction) {
  const int64_t total = size();
  const int64_t held = std::max<int64_t>(1, std::llround(fraction * total));
  if (held >= total) {
    return BadSpec("`eval_fraction` leaves none of the ", total, " samples of ",
                   spec_.path(), " to train on");
  }
  std::vector<int64_t> stay, leave;
  int64_t credit = 0;
  for (int64_t sample = 0; sample < total; ++sample) {
    credit += held;
    (credit >= total ? leave : stay).push_back(IndexInFile(sample));
    credit %= total;
  }
  kept_ = std::move(leave);
  Source held_out = *this;
  held_out.skipped_ = 0;
  held_out.warnings_.clear();
  kept_ = std::move(stay);
  return held_out;
}

int64_t Source::CountTruncated() const {
  int64_t count = 0;
  for (int64_t sample = 0; sample < size(); ++sample) {
    count += IsTruncated(sample);
  }
  return count;
}

int Source::Length(int64_t sample) const {
  return std::min<int64_t>(Locate(IndexInFile(sample)).size, row_length_);
}

Example Source::Read(int64_t sample) const {
  return ReadAt(IndexInFile(sample));
}

Source::Range Source::Locate(int64_t index) const {
  if (windows_) {
    const int64_t begin = index * row_length_;
    return {begin,
            std::min<int64_t>(row_length_, shard_.footer().tokens - begin)};
  }
  const int64_t begin = shard_.DocumentStart(index);
  return {begin, shard_.documents()[index].end - begin};
}

Example Source::ReadAt(int64_t index) const {
  const Range range = Locate(index);
  const int64_t size = std::min<int64_t>(range.size, row_length_);
  Example example{.segment_starts = {0}};
  example.tokens.reserve(size);
  example.labels.reserve(size);
  for (const uint32_t stored : shard_.tokens().subspan(range.begin, size)) {
    example.tokens.push_back(stored & ~kUntrainedBit);
    example.labels.push_back(stored & kUntrainedBit ? kNoLabel : stored);
  }
  if (split_at_documents_) {
    // The last document ends with the shard, so this stops before the end.
    for (auto document = std::ranges::upper_bound(
             shard_.documents(), range.begin, {}, &ShardDocument::end);
         document->end < range.begin + size; ++document) {
      example.segment_starts.push_back(document->end - range.begin);
    }
  }
  for (const int32_t start : example.segment_starts) {
    example.labels[start] = kNoLabel;
  }
  return example;
}

bool Source::TrainsAnything(int64_t index) const {
  // Text is trained throughout, and a document has two tokens or more: of any
  // three in a row, one follows another of its document.
  if (shard_.footer().kind == ShardKind::kTexts &&
      std::min<int64_t>(Locate(index).size, row_length_) > 2) {
    return true;
  }
  return ReadAt(index).TrainedTokens() > 0;
}

}  // namespace traind

#include "worker/data/source.h"
#include "absl/strings/str_join.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "worker/data/permutation.h"

namespace traind {

absl::StatusOr<Source> Source::Create(const v1::SourceSpec& spec,
                                      const v1::DataSpec& data,
                                      LoadedShard loaded) {
  const ShardFooter footer = loaded.shard.footer();
  const bool preferences = footer.kind == ShardKind::kPreferences;
  const bool has_prompts =
      footer.kind == ShardKind::kConversations || preferences;
  if (has_prompts && SampleKindOf(spec) == SampleKind::kWindow) {
    return BadSpec("`sample: window` applies only to text, and ", spec.path(),
                   " holds prompts");
  }
  if (!has_prompts && footer.documents > 0 &&
      (!spec.template_().empty() || spec.has_roles() ||
       TrainOnOf(spec) == TrainOn::kCompletion ||
       TrainOnOf(spec) == TrainOn::kResponse)) {
    return BadSpec(
        "`template`, `roles` and `train_on: response` need prompts, and ",
        spec.path(), " holds text");
  }
  for (const auto& [key, given] :
       {std::pair("system", !spec.system().empty()),
        {"prompt", !spec.prompt().empty()},
        {"response", !spec.response().empty()},
        {"train_on: last", TrainOnOf(spec) == TrainOn::kLast}}) {
    if (has_prompts || footer.documents == 0 || !given) continue;
    return BadSpec("`", key, "` applies only to conversations, and ",
                   spec.path(), " holds text or token ids");
  }

  Source source;
  source.spec_ = spec;
  source.shard_ = std::move(loaded.shard);
  source.files_ = loaded.files;
  source.chat_template_ = std::move(loaded.chat_template);
  source.row_length_ = data.max_seq_len();
  source.windows_ = !has_prompts && SampleKindOf(spec) != SampleKind::kDocument;
  source.preferences_ = preferences;
  source.split_at_documents_ =
      source.windows_ && AttentionScopeOf(data) == AttentionScope::kDocument;
  source.all_samples_ =
      source.windows_
          ? (footer.tokens + source.row_length_ - 1) / source.row_length_
          : footer.documents / source.halves();
  const ShardNotes& notes = source.shard_.notes();
  source.skips_.bad = notes.bad_records;
  source.skips_.blank = notes.blank_records;
  source.skips_.marked = notes.marked_records;
  if (notes.bad_records > 0) {
    source.warnings_.push_back("skipping " +
                               notes.DescribeFaults(loaded.files));
  }
  for (std::string& remark : notes.DescribeRemarks(loaded.files))
    source.warnings_.push_back(std::move(remark));
  RETURN_IF_ERROR(source.Select(OverlongOf(data), loaded.files));
  if (source.all_samples_ == 0 &&
      notes.blank_records + notes.marked_records > 0) {
    return Failure(spec.path(), " is empty once its records are skipped: ",
                   source.DescribeSkips(), source.warnings_.empty() ? "" : "; ",
                   absl::StrJoin(source.warnings_, "; "));
  }
  if (source.all_samples_ == 0) return Failure(spec.path(), " is empty");
  if (source.size() == 0) {
    return Failure(spec.path(),
                   ": no example has anything to train on within "
                   "data.max_seq_len, ",
                   data.max_seq_len(), " tokens");
  }
  return source;
}

absl::Status Source::Select(Overlong overlong, const std::vector<Path>& files) {
  // If all documents are regular, any three consecutive tokens include a
  // trained one. So only the last window, which may be shorter, can lack one.
  const bool only_last_can_fail =
      windows_ && row_length_ > 2 && shard_.footer().irregular_documents == 0;
  const int64_t first = only_last_can_fail ? all_samples_ - 1 : 0;
  for (int64_t index = std::max<int64_t>(first, 0); index < all_samples_;
       ++index) {
    const int64_t excess = Excess(index);
    const bool too_long = excess > 0;
    if (too_long && overlong == Overlong::kFail) {
      return Failure(
          shard_.documents()[DocumentOf(index, 0)].origin.In(files),
          ": the example has ",
          std::max(Locate(index).size, Locate(index, halves() - 1).size),
          " tokens, and data.max_seq_len is ", row_length_);
    }
    if ((too_long && overlong == Overlong::kDrop) || !TrainsAnything(index)) {
      ++(too_long && overlong == Overlong::kDrop ? skips_.too_long
                                                 : skips_.untrained);
      gaps_.push_back(index - std::ssize(gaps_));
    } else if (too_long) {
      cuts_.Add(excess);
    }
  }
  size_ = all_samples_ - std::ssize(gaps_);
  return absl::OkStatus();
}

absl::StatusOr<Source> Source::HoldOut(double fraction) {
  const int64_t total = size();
  const int64_t held = std::max<int64_t>(1, std::llround(fraction * total));
  if (held >= total) {
    return BadSpec("`eval_fraction` leaves none of the ", total, " samples of ",
                   spec_.path(), " to train on");
  }
  held_ = held;
  Source held_out = *this;
  held_out.is_held_out_ = true;
  held_out.size_ = held;
  held_out.skips_ = {};
  held_out.warnings_.clear();
  if (cuts_.samples > 0) held_out.cuts_ = held_out.CountCuts();
  size_ -= held;
  cuts_.samples -= held_out.cuts_.samples;
  cuts_.tokens -= held_out.cuts_.tokens;
  return held_out;
}

std::string Source::DescribeSkips() const {
  std::string text;
  for (const auto& [count, cause] :
       {std::pair(skips_.bad, " bad"),
        {skips_.blank, " blank"},
        {skips_.marked, " marked as not to be learned"},
        {skips_.too_long, " too long"},
        {skips_.untrained,
         " with nothing to train on within data.max_seq_len"}}) {
    if (count > 0)
      absl::StrAppend(&text, text.empty() ? "" : ", ", count, cause);
  }
  return text;
}

Source::Cuts Source::CountCuts() const {
  Cuts cuts;
  for (int64_t sample = 0; sample < size(); ++sample) {
    cuts.Add(TokensCut(sample));
  }
  return cuts;
}

Source Source::View(int64_t size, std::function<Part(int64_t)> part_of) const {
  Source view = *this;
  view.whole_ = std::make_shared<const Source>(*this);
  view.part_of_ = std::move(part_of);
  view.size_ = size;
  view.gaps_ = {};
  view.cuts_ = {};
  view.skips_ = {};
  view.warnings_.clear();
  return view;
}

Source Source::Subset(int64_t size,
                      std::function<int64_t(int64_t)> choose) const {
  return View(size, [choose = std::move(choose), most = row_length_](
                        int64_t i) { return Part{choose(i), 0, most}; });
}

Source Source::Refit(int row_length) const {
  if (row_length >= row_length_) return *this;
  const int64_t pieces =
      windows_ ? (row_length_ + row_length - 1) / row_length : 1;
  const int64_t piece =
      windows_ ? (row_length_ + pieces - 1) / pieces : row_length;
  Source all = View(size_ * pieces, [=](int64_t i) {
    return Part{i / pieces, i % pieces * piece, piece};
  });
  all.row_length_ = row_length;
  all.all_samples_ *= pieces;
  std::vector<int64_t> gaps;
  for (int64_t i = 0; i < all.size(); ++i) {
    if (all.TrainedTokens(i) == 0) gaps.push_back(i - std::ssize(gaps));
  }
  const int64_t left_out = std::ssize(gaps);
  Source kept = all.Subset(
      all.size() - left_out,
      [gaps = std::move(gaps)](int64_t i) { return SkipGaps(i, gaps); });
  if (!windows_) {
    kept.cuts_ = kept.CountCuts();
    kept.skips_.untrained = left_out;
  }
  return kept;
}

Source Source::ChosenHalves() const {
  std::vector<int64_t> gaps;
  for (int64_t i = 0; i < size(); ++i) {
    if (RangeOf(i).size == 0) gaps.push_back(i - std::ssize(gaps));
  }
  const int64_t kept = size() - std::ssize(gaps);
  Source chosen = Subset(
      kept, [gaps = std::move(gaps)](int64_t i) { return SkipGaps(i, gaps); });
  chosen.preferences_ = false;
  return chosen;
}

int64_t Source::Excess(int64_t index) const {
  int64_t excess = 0;
  for (int half = 0; half < halves(); ++half)
    excess += std::max<int64_t>(0, Locate(index, half).size - row_length_);
  return excess;
}

int64_t Source::TokensCut(int64_t sample) const {
  return windows_ ? 0 : Excess(IndexInFile(sample));
}

int64_t Source::IndexInFile(int64_t sample) const {
  if (whole_) return whole_->IndexInFile(part_of_(sample).sample);
  // Sample j is held out if floor(j * held / kept) rises after it.
  const __int128 kept = all_samples_ - std::ssize(gaps_);
  if (held_ > 0) {
    sample = is_held_out_ ? ((sample + 1) * kept - 1) / held_
                          : sample * kept / (kept - held_);
  }
  return SkipGaps(sample, gaps_);
}

Source::Range Source::RangeOf(int64_t sample) const {
  if (!whole_) {
    const Range range = Locate(IndexInFile(sample));
    return {range.begin, std::min<int64_t>(range.size, row_length_)};
  }
  const Part part = part_of_(sample);
  const Range range = whole_->RangeOf(part.sample);
  return {range.begin + part.begin,
          std::clamp<int64_t>(range.size - part.begin, 0, part.size)};
}

Source::Range Source::RejectedRangeOf(int64_t sample) const {
  if (!preferences_) return {};
  const Range range = Locate(IndexInFile(sample), /*half=*/1);
  return {range.begin, std::min<int64_t>(range.size, row_length_)};
}

int Source::Length(int64_t sample) const {
  return RangeOf(sample).size + RejectedRangeOf(sample).size;
}

int64_t Source::TrainedTokens(int64_t sample) const {
  if (preferences_) return Read(sample).TrainedTokens();
  const Range range = RangeOf(sample);
  if (range.size == 0) return 0;
  if (shard_.footer().irregular_documents > 0)
    return ReadRange(range).TrainedTokens();
  const auto document_of = [&](int64_t token) {
    return std::ranges::upper_bound(shard_.documents(), token, {},
                                    &ShardDocument::end);
  };
  // The first token of each segment has no label.
  const int64_t borders =
      split_at_documents_
          ? document_of(range.begin + range.size - 1) - document_of(range.begin)
          : 0;
  return range.size - 1 - borders;
}

Example Source::Read(int64_t sample) const {
  Example example = ReadRange(RangeOf(sample));
  if (!preferences_) return example;
  return Example::Preference(std::move(example),
                             ReadRange(RejectedRangeOf(sample)));
}

absl::Status Source::VisitGroups(int64_t max_tokens,
                                 ExamplesVisitor visit) const {
  // KTO's held-out loss depends on this.
  constexpr size_t kGroupSize = 256;
  std::vector<Example> group;
  for (int64_t i = 0, tokens = 0; i < size() && tokens < max_tokens; ++i) {
    tokens += std::ssize(group.emplace_back(Read(i)).tokens);
    if (group.size() == kGroupSize)
      RETURN_IF_ERROR(visit(std::exchange(group, {})));
  }
  return group.empty() ? absl::OkStatus() : visit(group);
}

Source::Range Source::Locate(int64_t index, int half) const {
  if (windows_) {
    const int64_t begin = index * row_length_;
    return {begin,
            std::min<int64_t>(row_length_, shard_.footer().tokens - begin)};
  }
  const int64_t document = DocumentOf(index, half);
  const int64_t begin = shard_.DocumentStart(document);
  return {begin, shard_.documents()[document].end - begin};
}

Example Source::ReadRange(Range range) const {
  const int64_t size = range.size;
  if (size == 0) return {};
  Example example{.segment_starts = {0}};
  example.tokens.reserve(size);
  example.labels.reserve(size);
  for (int64_t i = 0; i < size; ++i) {
    const uint32_t stored = shard_.Token(range.begin + i);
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
  if (windows_) return ReadRange(Locate(index)).TrainedTokens() > 0;
  for (int half = 0; half < halves(); ++half) {
    const int64_t size =
        std::min<int64_t>(Locate(index, half).size, row_length_);
    if (preferences_ && size == 0) continue;
    if (shard_.documents()[DocumentOf(index, half)].first_trained >= size)
      return false;
  }
  return true;
}

}  // namespace traind

#ifndef WORKER_DATA_SOURCE_H_
#define WORKER_DATA_SOURCE_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "common/base/status.h"
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/example.h"
#include "worker/data/shard.h"

namespace traind {

using ExamplesVisitor =
    absl::FunctionRef<absl::Status(std::span<const Example>)>;

// Presents a shard as numbered samples that each fit in a row. A sample is
// a document, a fixed-length window over the concatenated documents, or a
// preference, of which each half fits in `data.max_seq_len`.
// Every sample has at least one trained token. Const methods are thread-safe.
class Source {
 public:
  // Is a range of the shard's tokens.
  struct Range {
    int64_t begin, size;
  };

  // `data.max_seq_len` must be set.
  static absl::StatusOr<Source> Create(const v1::SourceSpec& spec,
                                       const v1::DataSpec& data,
                                       LoadedShard loaded);

  // Moves `fraction` of the samples, evenly spaced and at least one, out of
  // this source and returns them as a new one.
  absl::StatusOr<Source> HoldOut(double fraction);

  // Returns a source of `size` samples, whose sample i is this source's sample
  // `choose(i)`.
  Source Subset(int64_t size, std::function<int64_t(int64_t)> choose) const;
  // Returns this source fitted to shorter rows: windows are split, and
  // documents are truncated. The result may be empty.
  Source Refit(int row_length) const;
  // Returns the chosen halves of a source of preferences, as ordinary samples.
  // The result may be empty. Preferences must pass through this before Refit.
  Source ChosenHalves() const;

  const v1::SourceSpec& spec() const { return spec_; }
  const Shard& shard() const { return shard_; }
  // Lists the files that the origins of the shard's documents refer to.
  const std::vector<Path>& files() const { return files_; }
  uint64_t content_hash() const { return shard_.footer().content_hash; }

  // Is set only if the source holds conversations.
  const std::optional<ChatTemplate>& chat_template() const {
    return chat_template_;
  }

  int64_t size() const { return size_; }
  absl::Status CheckUnchanged() const { return shard_.CheckUnchanged(); }
  // Returns true if any file is JSON or a table.
  bool has_records() const { return shard_.notes().has_records; }
  // Returns warnings for the user about what was skipped or assumed while
  // reading the files.
  const std::vector<std::string>& warnings() const { return warnings_; }
  bool preferences() const { return preferences_; }
  bool windows() const { return windows_; }
  // Returns the number of tokens that the sample loses to truncation.
  int64_t TokensCut(int64_t sample) const;
  // These estimate the source's tokens and documents, by scaling the files'
  // totals to the fraction of their samples that it has.
  double tokens() const {
    return 1.0 * shard_.footer().tokens * size_ / all_samples_;
  }
  double documents() const {
    return 1.0 * shard_.footer().documents * size_ / all_samples_;
  }
  int64_t truncated() const { return cuts_.samples; }
  int64_t cut_tokens() const { return cuts_.tokens; }
  // Counts the records that are bad, blank or marked as not to be learned, and
  // the samples that were dropped as too long or had nothing to train on.
  int64_t skipped() const {
    return skips_.bad + skips_.blank + skips_.marked + skips_.too_long +
           skips_.untrained;
  }
  // Returns a summary such as "2 bad, 1 too long".
  std::string DescribeSkips() const;

  // Returns the sample's index among all documents or windows of the shard,
  // including those that were skipped or held out.
  int64_t IndexInFile(int64_t sample) const;
  // Returns the sample's tokens after truncation to the row length.
  Range RangeOf(int64_t sample) const;
  // Does that for the rejected half. It is empty for any other sample.
  Range RejectedRangeOf(int64_t sample) const;
  int Length(int64_t sample) const;
  int64_t TrainedTokens(int64_t sample) const;
  Example Read(int64_t sample) const;
  // Gives `visit` the samples in order and in groups of a fixed size, up to the
  // sample that reaches `max_tokens`. An error of `visit` ends that.
  absl::Status VisitGroups(int64_t max_tokens, ExamplesVisitor visit) const;

 private:
  // Selects up to `size` tokens of a sample, starting at `begin`.
  struct Part {
    int64_t sample, begin, size;
  };

  struct Cuts {
    void Add(int64_t lost) {
      samples += lost > 0;
      tokens += lost;
    }

    int64_t samples = 0, tokens = 0;
  };

  struct Skips {
    int64_t bad = 0, blank = 0, marked = 0, too_long = 0, untrained = 0;
  };

  // Returns the tokens of a document or a window, before any truncation. For a
  // preference, half 0 is the chosen one.
  Range Locate(int64_t index, int half = 0) const;
  int64_t DocumentOf(int64_t index, int half) const {
    return shard_.footer().kind == ShardKind::kPreferences ? 2 * index + half
                                                           : index;
  }
  int halves() const { return preferences_ ? 2 : 1; }
  // Returns the tokens by which a sample in the files exceeds the row length.
  int64_t Excess(int64_t index) const;
  Example ReadRange(Range range) const;
  Source View(int64_t size, std::function<Part(int64_t)> part_of) const;
  bool TrainsAnything(int64_t index) const;
  Cuts CountCuts() const;
  absl::Status Select(Overlong overlong, const std::vector<Path>& files);

  v1::SourceSpec spec_;
  Shard shard_;
  std::vector<Path> files_;
  std::optional<ChatTemplate> chat_template_;
  std::vector<std::string> warnings_;
  int row_length_ = 0;
  bool windows_ = false;
  bool preferences_ = false;
  bool split_at_documents_ = false;
  int64_t all_samples_ = 0;
  // Holds, for each skipped sample, the number of kept samples before it.
  std::vector<int64_t> gaps_;
  // `held_` of the kept samples are held out. This source has those if
  // `is_held_out_` is true, and the others if not.
  int64_t held_ = 0;
  bool is_held_out_ = false;
  int64_t size_ = 0;
  Cuts cuts_;
  Skips skips_;
  // These are set if this source's samples are parts of another source's.
  std::shared_ptr<const Source> whole_;
  std::function<Part(int64_t)> part_of_;
};

}  // namespace traind

#endif  // WORKER_DATA_SOURCE_H_

#ifndef WORKER_DATA_SOURCE_H_
#define WORKER_DATA_SOURCE_H_

#include <algorithm>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/spec/choices.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/example.h"
#include "worker/data/shard.h"

namespace traind {

// A shard as numbered samples that each fit a row: its documents, or windows
// over them. Every sample has a trained token. Thread-safe once built.
class Source {
 public:
  // `data.max_seq_len` must be set.
  static absl::StatusOr<Source> Create(const v1::SourceSpec& spec,
                                       const v1::DataSpec& data,
                                       LoadedShard loaded);

  // Moves evenly spaced samples, at least one, into a source of their own.
  absl::StatusOr<Source> HoldOut(double fraction);

  // Its sample i is this one's sample `choose(i)`.
  Source Subset(int64_t size, std::function<int64_t(int64_t)> choose) const;
  // Windows are split to fit shorter rows, and documents are cut. It may be
  // empty.
  Source Refit(int row_length) const;

  const v1::SourceSpec& spec() const { return spec_; }
  uint64_t content_hash() const { return shard_.footer().content_hash; }

  // For conversations.
  const std::optional<ChatTemplate>& chat_template() const {
    return chat_template_;
  }

  int64_t size() const { return size_; }
  absl::Status CheckUnchanged() const { return shard_.CheckUnchanged(); }
  // Some file is JSON or a table.
  bool has_records() const { return shard_.notes().has_records; }
  // For people: what was skipped or assumed in reading it.
  const std::vector<std::string>& warnings() const { return warnings_; }
  bool windows() const { return windows_; }
  // What the sample loses by being cut to the row's length.
  int64_t TokensCut(int64_t sample) const;
  // Those of its files, in proportion to the samples that it has of them.
  double tokens() const {
    return 1.0 * shard_.footer().tokens * size_ / all_samples_;
  }
  double documents() const {
    return 1.0 * shard_.footer().documents * size_ / all_samples_;
  }
  int64_t truncated() const { return cuts_.samples; }
  int64_t cut_tokens() const { return cuts_.tokens; }
  // Bad records, and samples that were dropped or had nothing to train on.
  int64_t skipped() const {
    return skips_.bad + skips_.too_long + skips_.untrained;
  }
  // Such as "2 bad, 1 too long".
  std::string DescribeSkips() const;

  // The sample's number among all of the file's documents or windows.
  int64_t IndexInFile(int64_t sample) const;
  int Length(int64_t sample) const;
  int64_t TrainedTokens(int64_t sample) const;
  Example Read(int64_t sample) const;

 private:
  // Of the shard's tokens, before any cut.
  struct Range {
    int64_t begin, size;
  };

  // Up to `size` tokens of a sample.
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
    int64_t bad = 0, too_long = 0, untrained = 0;
  };

  Range Locate(int64_t index) const;
  // Cut to the row's length.
  Range RangeOf(int64_t sample) const;
  Example ReadRange(Range range) const;
  Source View(int64_t size, std::function<Part(int64_t)> part_of) const;
  bool TrainsAnything(int64_t index) const;
  Cuts CountCuts() const;
  absl::Status Select(Overlong overlong, const std::vector<Path>& files);

  v1::SourceSpec spec_;
  Shard shard_;
  std::optional<ChatTemplate> chat_template_;
  std::vector<std::string> warnings_;
  int row_length_ = 0;
  bool windows_ = false;
  bool split_at_documents_ = false;
  int64_t all_samples_ = 0;
  // For each sample that is left out, how many kept ones precede it.
  std::vector<int64_t> gaps_;
  // Of the kept samples, this many are held out, and this source has either
  // those or the others.
  int64_t held_ = 0;
  bool is_held_out_ = false;
  int64_t size_ = 0;
  Cuts cuts_;
  Skips skips_;
  // Set if its samples are parts of another source's.
  std::shared_ptr<const Source> whole_;
  std::function<Part(int64_t)> part_of_;
};

}  // namespace traind

#endif  // WORKER_DATA_SOURCE_H_

#ifndef WORKER_DATA_DATASET_H_
#define WORKER_DATA_DATASET_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "common/spec/choices.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/mix.h"
#include "worker/data/pool.h"
#include "worker/data/selection.h"
#include "worker/data/source_list.h"
#include "worker/hub/fetcher.h"
#include "worker/hub/model_files.h"
#include "worker/tokenizer/model_tokenizer.h"

namespace traind {

// One position of the stream.
struct Sample {
  const Source* source;
  int64_t number;
  bool replay;
  // Among those from its source.
  int64_t draw;

  int Length() const { return source->Length(number); }
  Example Read() const { return source->Read(number); }
};

// A job's data: the endless stream of new and replayed samples, and the
// held-out sets. The stream is a function of the spec, the files, and where the
// weights and the replay share changed. Const methods are thread-safe.
class Dataset {
 public:
  // `spec` is complete, with `data.max_seq_len` set; this fills in the sources'
  // defaults. A token id from `vocab_size` up is an error. `inherited` is
  // what `replay.from` stands for.
  static absl::StatusOr<Dataset> Load(v1::JobSpec& spec,
                                      const ModelTokenizer& tokenizer,
                                      int64_t vocab_size, const Notify& notify,
                                      const History& inherited = {},
                                      Fetchers fetchers = BuiltInFetchers());

  Sample At(int64_t position) const;

  // The length of the stream that holds this many epochs, and replay on top.
  int64_t LengthOfEpochs(double epochs) const;

  // The new and the replayed ones.
  std::vector<const Source*> TrainingSources() const;
  // Of those that hold conversations.
  std::vector<const ChatTemplate*> Templates() const;
  const std::vector<Source>& held_out() const { return held_out_.sources; }
  // Of one of those: whether it belongs to a replayed source.
  bool IsReplayed(const Source& held_out) const {
    return &held_out - held_out_.sources.data() >= first_replayed_held_out_;
  }

  // The latest.
  double replay_share() const {
    return 1.0 * mix_.phases().back().billionths / Mix::kBillion;
  }
  // No position from `position` on may have been used yet.
  void SetReplayShare(int64_t position, double share);

  // The samples that the stream's first `length` positions draw from each of
  // the training sources.
  std::vector<int64_t> CountDraws(int64_t length) const;

  // Adds the phases and the sources to a state that has its positions.
  void Record(v1::StreamState& state) const;
  // What a job at that state has trained on and held out, apart from what is
  // `known`. Its own sources have no `job_id`.
  History Seen(const v1::StreamState& state, const History& known) const;
  // Goes on from the state, with the spec's weights from there on. Fails if a
  // source's contents are not those recorded. Returns whether weights changed.
  absl::StatusOr<bool> Resume(const v1::StreamState& state);
  // Fails if a file that is read in place has been written to.
  absl::Status CheckUnchanged() const;

  // For people, a line a source: its samples, the passes that a stream of
  // `samples` makes over it (unless that is 0), and what was cut or skipped.
  std::vector<std::string> Describe(int64_t samples) const;
  // Where training would meet held-out samples, or repeat an earlier job's.
  std::vector<std::string> DescribeOverlaps(const History& seen_before) const;
  // A line for each replayed source that such a stream has to start over.
  std::vector<std::string> DescribeWraps(int64_t samples) const;

 private:
  // The sources of one list of the spec.
  struct List : SourceList {
    std::vector<int64_t> Weights() const;

    WeightBy weight_by = WeightBy::kSamples;
    Pool pool;
    Order order;
  };

  Sample Take(Draw side) const;
  auto TokensOf() const {
    return [this](Draw side) {
      const Sample sample = Take(side);
      return sample.source->TrainedTokens(sample.number);
    };
  }
  // The new and the replayed samples among the first `length`.
  std::vector<int64_t> CountSides(int64_t length) const;
  // The training sources, and then the held-out ones.
  std::vector<const Source*> AllSources() const;

  List new_;
  List replay_;
  Mix mix_;
  SourceList held_out_;
  int64_t first_replayed_held_out_ = 0;
  int max_seq_len_ = 0;
};

}  // namespace traind

#endif  // WORKER_DATA_DATASET_H_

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

// Identifies the sample at one position of the training stream.
struct Sample {
  const Source* source;
  int64_t number;
  bool replay;
  // Counts the earlier draws from the same source.
  int64_t draw;

  int Length() const { return source->Length(number); }
  Example Read() const { return source->Read(number); }
};

// Holds a job's data: the endless training stream of new and replayed samples,
// and the held-out sets. The stream depends only on the spec, the files, and
// the positions at which the source weights or the replay fraction changed.
// Const methods are thread-safe.
class Dataset {
 public:
  // Loads all sources, and fills in their defaults in `spec`. The spec must be
  // complete and have `data.max_seq_len` set. A token id of `vocab_size` or
  // more is an error. `inherited` lists the earlier jobs' data that
  // `replay.from` refers to, and `places` says where that may be.
  // `saved` is the spec of the checkpoint from which the job resumes, if it
  // does.
  static absl::StatusOr<Dataset> Load(v1::JobSpec& spec,
                                      const ModelTokenizer& tokenizer,
                                      int64_t vocab_size, const Notify& notify,
                                      const History& inherited = {},
                                      Fetchers fetchers = BuiltInFetchers(),
                                      const SearchPlaces& places = {},
                                      const v1::JobSpec* saved = nullptr);

  // These two give a job with `replay.generate` its last replayed source, and
  // must come before the stream is used. Each replaces what either gave before.
  //
  // Makes up `samples` samples of `length` tokens, and `held_out` more, so that
  // a job can be sized before the real ones exist.
  absl::Status StandInForGenerated(int64_t samples, int64_t held_out,
                                   int length);
  // Loads a file of rows with `input_ids` and `labels`, and holds out a share.
  absl::Status LoadGenerated(const Path& path, double held_out_share,
                             const v1::DataSpec& data,
                             const ModelTokenizer& tokenizer,
                             int64_t vocab_size, const Notify& notify);
  bool has_stand_in() const { return generated_ == Generated::kStandIn; }

  Sample At(int64_t position) const;

  // Returns the length of the stream that holds this many epochs of new data.
  // Replayed samples come on top of those.
  int64_t LengthOfEpochs(double epochs) const;

  // Returns the sources of new data, followed by the replayed sources.
  std::vector<const Source*> TrainingSources() const;
  const std::vector<Source>& new_sources() const { return new_.sources; }
  // Returns the chat templates of the training sources that hold conversations.
  std::vector<const ChatTemplate*> Templates() const;
  const std::vector<Source>& held_out() const { return held_out_.sources; }
  // Returns true if `held_out`, which must be an element of held_out(), is a
  // held-out set of the replayed data.
  bool IsReplayed(const Source& held_out) const {
    return &held_out - held_out_.sources.data() >= first_replayed_held_out_;
  }

  // Returns the replay fraction that was set last.
  double replay_share() const {
    return 1.0 * mix_.phases().back().billionths / Mix::kBillion;
  }
  // Changes the replay fraction from `position` on. None of those positions may
  // have been used yet.
  void SetReplayShare(int64_t position, double share);

  // Returns how many of the stream's first `length` samples come from each of
  // TrainingSources().
  std::vector<int64_t> CountDraws(int64_t length) const;

  // Adds the history of the weights and the replay fraction, and the sources,
  // to a checkpoint's `state`. The caller must have set its positions already.
  void Record(v1::StreamState& state) const;
  // Returns the data that the job had trained on or held out at `state`,
  // without the entries of `known`. The job's own sources have no `job_id`.
  History Seen(const v1::StreamState& state, const History& known) const;
  // Returns the records of the job's own sources, from which Seen starts.
  std::vector<v1::SeenSource*> OwnRecipes();
  // Resumes from `state`, and applies the spec's source weights from that
  // position on. It fails if a source's contents differ from those recorded.
  // An earlier job's held-out set counts only if both have it.
  // Returns true if the weights have changed.
  absl::StatusOr<bool> Resume(const v1::StreamState& state);
  // Fails if a file that is read in place has been modified.
  absl::Status CheckUnchanged() const;

  // Returns one line for the user about each source. It gives the number of
  // samples, the passes that a stream of length `samples` makes over the source
  // (unless `samples` is 0), and what was truncated or skipped.
  std::vector<std::string> Describe(int64_t samples) const;
  // Returns a message for each training source that contains held-out samples,
  // or that starts with the same samples as in an earlier job.
  std::vector<std::string> DescribeOverlaps(const History& seen_before) const;
  // Returns a line for each replayed source that a stream of length `samples`
  // exhausts and has to start again.
  std::vector<std::string> DescribeWraps(int64_t samples) const;

 private:
  // Holds the sources of one list in the spec, and how they are sampled.
  struct List : SourceList {
    std::vector<int64_t> Weights() const;

    WeightBy weight_by = WeightBy::kSamples;
    Pool pool;
    Order order;
  };

  enum class Generated { kNone, kStandIn, kLoaded };

  // Each list has one source.
  void SetGenerated(Generated kind, const SourceList& samples,
                    const SourceList& held_out);
  // Fails unless the sources are those of `state`.
  absl::Status MatchSources(const v1::StreamState& state);
  Sample Take(Draw side) const;
  auto TokensOf() const {
    return [this](Draw side) {
      const Sample sample = Take(side);
      return sample.source->TrainedTokens(sample.number);
    };
  }
  // Returns the numbers of new and of replayed samples among the first
  // `length`.
  std::vector<int64_t> CountSides(int64_t length) const;
  // Returns the training sources, followed by the held-out ones.
  std::vector<const Source*> AllSources() const;

  List new_;
  List replay_;
  Mix mix_;
  SourceList held_out_;
  int64_t first_replayed_held_out_ = 0;
  int max_seq_len_ = 0;
  Generated generated_ = Generated::kNone;
};

}  // namespace traind

#endif  // WORKER_DATA_DATASET_H_

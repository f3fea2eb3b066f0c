#ifndef WORKER_DATA_DATASET_H_
#define WORKER_DATA_DATASET_H_

#include <cstdint>
#include <string>
#include <vector>

#include "common/status.h"
#include "traind/v1/checkpoint.pb.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/pool.h"
#include "worker/data/source.h"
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
// weights changed. Thread-safe.
class Dataset {
 public:
  // `spec` is complete, with `data.max_seq_len` set; this fills in the sources'
  // defaults. A token id from `vocabulary_size` up is an error.
  static absl::StatusOr<Dataset> Load(v1::JobSpec& spec,
                                      const ModelTokenizer& tokenizer,
                                      int64_t vocabulary_size,
                                      const Notify& notify);

  Sample At(int64_t position) const;

  // The length of the stream that holds this many epochs, and replay on top.
  int64_t LengthOfEpochs(double epochs) const;

  // The new and the replayed ones.
  std::vector<const Source*> TrainingSources() const;
  // Of those that hold conversations.
  std::vector<const ChatTemplate*> Templates() const;
  const std::vector<Source>& held_out() const { return held_out_; }

  // The samples that the stream's first `length` positions draw from each of
  // the training sources.
  std::vector<int64_t> CountDraws(int64_t length) const;

  // Adds the phases and the sources to a state that has its positions.
  void Record(v1::StreamState& state) const;
  // Goes on from the state, with the spec's weights from there on. Fails if a
  // source's contents are not those recorded. Returns whether weights changed.
  absl::StatusOr<bool> Resume(const v1::StreamState& state);
  // Fails if a file that is read in place has been written to.
  absl::Status CheckUnchanged() const;

  // For people, a line a source: its samples, the passes that a stream of
  // `samples` makes over it (unless that is 0), and what was cut or skipped.
  std::vector<std::string> Describe(int64_t samples) const;

 private:
  // The sources of one list of the spec.
  struct List {
    std::vector<Source> sources;
    Pool pool;
    bool shuffle = false;
    uint64_t seed = 0;
  };

  // The new and the replayed samples among the first `length`.
  std::vector<int64_t> CountSides(int64_t length) const;
  // The training sources, and then the held-out ones.
  std::vector<const Source*> AllSources() const;

  List new_;
  List replay_;
  // In billionths.
  int64_t replay_share_ = 0;
  std::vector<Source> held_out_;
};

}  // namespace traind

#endif  // WORKER_DATA_DATASET_H_

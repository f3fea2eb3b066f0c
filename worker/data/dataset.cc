#include "worker/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "worker/data/blend.h"
#include "worker/data/permutation.h"
#include "worker/data/shard_cache.h"

namespace traind {
namespace {

using SourceSpecs = google::protobuf::RepeatedPtrField<v1::SourceSpec>;

constexpr int64_t kBillion = 1'000'000'000;

// Sizes as they are, so that an epoch passes over each source exactly once.
std::vector<int64_t> Weights(const std::vector<Source>& sources) {
  double total = 0;
  for (const Source& source : sources) total += source.spec().weight();
  std::vector<int64_t> weights;
  weights.reserve(sources.size());
  for (const Source& source : sources) {
    weights.push_back(
        total == 0 ? source.size()
                   : std::max<int64_t>(1, std::llround(source.spec().weight() /
                                                       total * kBillion)));
  }
  return weights;
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Load(v1::JobSpec& spec,
                                      const ModelTokenizer& tokenizer,
                                      int64_t vocabulary_size,
                                      const Notify& notify) {
  Dataset dataset;
  const auto load_one = [&](v1::SourceSpec& entry,
                            std::vector<Source>& sources) -> absl::Status {
    ASSIGN_OR_RETURN(LoadedShard loaded,
                     LoadShard(entry, spec.data(), tokenizer, notify));
    const int32_t highest_id = loaded.shard.footer().highest_id;
    if (highest_id >= vocabulary_size) {
      return BadSpec(entry.path(), " has the token id ", highest_id,
                     ", and the model's vocab_size is ", vocabulary_size,
                     "; check model.tokenizer");
    }
    ASSIGN_OR_RETURN(Source source,
                     Source::Create(entry, spec.data(), std::move(loaded)));
    if (entry.eval_fraction() > 0) {
      ASSIGN_OR_RETURN(dataset.held_out_.emplace_back(),
                       source.HoldOut(entry.eval_fraction()));
    }
    sources.push_back(std::move(source));
    return absl::OkStatus();
  };
  const auto load = [&](std::string_view key, SourceSpecs& entries,
                        std::vector<Source>& sources) {
    for (int i = 0; i < entries.size(); ++i) {
      RETURN_IF_ERROR(Annotate(load_one(entries[i], sources),
                               absl::StrCat(key, "[", i, "]")));
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(load("data.train", *spec.mutable_data()->mutable_train(),
                       dataset.new_.sources));
  RETURN_IF_ERROR(load("data.eval", *spec.mutable_data()->mutable_eval(),
                       dataset.held_out_));
  if (spec.has_replay()) {
    RETURN_IF_ERROR(load("replay.sources",
                         *spec.mutable_replay()->mutable_sources(),
                         dataset.replay_.sources));
  }

  dataset.new_.weights = Weights(dataset.new_.sources);
  dataset.new_.shuffle = spec.data().shuffle();
  dataset.new_.seed = spec.trainer().seed();
  dataset.replay_.weights = Weights(dataset.replay_.sources);
  dataset.replay_.shuffle = spec.replay().reshuffle();
  dataset.replay_.seed = spec.replay().seed();
  dataset.replay_share_ = std::min<int64_t>(
      std::llround(spec.replay().fraction().number_value() * kBillion),
      kBillion - 1);
  return dataset;
}

Sample Dataset::At(int64_t position) const {
  const int64_t shares[] = {kBillion - replay_share_, replay_share_};
  const Draw side = Blend(position, shares);
  const Pool& pool = side.branch == 0 ? new_ : replay_;
  const Draw draw = Blend(side.count, pool.weights);
  const Source& source = pool.sources[draw.branch];

  const int64_t drawn = draw.count + source.spec().offset();
  int64_t number = drawn % source.size();
  if (pool.shuffle) {
    const int64_t pass = drawn / source.size();
    number = Permute(
        number, source.size(),
        CombineKeys(CombineKeys(pool.seed, source.content_hash()), pass));
  }
  return {.source = &source, .number = number, .replay = side.branch == 1};
}

int64_t Dataset::LengthOfEpochs(double epochs) const {
  int64_t epoch = 0;
  for (const Source& source : new_.sources) epoch += source.size();
  const __int128 new_samples = std::max(1LL, std::llround(epochs * epoch));
  return new_samples * kBillion / (kBillion - replay_share_);
}

std::vector<const Source*> Dataset::TrainingSources() const {
  std::vector<const Source*> sources;
  for (const Pool* pool : {&new_, &replay_}) {
    for (const Source& source : pool->sources) sources.push_back(&source);
  }
  return sources;
}

std::vector<const ChatTemplate*> Dataset::Templates() const {
  std::vector<const ChatTemplate*> templates;
  for (const Source* source : TrainingSources()) {
    if (source->chat_template()) templates.push_back(&*source->chat_template());
  }
  return templates;
}

std::vector<int64_t> Dataset::CountDraws(int64_t length) const {
  std::vector<int64_t> sides, draws;
  CountBlend(length, {{kBillion - replay_share_, replay_share_}}, sides);
  CountBlend(sides[0], new_.weights, draws);
  CountBlend(sides[1], replay_.weights, draws);
  return draws;
}

std::vector<std::string> Dataset::Describe(int64_t samples) const {
  const std::vector<int64_t> draws = CountDraws(samples);
  std::vector<std::string> lines;
  for (const auto& [role, sources] : {std::pair("Train on ", &new_.sources),
                                      std::pair("Replay ", &replay_.sources),
                                      std::pair("Hold out ", &held_out_)}) {
    for (const Source& source : *sources) {
      std::string& line = lines.emplace_back(absl::StrCat(
          role, source.spec().name(), ": ", source.size(), " samples"));
      if (samples > 0 && lines.size() <= draws.size()) {
        const double passes = 1.0 * draws[lines.size() - 1] / source.size();
        absl::StrAppendFormat(&line, ", %.4g pass%s", passes,
                              passes == 1 ? "" : "es");
      }
      if (const int64_t cut = source.truncated(); cut > 0) {
        absl::StrAppend(&line, "; ", cut, " cut to data.max_seq_len, by ",
                        source.cut_tokens(), " tokens in all");
      }
      if (source.skipped() > 0) {
        absl::StrAppend(&line, "; ", source.skipped(),
                        " skipped (bad, too long, or nothing to train on)");
      }
    }
  }
  return lines;
}

}  // namespace traind

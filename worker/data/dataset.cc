#include "worker/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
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

  for (List* list : {&dataset.new_, &dataset.replay_}) {
    list->pool.SetWeights(0, Weights(list->sources));
  }
  dataset.new_.shuffle = spec.data().shuffle();
  dataset.new_.seed = spec.trainer().seed();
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
  const List& list = side.branch == 0 ? new_ : replay_;
  const Draw draw = list.pool.At(side.count);
  const Source& source = list.sources[draw.branch];

  const int64_t drawn = draw.count + source.spec().offset();
  int64_t number = drawn % source.size();
  if (list.shuffle) {
    const int64_t pass = drawn / source.size();
    number = Permute(
        number, source.size(),
        CombineKeys(CombineKeys(list.seed, source.content_hash()), pass));
  }
  return {.source = &source,
          .number = number,
          .replay = side.branch == 1,
          .draw = draw.count};
}

int64_t Dataset::LengthOfEpochs(double epochs) const {
  int64_t epoch = 0;
  for (const Source& source : new_.sources) epoch += source.size();
  const __int128 new_samples = std::max(1LL, std::llround(epochs * epoch));
  return new_samples * kBillion / (kBillion - replay_share_);
}

std::vector<const Source*> Dataset::TrainingSources() const {
  std::vector<const Source*> sources;
  for (const List* list : {&new_, &replay_}) {
    for (const Source& source : list->sources) sources.push_back(&source);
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

std::vector<const Source*> Dataset::AllSources() const {
  std::vector<const Source*> sources = TrainingSources();
  for (const Source& source : held_out_) sources.push_back(&source);
  return sources;
}

std::vector<int64_t> Dataset::CountSides(int64_t length) const {
  std::vector<int64_t> sides;
  CountBlend(length, {{kBillion - replay_share_, replay_share_}}, sides);
  return sides;
}

std::vector<int64_t> Dataset::CountDraws(int64_t length) const {
  const std::vector<int64_t> sides = CountSides(length);
  std::vector<int64_t> draws = new_.pool.CountDraws(sides[0]);
  std::ranges::copy(replay_.pool.CountDraws(sides[1]),
                    std::back_inserter(draws));
  return draws;
}

void Dataset::Record(v1::StreamState& state) const {
  for (const auto& [list, phases] :
       {std::pair(&new_, state.mutable_train_phases()),
        std::pair(&replay_, state.mutable_replay_phases())}) {
    for (const Pool::Phase& phase : list->pool.phases()) {
      v1::StreamState::Phase& entry = *phases->Add();
      entry.set_first_draw(phase.first_draw);
      entry.mutable_weights()->Add(phase.weights.begin(), phase.weights.end());
    }
  }
  const std::vector<int64_t> draws = CountDraws(state.position());
  std::map<const Source*, v1::StreamState::Source*> entries;
  for (const Source* source : AllSources()) {
    const size_t i = entries.size();
    v1::StreamState::Source& entry = *(entries[source] = state.add_sources());
    entry.set_name(source->spec().name());
    entry.set_role(i < new_.sources.size() ? "train"
                   : i < draws.size()      ? "replay"
                                           : "held_out");
    entry.set_content_hash(source->content_hash());
    entry.set_samples(source->size());
    if (i < draws.size()) entry.set_drawn(draws[i]);
  }
  const auto add_untrained = [&](const v1::StreamState::Row& row) {
    for (const int64_t position : row.positions()) {
      const Sample sample = At(position);
      entries[sample.source]->add_untrained_draws(sample.draw);
    }
  };
  std::ranges::for_each(state.waiting(), add_untrained);
  add_untrained(state.loose());
  add_untrained(state.skipped());
  for (auto& entry : *state.mutable_sources()) {
    std::ranges::sort(*entry.mutable_untrained_draws());
  }
}

absl::StatusOr<bool> Dataset::Resume(const v1::StreamState& state) {
  const std::vector<const Source*> sources = AllSources();
  for (int i = 0; i < std::ssize(sources); ++i) {
    if (state.sources_size() != std::ssize(sources) ||
        state.sources(i).content_hash() != sources[i]->content_hash() ||
        state.sources(i).samples() != sources[i]->size()) {
      return Failure(sources[i]->spec().path(),
                     ": the data has changed since the job's checkpoint; put "
                     "it back, or choose another --output-dir");
    }
  }
  const std::vector<int64_t> sides = CountSides(state.position());
  const auto resume = [](const auto& phases, int64_t draws, List& list) {
    list.pool = {};
    for (const v1::StreamState::Phase& phase : phases) {
      list.pool.SetWeights(phase.first_draw(),
                           {phase.weights().begin(), phase.weights().end()});
    }
    list.pool.SetWeights(draws, Weights(list.sources));
    return std::ssize(list.pool.phases()) > phases.size();
  };
  const bool changed = resume(state.train_phases(), sides[0], new_);
  return resume(state.replay_phases(), sides[1], replay_) || changed;
}

absl::Status Dataset::CheckUnchanged() const {
  for (const Source* source : AllSources()) {
    RETURN_IF_ERROR(source->CheckUnchanged());
  }
  return absl::OkStatus();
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
        absl::StrAppend(&line, "; ", source.skipped(), " skipped (",
                        source.DescribeSkips(), ")");
      }
    }
  }
  return lines;
}

}  // namespace traind

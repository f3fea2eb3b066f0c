#include "worker/data/dataset.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/spec/spec.h"
#include "worker/data/inheritance.h"
#include "worker/data/shard_builder.h"

namespace traind {
namespace {

// An `auto` replay fraction starts at this value. The first steps do the most
// damage, and replay costs the new data least in them.
constexpr double kFirstShare = 0.4;

}  // namespace

std::vector<int64_t> Dataset::List::Weights() const {
  std::vector<double> shares;
  std::vector<int64_t> weights;
  for (const Source& source : sources) {
    weights.push_back(source.size());
    if (source.spec().has_weight()) {
      shares.push_back(source.spec().weight());
    } else if (weight_by != WeightBy::kSamples) {
      shares.push_back(weight_by == WeightBy::kTokens ? source.tokens()
                                                      : source.documents());
    }
  }
  // If `shares` is empty, the weights stay the sources' sizes, so that an epoch
  // has each sample exactly once.
  const double total = std::accumulate(shares.begin(), shares.end(), 0.0);
  for (size_t i = 0; i < shares.size(); ++i) {
    weights[i] =
        std::max<int64_t>(1, std::llround(shares[i] / total * Mix::kBillion));
  }
  return weights;
}

absl::StatusOr<Dataset> Dataset::Load(
    v1::JobSpec& spec, const ModelTokenizer& tokenizer, int64_t vocab_size,
    const Notify& notify, const History& inherited, Fetchers fetchers,
    const SearchPlaces& places, const v1::JobSpec* saved) {
  Dataset dataset;
  const v1::JobSpec given = spec;
  v1::DataSpec& data = *spec.mutable_data();
  const SourceOpener opener{data,     tokenizer, vocab_size,
                            fetchers, notify,    dataset.held_out_};
  RETURN_IF_ERROR(opener.Open("data.train", *data.mutable_train(), dataset.new_,
                              ObjectiveOf(spec)));
  const Inheritance inheritance{data, fetchers, notify};
  RETURN_IF_ERROR(
      inheritance.ToSources("data.eval", {given.data().train(), data.train()},
                            PurposeOf(ObjectiveOf(spec)),
                            saved != nullptr ? &saved->data().eval() : nullptr,
                            *data.mutable_eval()));
  RETURN_IF_ERROR(opener.Open("data.eval", *data.mutable_eval(),
                              dataset.held_out_, ObjectiveOf(spec)));
  dataset.first_replayed_held_out_ = std::ssize(dataset.held_out());
  if (spec.has_replay()) {
    RETURN_IF_ERROR(opener.Open("replay.sources",
                                *spec.mutable_replay()->mutable_sources(),
                                dataset.replay_));
    RETURN_IF_ERROR(inheritance.ToSources(
        "replay.eval", {given.replay().sources(), spec.replay().sources()},
        Purpose::kExamples,
        saved != nullptr ? &saved->replay().eval() : nullptr,
        *spec.mutable_replay()->mutable_eval()));
    RETURN_IF_ERROR(opener.Open("replay.eval",
                                *spec.mutable_replay()->mutable_eval(),
                                dataset.held_out_));
  }
  std::set<std::string> names;
  if (spec.replay().has_generate()) names.insert(kGeneratedSource);
  for (const auto& [key, source] : SourcesOf(spec))
    names.insert(source->name());
  EarlierData earlier(places, spec, inherited);
  RETURN_IF_ERROR(
      opener.Reopen(inherited, std::move(names), earlier, dataset.replay_));
  const v1::ReplaySpec& replay = spec.replay();
  if (!replay.from().empty() && dataset.replay_.sources.empty())
    return Failure("replay.from: there is nothing to replay");

  dataset.max_seq_len_ = data.max_seq_len();
  dataset.new_.weight_by = WeightByOf(data);
  dataset.new_.order = {data.shuffle(),
                        static_cast<uint64_t>(spec.trainer().seed())};
  dataset.replay_.weight_by = WeightByOf(replay);
  dataset.replay_.order = {replay.reshuffle(),
                           static_cast<uint64_t>(replay.seed())};
  for (List* list : {&dataset.new_, &dataset.replay_})
    list->pool.SetWeights(0, list->Weights());
  dataset.mix_ = Mix(UnitOf(replay) == ReplayUnit::kTokens);
  dataset.SetReplayShare(0, IsAuto(replay.fraction())
                                ? std::clamp(kFirstShare, replay.min_fraction(),
                                             replay.max_fraction())
                                : replay.fraction().number_value());
  return dataset;
}

absl::Status Dataset::StandInForGenerated(int64_t samples, int64_t held_out,
                                          int length) {
  v1::SourceSpec spec;
  spec.set_name(kGeneratedSource);
  spec.set_sample(NameOfChoice(SampleKind::kDocument));
  v1::DataSpec data;
  data.set_max_seq_len(max_seq_len_);
  ASSIGN_OR_RETURN(const Source one,
                   Source::Create(spec, data, {Shard::OfZeros(length)}));
  const auto repeated = [&](int64_t count) {
    SourceList list;
    list.Add(one.Subset(count, [](int64_t /*sample*/) { return 0; }), {});
    return list;
  };
  SetGenerated(Generated::kStandIn, repeated(samples), repeated(held_out));
  return absl::OkStatus();
}

absl::Status Dataset::LoadGenerated(const Path& path, double held_out_share,
                                    const v1::DataSpec& data,
                                    const ModelTokenizer& tokenizer,
                                    int64_t vocab_size, const Notify& notify) {
  SourceOpener::Specs specs;
  v1::SourceSpec& spec = *specs.Add();
  spec.set_path(path.string());
  spec.set_name(kGeneratedSource);
  spec.set_eval_fraction(held_out_share);
  // The first reader knows no rows of token ids.
  v1::DataSpec latest = data;
  latest.set_reader_version(kReaderVersion);
  SourceList samples, held_out;
  const SourceOpener opener{latest, tokenizer, vocab_size, BuiltInFetchers(),
                            notify, held_out};
  RETURN_IF_ERROR(opener.Open("replay.generate", specs, samples));
  SetGenerated(Generated::kLoaded, samples, held_out);
  return absl::OkStatus();
}

void Dataset::SetGenerated(Generated kind, const SourceList& samples,
                           const SourceList& held_out) {
  for (const auto& [from, to] :
       {std::pair<const SourceList*, SourceList*>(&samples, &replay_),
        {&held_out, &held_out_}}) {
    if (generated_ != Generated::kNone) {
      to->sources.pop_back();
      to->recipes.pop_back();
    }
    to->Add(from->sources[0], from->recipes[0]);
  }
  generated_ = kind;
  replay_.pool = {};
  replay_.pool.SetWeights(0, replay_.Weights());
  mix_.Forget(0);
}

void Dataset::SetReplayShare(int64_t position, double share) {
  mix_.SetShare(position, std::min<int64_t>(std::llround(share * Mix::kBillion),
                                            Mix::kBillion - 1));
}

Sample Dataset::At(int64_t position) const {
  return Take(mix_.At(position, TokensOf()));
}

Sample Dataset::Take(Draw side) const {
  const List& list = side.branch == 0 ? new_ : replay_;
  const Draw draw = list.pool.At(side.count);
  const Source& source = list.sources[draw.branch];
  return {.source = &source,
          .number = list.order.SampleOf(draw.count + source.spec().offset(),
                                        source.size(), source.content_hash()),
          .replay = side.branch == 1,
          .draw = draw.count};
}

int64_t Dataset::LengthOfEpochs(double epochs) const {
  int64_t epoch = 0;
  for (const Source& source : new_.sources) epoch += source.size();
  return mix_.LengthHolding(std::max(1LL, std::llround(epochs * epoch)),
                            TokensOf());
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
  for (const Source& source : held_out()) sources.push_back(&source);
  return sources;
}

std::vector<int64_t> Dataset::CountSides(int64_t length) const {
  const int64_t replayed = mix_.CountReplayed(length, TokensOf());
  return {length - replayed, replayed};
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
  for (const Mix::Phase& phase : mix_.phases()) {
    v1::StreamState::Share& share = *state.add_replay_shares();
    share.set_position(phase.position);
    share.set_billionths(phase.billionths);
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

History Dataset::Seen(const v1::StreamState& state,
                      const History& known) const {
  std::set<std::string> old;
  for (const v1::SeenSource& seen : known) old.insert(seen.SerializeAsString());
  History history;
  auto entry = state.sources().begin();
  for (const List* list : {&new_, &replay_}) {
    for (size_t i = 0; i < list->sources.size(); ++i, ++entry) {
      if (entry->drawn() == entry->untrained_draws_size() ||
          old.contains(list->recipes[i].SerializeAsString()))
        continue;
      const int64_t offset = list->sources[i].spec().offset();
      Selection& selection =
          *(*history.Add() = list->recipes[i]).add_selections();
      selection.set_max_seq_len(max_seq_len_);
      selection.set_shuffle(list->order.shuffle);
      selection.set_seed(list->order.seed);
      selection.set_first(offset);
      selection.set_count(entry->drawn());
      for (const int64_t draw : entry->untrained_draws())
        selection.add_untrained(offset + draw);
      DropRepeats(entry->samples(), selection);
    }
  }
  for (const v1::SeenSource& recipe : held_out_.recipes) {
    if (!old.contains(recipe.SerializeAsString())) *history.Add() = recipe;
  }
  return history;
}

std::vector<v1::SeenSource*> Dataset::OwnRecipes() {
  std::vector<v1::SeenSource*> own;
  for (auto* recipes : {&new_.recipes, &replay_.recipes, &held_out_.recipes}) {
    for (v1::SeenSource& recipe : *recipes) {
      if (recipe.job_id().empty()) own.push_back(&recipe);
    }
  }
  return own;
}

absl::Status Dataset::MatchSources(const v1::StreamState& state) {
  const auto is_of = [](const Source& source) {
    return [&source](const v1::StreamState::Source& entry) {
      return entry.content_hash() == source.content_hash() &&
             entry.samples() == source.size();
    };
  };
  const auto changed = [](const Source& source) {
    return Failure(source.spec().path(),
                   ": the data has changed since the job's checkpoint, or its "
                   "chat template has; put it back, or run a new job with "
                   "another --output-dir");
  };
  auto next = state.sources().begin();
  const auto end = state.sources().end();
  for (const Source* source : TrainingSources()) {
    if (next == end || !is_of(*source)(*next)) return changed(*source);
    ++next;
  }
  SourceList kept;
  for (size_t i = 0; i < held_out().size(); ++i) {
    const auto found = std::find_if(next, end, is_of(held_out()[i]));
    if (found != end) {
      next = found + 1;
      kept.Add(held_out()[i], held_out_.recipes[i]);
    } else if (held_out_.recipes[i].job_id().empty()) {
      return changed(held_out()[i]);
    }
  }
  held_out_ = std::move(kept);
  return absl::OkStatus();
}

absl::StatusOr<bool> Dataset::Resume(const v1::StreamState& state) {
  RETURN_IF_ERROR(MatchSources(state));
  const auto restore = [](const auto& phases, Pool& pool) {
    pool = {};
    for (const v1::StreamState::Phase& phase : phases) {
      pool.SetWeights(phase.first_draw(),
                      {phase.weights().begin(), phase.weights().end()});
    }
  };
  restore(state.train_phases(), new_.pool);
  restore(state.replay_phases(), replay_.pool);
  for (const v1::StreamState::Share& share : state.replay_shares())
    mix_.SetShare(share.position(), share.billionths());
  const std::vector<int64_t> sides = CountSides(state.position());
  new_.pool.SetWeights(sides[0], new_.Weights());
  replay_.pool.SetWeights(sides[1], replay_.Weights());
  mix_.Forget(state.position());
  return std::ssize(new_.pool.phases()) > state.train_phases_size() ||
         std::ssize(replay_.pool.phases()) > state.replay_phases_size();
}

absl::Status Dataset::CheckUnchanged() const {
  for (const Source* source : AllSources()) {
    RETURN_IF_ERROR(source->CheckUnchanged());
  }
  return absl::OkStatus();
}

std::vector<std::string> Dataset::DescribeOverlaps(
    const History& seen_before) const {
  const auto split = [](const v1::SeenSource& recipe) {
    const bool windows = SampleKindOf(recipe.source()) == SampleKind::kWindow;
    return std::tuple(recipe.source().eval_fraction(), windows,
                      windows ? recipe.data().max_seq_len() : 0);
  };
  std::vector<std::string> lines;
  for (const List* list : {&new_, &replay_}) {
    for (size_t i = 0; i < list->sources.size(); ++i) {
      const v1::SeenSource& recipe = list->recipes[i];
      const v1::SourceSpec& spec = list->sources[i].spec();
      for (size_t j = 0; j < held_out().size(); ++j) {
        const v1::SeenSource& other = held_out_.recipes[j];
        if (other.content_hash() != recipe.content_hash() ||
            (other.source().eval_fraction() > 0 &&
             split(other) == split(recipe)))
          continue;
        lines.push_back(absl::StrCat(
            "Warning: ", spec.name(), " has samples of the held-out set ",
            held_out()[j].spec().name(),
            ", as they split the same data differently"));
      }
      for (const v1::SeenSource& seen : seen_before) {
        if (list != &new_ || seen.content_hash() != recipe.content_hash() ||
            seen.selections_size() != 1)
          continue;
        const Selection& old = seen.selections(0);
        if (old.first() == spec.offset() &&
            old.count() < list->sources[i].size() &&
            old.shuffle() == new_.order.shuffle &&
            static_cast<uint64_t>(old.seed()) == new_.order.seed &&
            split(seen) == split(recipe)) {
          lines.push_back(absl::StrCat(
              "Notice: ", spec.name(), " starts with the samples that job ",
              seen.job_id(), " had; to go on after those, set its offset to ",
              old.first() + old.count()));
        }
      }
    }
  }
  return lines;
}

std::vector<std::string> Dataset::DescribeWraps(int64_t samples) const {
  const std::vector<int64_t> draws =
      replay_.pool.CountDraws(CountSides(samples)[1]);
  std::vector<std::string> lines;
  for (size_t i = 0; i < draws.size(); ++i) {
    const Source& source = replay_.sources[i];
    const int64_t wraps = (draws[i] - 1) / source.size();
    if (wraps <= 0) continue;
    lines.push_back(absl::StrFormat(
        "Replayed %d samples of %s, which has %d: it wrapped %d time%s",
        draws[i], source.spec().name(), source.size(), wraps,
        wraps == 1 ? "" : "s"));
  }
  return lines;
}

std::vector<std::string> Dataset::Describe(int64_t samples) const {
  const std::vector<int64_t> draws = CountDraws(samples);
  std::vector<std::string> lines;
  for (const auto& [role, sources] :
       {std::pair("Train on ", &new_.sources),
        std::pair("Replay ", &replay_.sources),
        std::pair("Hold out ", &held_out_.sources)}) {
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

#include "worker/data/source_list.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include "absl/crc/crc32c.h"
#include "common/fs/disk.h"
#include "common/spec/spec.h"
#include "worker/data/selection.h"
#include "worker/data/shard_cache.h"
#include "worker/s3/pins.h"

namespace traind {
namespace {

struct Parts {
  Source main;
  std::optional<Source> held_out;
};

// Returns the checksum of the first N tokens, for each N up to all of them.
std::vector<uint32_t> ChecksumsOf(const Tokenizer& tokenizer) {
  std::vector<uint32_t> sums = {0};
  for (int32_t id = 0; id < tokenizer.size(); ++id) {
    sums.push_back(static_cast<uint32_t>(absl::ExtendCrc32c(
        absl::crc32c_t{sums.back()}, tokenizer.Decode({&id, 1}) + "\n")));
  }
  return sums;
}

// Returns the tokenizer with the tokens, the EOS token and the chat template
// that the earlier job used for this source. Tokens may have been added since.
absl::StatusOr<ModelTokenizer> TokenizerFor(
    const v1::SeenSource& seen, const SourceOpener& opener,
    const std::vector<uint32_t>& checksums, bool first_reader) {
  const auto found = std::find(
      checksums.begin() + opener.tokenizer.tokenizer.size_without_added(),
      checksums.end(), seen.tokenizer_crc32c());
  const int32_t size = found - checksums.begin();
  const int32_t end = seen.end_token();
  if (found == checksums.end() || end < 0 || end >= size ||
      end >= opener.vocab_size) {
    return BadSpec(
        "it used another tokenizer; list its files under replay.sources "
        "instead");
  }
  ASSIGN_OR_RETURN(ModelTokenizer tokenizer,
                   EarlierTokenizer(opener.tokenizer, size, first_reader));
  tokenizer.end_token = end;
  tokenizer.special_tokens["eos_token"] = tokenizer.tokenizer.Decode({&end, 1});
  if (!seen.source().train_on().empty() &&
      seen.chat_template() != tokenizer.chat_template) {
    tokenizer.files[kChatTemplateFile] = tokenizer.chat_template =
        seen.chat_template();
    tokenizer.files[kToolUseTemplateFile] = tokenizer.tool_use_template = "";
  }
  return tokenizer;
}

absl::StatusOr<Parts> Split(const SourceOpener& opener,
                            const v1::DataSpec& data,
                            const v1::SourceSpec& spec, LoadedShard loaded) {
  const int32_t highest_id = loaded.shard.footer().highest_id;
  if (highest_id >= opener.vocab_size) {
    return BadSpec(
        spec.path(), " has the token id ", highest_id,
        ", and the model's vocab_size is ", opener.vocab_size,
        "; check model.tokenizer, or list the token under model.add_tokens");
  }
  Parts parts;
  ASSIGN_OR_RETURN(parts.main, Source::Create(spec, data, std::move(loaded)));
  if (spec.eval_fraction() > 0) {
    ASSIGN_OR_RETURN(parts.held_out, parts.main.HoldOut(spec.eval_fraction()));
  }
  return parts;
}

// Loads an earlier job's source again. Returns nothing if no sample has a
// trained token within a row, or if a held-out set is lost.
absl::StatusOr<std::optional<Source>> Rebuild(
    const SourceOpener& opener, const std::vector<uint32_t>& checksums,
    const v1::SeenSource& seen, const std::string& name, EarlierData& earlier) {
  const EarlierJobPins pins(seen.job_id());
  v1::SourceSpec spec = seen.source();
  spec.set_name(name);
  spec.clear_weight();
  spec.clear_offset();
  v1::DataSpec data = seen.data();
  // The first release recorded no version.
  if (!data.has_reader_version()) data.set_reader_version(1);
  const SourceUse use = seen.held_out() && spec.eval_fraction() == 0
                            ? SourceUse::kHeldOut
                            : SourceUse::kTraining;
  ASSIGN_OR_RETURN(const ModelTokenizer tokenizer,
                   TokenizerFor(seen, opener, checksums, IsFirstReader(data)));
  const ObjectiveType objective = ParseChoice<ObjectiveType>(seen.objective())
                                      .value_or(ObjectiveType::kSft);
  const auto load = [&](v1::SourceSpec& candidate) {
    return LoadShard(candidate, data, use, tokenizer, opener.fetchers,
                     opener.notify, objective);
  };
  absl::StatusOr<LoadedShard> found =
      earlier.Find(seen, load, opener.notify, spec);
  if (const absl::Status& lost = found.status(); !lost.ok()) {
    if (IsIoError(lost) || absl::IsUnavailable(lost)) return lost;
    if (!seen.held_out()) {
      return absl::Status(
          lost.code(),
          absl::StrCat(
              lost.message(),
              "; no copy of that data was found, so put it back or beside that "
              "job's output folder, or replace replay.from with "
              "replay.sources"));
    }
    opener.notify(absl::StrCat(
        "Warning: the held-out set ", name, " of job ", seen.job_id(),
        " is left out (", lost.message(),
        "); to measure forgetting on such data, list it under replay.eval"));
    return std::nullopt;
  }
  ASSIGN_OR_RETURN(Parts parts, Split(opener, data, spec, *std::move(found)));
  std::optional<Source> source =
      seen.held_out() && parts.held_out ? parts.held_out : parts.main;
  const auto keep_chosen = [&] {
    if (source && source->preferences()) source = source->ChosenHalves();
  };
  // Only the job that learned the preferences drew whole pairs.
  for (const Selection& selection : seen.selections()) {
    if (source) source = Select(*source, selection);
    keep_chosen();
  }
  keep_chosen();
  if (source) source = source->Refit(opener.data.max_seq_len());
  if (source && source->size() > 0) return source;
  opener.notify(
      absl::StrCat("Warning: no sample of ", name,
                   " has anything to train on within data.max_seq_len"));
  return std::nullopt;
}

}  // namespace

absl::Status SourceOpener::Open(std::string_view key, Specs& specs,
                                SourceList& list,
                                ObjectiveType objective) const {
  if (specs.empty()) return absl::OkStatus();
  v1::SeenSource recipe;
  *recipe.mutable_data() = data;
  recipe.mutable_data()->clear_train();
  recipe.mutable_data()->clear_eval();
  recipe.mutable_data()->clear_weight_by();
  if (LearnsPreferences(objective))
    recipe.set_objective(NameOfChoice(objective));
  recipe.set_end_token(tokenizer.end_token);
  recipe.set_tokenizer_crc32c(ChecksumsOf(tokenizer.tokenizer).back());
  const SourceUse use =
      &list == &held_out ? SourceUse::kHeldOut : SourceUse::kTraining;
  for (int i = 0; i < specs.size(); ++i) {
    const auto load = [&]() -> absl::StatusOr<Parts> {
      ASSIGN_OR_RETURN(LoadedShard loaded,
                       LoadShard(specs[i], data, use, tokenizer, fetchers,
                                 notify, objective));
      *recipe.mutable_source() = specs[i];
      RETURN_IF_ERROR(RecordFiles(loaded, recipe));
      return Split(*this, data, specs[i], std::move(loaded));
    };
    ASSIGN_OR_RETURN(Parts parts,
                     Annotate(load(), absl::StrCat(key, "[", i, "]")));
    recipe.set_content_hash(parts.main.content_hash());
    recipe.set_chat_template(
        parts.main.chat_template() ? tokenizer.chat_template : "");
    recipe.set_held_out(true);
    if (parts.held_out) held_out.Add(*std::move(parts.held_out), recipe);
    recipe.set_held_out(&list == &held_out);
    list.Add(std::move(parts.main), recipe);
  }
  return absl::OkStatus();
}

absl::Status SourceOpener::Reopen(const History& history,
                                  std::set<std::string> names_taken,
                                  EarlierData& earlier,
                                  SourceList& list) const {
  if (history.empty()) return absl::OkStatus();
  const std::vector<uint32_t> checksums = ChecksumsOf(tokenizer.tokenizer);
  // A source and its held-out part share a name.
  std::map<std::pair<std::string, std::string>, std::string> names;
  std::set<std::tuple<uint64_t, double, int>> evaluated;
  for (const v1::SeenSource& seen : history) {
    const std::string& own_name = seen.source().name();
    if (seen.held_out() &&
        !evaluated
             .emplace(seen.content_hash(), seen.source().eval_fraction(),
                      seen.data().max_seq_len())
             .second)
      continue;
    const auto [name, is_new] =
        names.try_emplace({seen.job_id(), own_name}, own_name);
    while (is_new && !names_taken.insert(name->second).second)
      name->second += "@" + seen.job_id();
    ASSIGN_OR_RETURN(
        std::optional<Source> source,
        Annotate(Rebuild(*this, checksums, seen, name->second, earlier),
                 "replay.from: job " + seen.job_id()));
    if (source)
      (seen.held_out() ? held_out : list).Add(*std::move(source), seen);
  }
  return absl::OkStatus();
}

}  // namespace traind

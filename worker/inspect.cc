#include "worker/inspect.h"

#include <algorithm>
#include <bit>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/defaults_report.h"

namespace traind {
namespace {

using OrderedJson = nlohmann::ordered_json;

struct DataStats {
  int64_t examples = 0;
  int64_t replay_examples = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t truncated_examples = 0;
  int64_t truncated_tokens = 0;
  int64_t skipped_examples = 0;
  double ratio = 0;
  bool dense = false;
  // Is 0 unless the spec gives it. No packing key then applies.
  int examples_per_step = 0;
  std::vector<double> rank_ratios;
  // Is the profile of the rank that found the least ratio.
  Profile profile;
  PlanTotals plan;
  double padding = 0;
  int64_t dense_rows = 0;
  // Counts the examples by their length, rounded up to a power of two.
  std::map<int, int64_t> lengths;
};

DataStats Measure(const Job& job) {
  const BatchSampler sampler(job);
  DataStats stats{.examples = sampler.OneEpoch().count};
  for (int64_t position = 0; position < stats.examples; ++position) {
    const Sample sample = job.dataset.At(position);
    stats.replay_examples += sample.replay;
    const int64_t cut = sample.source->TokensCut(sample.number);
    stats.truncated_examples += cut > 0;
    stats.truncated_tokens += cut;
    stats.tokens += sample.Length();
    ++stats.lengths[std::min<int>(std::bit_ceil<uint32_t>(sample.Length()),
                                  job.spec.row_length())];
    stats.trained_tokens += sample.source->TrainedTokens(sample.number);
  }
  for (const Source* source : job.dataset.TrainingSources()) {
    stats.skipped_examples += source->skipped();
  }
  for (int rank = 0; rank < job.spec.ranks(); ++rank) {
    const Profile profile = sampler.ProfileRank(rank);
    if (sampler.ratio_is_auto()) stats.rank_ratios.push_back(profile.ratio);
    if (rank == 0 || profile.ratio < stats.profile.ratio)
      stats.profile = profile;
  }
  PlanOptions packing = sampler.Packing(stats.profile.ratio);
  stats.plan = DryRun(Planner(sampler.OneEpoch(), packing));
  stats.examples_per_step = packing.examples_per_step;
  stats.dense = !packing.ratio && packing.examples_per_step == 0;
  stats.ratio = packing.ratio.value_or(1.0 * stats.examples / stats.plan.rows);
  stats.padding = sampler.Padding(stats.plan.tokens, stats.plan.rows);
  const PlanOptions dense{.row_length = packing.row_length,
                          .rows_per_step = std::max(1, packing.rows_per_step)};
  stats.dense_rows = DryRun(Planner(sampler.OneEpoch(), dense)).rows;
  return stats;
}

OrderedJson AsJson(const DataStats& stats) {
  OrderedJson profile = OrderedJson::array();
  for (const ProfileEntry& entry : stats.profile.entries) {
    profile.push_back({{"ratio", entry.ratio},
                       {"padding", entry.padding},
                       {"waste", entry.waste}});
  }
  OrderedJson lengths = OrderedJson::array();
  for (const auto& [most, count] : stats.lengths) {
    lengths.push_back({{"up_to", most}, {"examples", count}});
  }
  return {{"examples", stats.examples},
          {"replay_examples", stats.replay_examples},
          {"tokens", stats.tokens},
          {"trained_tokens", stats.trained_tokens},
          {"truncated_examples", stats.truncated_examples},
          {"truncated_tokens", stats.truncated_tokens},
          {"skipped_examples", stats.skipped_examples},
          {"lengths", lengths},
          {"packing",
           {{"ratio", stats.ratio},
            {"rank_ratios", stats.rank_ratios},
            {"steps", stats.plan.steps},
            {"rows", stats.plan.rows},
            {"dense_rows", stats.dense_rows},
            {"padding", stats.padding},
            {"lost_tokens", stats.tokens - stats.plan.tokens},
            {"profile", profile}}}};
}

std::string AsText(const DataStats& stats) {
  std::string ratio = absl::StrCat(stats.ratio, stats.dense ? " (dense)" : "");
  if (!stats.rank_ratios.empty()) {
    absl::StrAppend(&ratio, " (the ranks found ",
                    absl::StrJoin(stats.rank_ratios, ", "), ")");
  }
  std::vector<std::vector<std::string>> profile = {
      {"RATIO", "PADDING", "WASTE"}};
  for (const ProfileEntry& entry : stats.profile.entries) {
    profile.push_back({absl::StrCat(entry.ratio), FormatShare(entry.padding),
                       entry.waste > 0 ? FormatShare(entry.waste) : "none"});
  }
  std::vector<std::vector<std::string>> lengths = {{"TOKENS", "EXAMPLES"}};
  for (const auto& [most, count] : stats.lengths) {
    lengths.push_back({absl::StrCat("up to ", most), absl::StrCat(count),
                       std::string(40 * count / stats.examples, '#')});
  }
  std::vector<std::vector<std::string>> totals = {
      {"Examples", absl::StrCat(stats.examples, " an epoch, ",
                                stats.replay_examples, " replayed")},
      {"Tokens",
       absl::StrCat(stats.tokens, ", ", stats.trained_tokens, " trained")},
      {"Packing ratio", ratio},
      {"Rows",
       absl::StrCat(stats.plan.rows, " in ", stats.plan.steps, " steps")},
      {"Padding", FormatShare(stats.padding)}};
  if (stats.examples_per_step > 0) {
    totals.push_back(
        {"Examples a step", absl::StrCat(stats.examples_per_step)});
    return absl::StrCat(FormatTable(totals), "\n", FormatTable(lengths));
  }
  totals.push_back(
      {"With dense",
       absl::StrCat(stats.dense_rows, " rows, ",
                    FormatShare(1 - 1.0 * stats.dense_rows / stats.plan.rows),
                    " fewer")});
  return absl::StrCat(FormatTable(totals), "\n", FormatTable(lengths), "\n",
                      FormatTable(profile));
}

// Returns the example's text, with its trained spans in double brackets.
std::string MarkTrained(const Example& example, const Tokenizer& tokenizer) {
  std::string text;
  bool inside = false;
  for (size_t i = 0; i < example.tokens.size(); ++i) {
    const bool trained = example.labels[i] != kNoLabel;
    if (trained != inside) text += trained ? "⟦" : "⟧";
    inside = trained;
    // A model may generate ids that its tokenizer lacks.
    if (example.tokens[i] < tokenizer.size())
      text += tokenizer.Decode({&example.tokens[i], 1});
  }
  return inside ? text + "⟧" : text;
}

// Returns the halves that a preference has, each with its name.
std::vector<std::pair<std::string, Example>> HalvesOf(
    const Example& preference) {
  std::vector<std::pair<std::string, Example>> halves = {
      {"chosen", preference.Chosen()}, {"rejected", preference.Rejected()}};
  std::erase_if(halves,
                [](const auto& half) { return half.second.tokens.empty(); });
  return halves;
}

OrderedJson AsJson(const Example& example) {
  if (!example.rejected_start)
    return {{"input_ids", example.tokens}, {"labels", example.labels}};
  OrderedJson halves;
  for (const auto& [name, half] : HalvesOf(example))
    halves[name] = {{"input_ids", half.tokens}, {"labels", half.labels}};
  return halves;
}

// A line of the example that would pass for a heading gets a backslash.
std::string AsLines(const Example& example, const Tokenizer& tokenizer) {
  const std::string text =
      "\n" + EscapeText(MarkTrained(example, tokenizer)) + "\n";
  return absl::StrReplaceAll(text, {{"\n--- ", "\n\\--- "},
                                    {"\n- chosen:", "\n\\- chosen:"},
                                    {"\n- rejected:", "\n\\- rejected:"}})
      .substr(1);
}

std::string AsText(const Example& example, const Tokenizer& tokenizer) {
  if (!example.rejected_start) return AsLines(example, tokenizer);
  std::string text;
  for (const auto& [name, half] : HalvesOf(example))
    absl::StrAppend(&text, "- ", name, ":\n", AsLines(half, tokenizer));
  return text;
}

void PrintSample(const Job& job, const Sample& sample, bool json,
                 std::ostream& out) {
  const Example example = sample.Read();
  const std::string& source = sample.source->spec().name();
  const int64_t index = sample.source->IndexInFile(sample.number);
  if (json) {
    OrderedJson line = {{"source", Printable(source)},
                        {"index", index},
                        {"replay", sample.replay}};
    line.update(AsJson(example));
    out << line << "\n";
  } else {
    out << absl::StrCat("--- ", EscapeLine(source), " #", index,
                        sample.replay ? " (replay)" : "", ": ",
                        example.tokens.size(), " tokens, ",
                        example.TrainedTokens(), " ⟦trained⟧\n",
                        AsText(example, job.model.tokenizer.tokenizer));
  }
}

absl::StatusOr<std::vector<const Source*>> HeldOutSets(
    const Job& job, const std::string& name) {
  std::vector<const Source*> sets;
  std::vector<std::string> names;
  for (const Source& set : job.dataset.held_out()) {
    names.push_back(set.spec().name());
    if (name.empty() || names.back() == name) sets.push_back(&set);
  }
  if (!sets.empty()) return sets;
  if (names.empty()) {
    return BadSpec(
        "--held-out: the job has no held-out set; list one under data.eval, or "
        "give a source an eval_fraction");
  }
  return BadSpec("--held-out: there is no held-out set '", name, "'; ",
                 SuggestFrom(name, names));
}

void PrintSources(const Job& job, std::ostream& out) {
  for (const std::string& line : BatchSampler(job).DescribeSources()) {
    out << EscapeLine(line) << "\n";
  }
  for (const Task& task : job.tasks) {
    if (task.spec.metric().empty()) continue;
    out << "Score " << EscapeLine(task.spec.name()) << ": "
        << task.questions.size() << " questions, by " << task.spec.metric()
        << "\n";
  }
  for (const std::string& line : DescribeChosen(job)) out << line << "\n";
}

}  // namespace

void PrintValid(const Job& job, bool json, std::ostream& out) {
  if (json) {
    out << OrderedJson{{"valid", true}, {"chosen", ChosenAsJson(job)}} << "\n";
    return;
  }
  PrintSources(job, out);
  out << "The spec and its data are valid.\n";
}

void PrintDataStats(const Job& job, bool json, std::ostream& out) {
  const DataStats stats = Measure(job);
  if (json) {
    OrderedJson report = AsJson(stats);
    report["chosen"] = ChosenAsJson(job);
    out << report << "\n";
    return;
  }
  PrintSources(job, out);
  out << "\n" << AsText(stats);
}

void PrintExamples(const Job& job, std::optional<int64_t> limit, bool json,
                   std::ostream& out) {
  const BatchSampler sampler(job);
  const int64_t epoch = sampler.OneEpoch().count;
  // Passes that the user did not ask for would look like duplicates.
  const int64_t count = std::min(
      limit.value_or(json ? epoch : 5),
      WasChosen(job, "trainer.epochs") ? epoch : sampler.WholeJob().count);
  for (int64_t position = 0; position < count && out; ++position) {
    PrintSample(job, job.dataset.At(position), json, out);
  }
}

absl::Status PrintHeldOutStats(const Job& job, const std::string& name,
                               bool json, std::ostream& out) {
  ASSIGN_OR_RETURN(const std::vector<const Source*> sets,
                   HeldOutSets(job, name));
  OrderedJson list;
  std::vector<std::vector<std::string>> table = {{"HELD OUT", "EXAMPLES",
                                                  "TOKENS", "TRAINED",
                                                  "LONGEST", "CUT", "SKIPPED"}};
  for (const Source* set : sets) {
    int64_t tokens = 0, trained = 0;
    int longest = 0;
    for (int64_t i = 0; i < set->size(); ++i) {
      tokens += set->Length(i);
      trained += set->TrainedTokens(i);
      longest = std::max(longest, set->Length(i));
    }
    list.push_back({{"name", Printable(set->spec().name())},
                    {"replay", job.dataset.IsReplayed(*set)},
                    {"examples", set->size()},
                    {"tokens", tokens},
                    {"trained_tokens", trained},
                    {"longest", longest},
                    {"truncated_examples", set->truncated()},
                    {"truncated_tokens", set->cut_tokens()},
                    {"skipped_examples", set->skipped()}});
    table.push_back({EscapeLine(set->spec().name())});
    for (const int64_t count : {set->size(), tokens, trained, int64_t{longest},
                                set->truncated(), set->skipped()})
      table.back().push_back(absl::StrCat(count));
  }
  if (json) {
    out << OrderedJson{{"held_out", list}} << "\n";
  } else {
    out << FormatTable(table);
  }
  return absl::OkStatus();
}

absl::Status PrintHeldOutExamples(const Job& job, const std::string& name,
                                  std::optional<int64_t> limit, bool json,
                                  std::ostream& out) {
  ASSIGN_OR_RETURN(const std::vector<const Source*> sets,
                   HeldOutSets(job, name));
  for (const Source* set : sets) {
    const int64_t count =
        std::min(limit.value_or(json ? set->size() : 5), set->size());
    for (int64_t i = 0; i < count && out; ++i)
      PrintSample(job, {set, i, job.dataset.IsReplayed(*set)}, json, out);
  }
  return absl::OkStatus();
}

}  // namespace traind

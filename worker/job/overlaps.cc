#include "worker/job/overlaps.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/fs/data_files.h"
#include "common/spec/spec.h"
#include "worker/data/overlap.h"
#include "worker/job/replay_epochs.h"
#include "worker/job/trained_questions.h"

namespace traind {
namespace {

using Kind = OverlapFinder::Kind;

// A job compares as many samples as it trains on, within these bounds.
constexpr int64_t kLeastCompared = 20'000, kMostCompared = 2'000'000;
// Data that the job does not replay may have to be tokenised again.
constexpr int64_t kMostEarlierBytes = 16 << 20;
constexpr int64_t kMostPrefixTokens = 64 << 20;
constexpr size_t kMostPlaces = 3;

// Returns nothing unless the source is in local files that the job may read.
std::optional<int64_t> BytesOf(const v1::SeenSource& seen,
                               const SearchPlaces& places) {
  int64_t bytes = 0;
  for (const v1::SeenSource::File& file : seen.files())
    bytes += std::clamp<int64_t>(file.bytes(), 0, kMostEarlierBytes + 1);
  if (!seen.files().empty() && places.FindCopy(seen)) return bytes;
  const Path path = seen.source().path();
  if (!path.is_absolute() || !places.Allows(path)) return std::nullopt;
  bytes = 0;
  for (const Path& file : FilesBehind(path)) {
    std::error_code error;
    bytes += static_cast<int64_t>(std::filesystem::file_size(file, error));
    if (error) return std::nullopt;
  }
  return bytes;
}

class Comparison {
 public:
  Comparison(const Job& job, const std::vector<const Source*>& sets)
      : job_(job), sets_(sets), finder_(sets, job.spec.eval().max_tokens()) {
    for (const Task& task : job.tasks) {
      // Sample prompts have no score.
      if (!task.spec.metric().empty()) tasks_.emplace_back(task);
    }
  }

  void Run(Overlaps& overlaps) {
    if (sets_.empty() && tasks_.empty()) return;
    CompareStream(overlaps);
    CompareEarlierJobs(overlaps);
    for (size_t i = 0; i < sets_.size(); ++i) {
      for (const Kind kind : {Kind::kCopy, Kind::kSamePrompt})
        Report(*sets_[i], finder_.findings()[i], kind, overlaps);
    }
    for (const TrainedQuestions& task : tasks_) Report(task, overlaps);
  }

 private:
  void Compare(const Source& source, int id, int64_t sample) {
    finder_.Compare(source, id, sample);
    for (TrainedQuestions& task : tasks_) task.Compare(source, id, sample);
  }

  void CompareWhole(const Source& source, int id) {
    for (int64_t sample = 0; sample < source.size(); ++sample)
      Compare(source, id, sample);
  }

  void CompareStream(Overlaps& overlaps) {
    const Dataset& dataset = job_.dataset;
    std::map<const Source*, int> ids;
    int64_t all = 0;
    for (const Source* source : dataset.TrainingSources()) {
      const bool is_new = names_.size() < dataset.new_sources().size();
      // Stand-ins for generated samples have no files.
      if (!source->files().empty()) ids[source] = std::ssize(names_);
      names_.push_back(absl::StrCat(is_new ? "the training" : "the replayed",
                                    " data ", source->spec().name()));
      all += source->size();
    }
    const int64_t trained = EstimateSamples(job_);
    const int64_t most = std::clamp(trained, kLeastCompared, kMostCompared);
    if (all <= most) {
      for (const Source* source : dataset.TrainingSources()) {
        if (ids.contains(source)) CompareWhole(*source, ids[source]);
      }
      return;
    }
    for (int64_t position = 0; position < most; ++position) {
      const Sample sample = dataset.At(position);
      if (const auto id = ids.find(sample.source); id != ids.end())
        Compare(*sample.source, id->second, sample.number);
    }
    if (trained <= most) return;
    overlaps.lines.push_back(absl::StrCat(
        "Notice: the held-out sets were compared with only the first ", most,
        " samples that the job trains on"));
  }

  // Loads each source that the model was trained on and the job does not
  // replay, if that is cheap.
  void CompareEarlierJobs(Overlaps& overlaps) {
    const Lineage& lineage = job_.lineage;
    std::set<std::string> replayed, left_out;
    for (const v1::SeenSource& seen : lineage.inherited)
      replayed.insert(seen.SerializeAsString());
    const Notify silent = [](const std::string& /*line*/) {};
    EarlierData earlier(lineage.places);
    int64_t room = kMostEarlierBytes;
    for (const v1::SeenSource& seen : lineage.seen_before) {
      if (seen.held_out() || replayed.contains(seen.SerializeAsString()))
        continue;
      History one;
      *one.Add() = seen;
      SourceList list, unused;
      const SourceOpener opener{job_.spec.data(),
                                job_.model.tokenizer,
                                job_.model.architecture.vocab_size,
                                BuiltInFetchers(),
                                silent,
                                unused};
      const std::optional<int64_t> bytes =
          CheckHistory(one).ok() ? BytesOf(seen, lineage.places) : std::nullopt;
      if (!bytes || *bytes > room ||
          !opener.Reopen(one, {}, earlier, list).ok() || list.sources.empty() ||
          list.sources[0].size() > kMostCompared) {
        left_out.insert(seen.source().name());
        continue;
      }
      room -= *bytes;
      CompareWhole(list.sources[0], std::ssize(names_));
      names_.push_back(absl::StrCat("the data ", seen.source().name(),
                                    " that job ", seen.job_id(),
                                    " trained on"));
    }
    if (left_out.empty()) return;
    overlaps.lines.push_back(absl::StrCat(
        "Notice: the held-out sets were not compared with what earlier jobs "
        "trained on in ",
        absl::StrJoin(left_out, ", "), ", as that is large or not at hand"));
  }

  void Report(const Source& set, const OverlapFinder::Findings& findings,
              Kind kind, Overlaps& overlaps) const {
    int64_t count = 0;
    std::set<std::string> sources;
    std::vector<std::string> places;
    for (const auto& [sample, match] : findings.matches) {
      if (match.kind != kind) continue;
      ++count;
      sources.insert(names_[match.source]);
      if (!match.other_place.empty())
        places.push_back(match.held_out_place + " = " + match.other_place);
    }
    if (count == 0) return;
    if (std::ssize(places) < count) places.emplace_back("...");
    const bool one = count == 1;
    const char* relation =
        kind == Kind::kSamePrompt
            ? (one ? "has its prompt, with another answer, in"
                   : "have their prompts, with other answers, in")
        : set.windows()
            ? (one ? "has text that is also in" : "have text that is also in")
            : (one ? "is also in" : "are also in");
    overlaps.lines.push_back(absl::StrFormat(
        "Warning: %d of the %d %s of the held-out set %s %s %s (%s), so its "
        "scores %s; remove the duplicates from one side",
        count, findings.samples, set.windows() ? "windows" : "examples",
        set.spec().name(), relation, absl::StrJoin(sources, " or "),
        absl::StrJoin(places, ", "),
        kind == Kind::kCopy ? "will be too good" : "may mislead"));
    if (kind == Kind::kCopy) overlaps.copies[set.spec().name()] = count;
  }

  void Report(const TrainedQuestions& found, Overlaps& overlaps) const {
    const int64_t count = std::ssize(found.matches());
    if (count == 0) return;
    std::set<std::string> sources;
    std::vector<std::string> places;
    for (const auto& [question, match] : found.matches()) {
      sources.insert(names_[match.source]);
      if (places.size() < kMostPlaces)
        places.push_back(question->place + " = " + match.place);
    }
    if (std::ssize(places) < count) places.emplace_back("...");
    const Task& task = found.task();
    overlaps.lines.push_back(absl::StrFormat(
        "Warning: %d of the %d questions of the task %s %s also in %s (%s), so "
        "its "
        "score may be too good; remove the duplicates from one side",
        count, task.questions.size(), task.spec.name(),
        count == 1 ? "is" : "are", absl::StrJoin(sources, " or "),
        absl::StrJoin(places, ", ")));
    overlaps.trained_questions[task.spec.name()] = count;
  }

  const Job& job_;
  const std::vector<const Source*> sets_;
  OverlapFinder finder_;
  std::vector<TrainedQuestions> tasks_;
  // Describes each source that was compared.
  std::vector<std::string> names_;
};

// Says what is new in a source that begins with all of an earlier job's.
std::optional<std::string> DescribeGrowth(const Source& source,
                                          const v1::SeenSource& seen,
                                          bool replayed) {
  const Shard& shard = source.shard();
  const int64_t documents = shard.footer().documents;
  // An earlier release recorded no count, so only a likely file is searched.
  const bool likely = seen.documents() > 0
                          ? seen.documents() < documents
                          : Path(seen.source().path()).filename() ==
                                Path(source.spec().path()).filename();
  if (seen.held_out() || !likely ||
      shard.DocumentStart(seen.documents() > 0 ? seen.documents() : documents) >
          kMostPrefixTokens)
    return std::nullopt;
  const std::optional<Shard> old =
      shard.Prefix(seen.content_hash(), seen.documents());
  if (!old || old->footer().documents == documents) return std::nullopt;
  const int64_t first = old->footer().documents;
  const int halves = source.preferences() ? 2 : 1;
  return absl::StrFormat(
      "Notice: %s has grown since job %s: %d of its %d records are new, from "
      "%s on. This job trains on the older ones too%s; to train only on the "
      "new ones, give them a file of their own",
      source.spec().name(), seen.job_id(), (documents - first) / halves,
      documents / halves, shard.documents()[first].origin.In(source.files()),
      replayed ? ", and also replays them" : "");
}

void FindGrowth(const Job& job, Overlaps& overlaps) {
  for (const Source& source : job.dataset.new_sources()) {
    std::optional<std::string> line;
    for (const History* history :
         {&job.lineage.inherited, &job.lineage.seen_before}) {
      // The latest job that had the file counts.
      for (auto seen = history->rbegin(); !line && seen != history->rend();
           ++seen) {
        if (seen->content_hash() == source.content_hash()) break;
        line = DescribeGrowth(source, *seen, history == &job.lineage.inherited);
      }
    }
    if (line) overlaps.lines.push_back(*std::move(line));
  }
}

}  // namespace

Overlaps FindOverlaps(const Job& job) {
  Overlaps overlaps;
  FindGrowth(job, overlaps);
  std::vector<const Source*> sets;
  for (const Source& set : job.dataset.held_out()) {
    // A model may well write the same thing twice.
    if (!job.spec.replay().has_generate() ||
        set.spec().name() != kGeneratedSource)
      sets.push_back(&set);
  }
  Comparison(job, sets).Run(overlaps);
  return overlaps;
}

}  // namespace traind

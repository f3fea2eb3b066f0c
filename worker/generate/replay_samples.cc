#include "worker/generate/replay_samples.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "worker/data/file_digest.h"
#include "worker/generate/sample_recipe.h"
#include "worker/job/generated_replay.h"
#include "worker/model/frozen_model.h"

namespace traind {
namespace {

using Reduction = ProcessGroup::Reduction;

// Raise it when the same recipe comes to give other samples.
constexpr int kSamplesVersion = 1;
// The ranks exchange their samples after this many for each slot. Towards the
// end of such a round, slots stand empty.
constexpr int64_t kSamplesOfASlot = 8;
constexpr absl::Duration kSaveInterval = absl::Minutes(1);

// A row starts with its id, which tells the samples of one key from any others.
std::string StartOfRow(const std::string& key, size_t index) {
  return absl::StrCat(R"({"id":")", key, "-", index, R"(",)");
}

std::string RowOf(const std::string& key, size_t index,
                  const GeneratedSample& sample) {
  std::vector<int> mask(sample.first_trained, 0);
  mask.resize(sample.tokens.size(), 1);
  return absl::StrCat(StartOfRow(key, index), R"("input_ids":[)",
                      absl::StrJoin(sample.tokens, ","),
                      R"(],"completion_mask":[)", absl::StrJoin(mask, ","),
                      "]}");
}

// Returns the file's first rows, for as long as they are whole and have the
// key.
std::vector<std::string> ReadRows(const Path& path, const std::string& key) {
  const std::string text = ReadFile(path).value_or("");
  std::vector<std::string> rows;
  for (const std::string_view row : absl::StrSplit(text, '\n')) {
    if (!row.starts_with(StartOfRow(key, rows.size())) || !row.ends_with("]}"))
      break;
    rows.emplace_back(row);
  }
  return rows;
}

class SampleWriter {
 public:
  SampleWriter(const Job& job, const SampleSetting& setting,
               SampleRecipe recipe)
      : job_(job),
        setting_(setting),
        recipe_(std::move(recipe)),
        rank_(setting.group != nullptr ? setting.group->rank() : 0),
        ranks_(setting.group != nullptr ? setting.group->ranks() : 1),
        total_(job.spec.replay().generate().samples() +
               HeldOutSamples(job.spec.replay().generate())),
        key_(Digest(absl::StrCat(kSamplesVersion, " ",
                                 ChecksumOfStart(job.model, seed()), " ",
                                 job.spec.precision() == Precision::kFp32, " ",
                                 recipe_.Describe()))
                 .substr(0, 16)),
        cached_(UserCacheFolder() / "traind" / "generated" /
                (key_ + ".jsonl")) {}

  absl::Status Write() {
    if (rank_ == 0) {
      for (const Path& path : {setting_.path, setting_.also_at, cached_}) {
        std::vector<std::string> found = ReadRows(path, key_);
        if (found.size() > rows_.size()) rows_ = std::move(found);
      }
      rows_.resize(std::min(std::ssize(rows_), total_));
      // Retention goes by this time.
      utimensat(AT_FDCWD, cached_.c_str(), nullptr, 0);
    }
    ASSIGN_OR_RETURN(const int64_t found,
                     Reduce(rows_.size(), Reduction::kMax));
    if (rank_ == 0) {
      setting_.notify(
          found == total_
              ? absl::StrCat("Found the ", total_, " generated samples")
              : absl::StrCat("Generating ", total_ - found, " of ", total_,
                             " samples with the starting model"));
    }
    if (found < total_) RETURN_IF_ERROR(GenerateFrom(found));
    if (rank_ == 0) RETURN_IF_ERROR(Save(/*in_cache=*/found < total_));
    // The other ranks must not read the file before it is there.
    return Reduce(0, Reduction::kMax).status();
  }

 private:
  uint64_t seed() const { return job_.spec.trainer().seed(); }

  absl::StatusOr<double> Reduce(double value, Reduction reduction) const {
    if (setting_.group == nullptr) return value;
    return setting_.group->AllReduce(value, reduction);
  }

  // Sharded weights are gathered anew for every token, so only a model that
  // does not fit otherwise gets them.
  absl::StatusOr<FrozenShape> ChooseShape() const {
    Parameters::Layout layout{
        .precision = job_.spec.precision(),
        .frozen_in_bf16 = setting_.device.place().is_cpu() &&
                          job_.model.weight_type == "bf16"};
    const bool fits = FrozenShape::Of(job_.model, layout).WeightBytes() <
                      0.75 * setting_.memory_bytes;
    ASSIGN_OR_RETURN(const double all_fit, Reduce(fits, Reduction::kMin));
    if (all_fit == 0 && ranks_ > 1) {
      layout.shard = rank_;
      layout.shards = ranks_;
      layout.sharded = layout.shard_weights = true;
    }
    return FrozenShape::Of(job_.model, layout);
  }

  absl::Status GenerateFrom(int64_t first) {
    ASSIGN_OR_RETURN(const FrozenShape shape, ChooseShape());
    ASSIGN_OR_RETURN(const std::unique_ptr<Decoder> model,
                     LoadFrozen(job_.model, shape, seed(), setting_.device,
                                {setting_.group}));
    const int wanted = std::min<int64_t>(
        kDefaultBatchSize, kernels::DivideUp(total_ - first, ranks_));
    ASSIGN_OR_RETURN(
        const int slots,
        Reduce(PrepareToGenerate(*model, wanted, recipe_.most_tokens(),
                                 setting_.memory_bytes),
               Reduction::kMin));
    BatchGenerator generator(*model, slots, recipe_.most_tokens());
    absl::Time saved = absl::Now();
    while (first < total_) {
      const int64_t count =
          std::min(total_ - first, kSamplesOfASlot * slots * ranks_);
      RETURN_IF_ERROR(
          RunRound(first, count, shape.layout.shard_weights, generator));
      RETURN_IF_ERROR(model->weights().Synchronize());
      first += count;
      if (rank_ != 0 || first == total_ || absl::Now() < saved + kSaveInterval)
        continue;
      RETURN_IF_ERROR(Save(/*in_cache=*/true));
      saved = absl::Now();
    }
    return absl::OkStatus();
  }

  absl::Status RunRound(int64_t first, int64_t count, bool in_lockstep,
                        BatchGenerator& generator) {
    // Each sample has a row of its length, its first trained token and its
    // tokens.
    const int64_t width = 2 + recipe_.most_tokens();
    std::vector<double> table(count * width);
    int64_t finished = 0;
    for (int64_t i = rank_; i < count; i += ranks_) {
      recipe_.Request(
          first + i, generator, [&, i](const GeneratedSample& sample) {
            table[i * width] = sample.tokens.size();
            table[i * width + 1] = sample.first_trained;
            std::ranges::copy(sample.tokens, table.begin() + i * width + 2);
            ++finished;
          });
    }
    while (true) {
      // The other ranks have come about as far.
      if (rank_ == 0)
        setting_.progress(first + std::min(count - 1, finished * ranks_),
                          total_);
      double busy = !generator.idle();
      if (in_lockstep) {
        ASSIGN_OR_RETURN(busy, Reduce(busy, Reduction::kMax));
      }
      if (busy == 0) break;
      RETURN_IF_ERROR(generator.Step());
    }
    if (setting_.group != nullptr) {
      ASSIGN_OR_RETURN(table,
                       setting_.group->AllReduce(table, Reduction::kSum));
    }
    if (rank_ != 0) return absl::OkStatus();
    for (auto row = table.begin(); row != table.end(); row += width) {
      rows_.push_back(RowOf(key_, rows_.size(),
                            {{row + 2, row + 2 + static_cast<int64_t>(row[0])},
                             static_cast<int64_t>(row[1])}));
    }
    setting_.progress(first + count, total_);
    return absl::OkStatus();
  }

  absl::Status Save(bool in_cache) const {
    const std::string text = absl::StrJoin(rows_, "\n") + "\n";
    RETURN_IF_ERROR(WriteFileAtomically(setting_.staged, text));
    RETURN_IF_ERROR(RenameDurably(setting_.staged, setting_.path));
    if (!in_cache) return absl::OkStatus();
    RETURN_IF_ERROR(MakeFolders(cached_.parent_path()));
    // The samples may repeat what a private model was trained on.
    return WriteFileAtomically(cached_, text, 0600);
  }

  const Job& job_;
  const SampleSetting& setting_;
  const SampleRecipe recipe_;
  const int rank_, ranks_;
  const int64_t total_;
  const std::string key_;
  const Path cached_;
  // On rank 0, this holds the samples so far.
  std::vector<std::string> rows_;
};

}  // namespace

absl::Status WriteReplaySamples(Job& job, const SampleSetting& setting) {
  double stored = setting.resumes && Exists(setting.path);
  const bool is_rank_zero =
      setting.group == nullptr || setting.group->rank() == 0;
  if (setting.group != nullptr) {
    ASSIGN_OR_RETURN(stored, setting.group->AllReduce(stored, Reduction::kMin));
  }
  if (stored > 0) return absl::OkStatus();
  const Notify quiet = [](const std::string& /*line*/) {};
  ASSIGN_OR_RETURN(
      SampleRecipe recipe,
      SampleRecipe::Create(job, is_rank_zero ? setting.notify : quiet));
  RETURN_IF_ERROR(Annotate(job.model.FetchWeights(), "model.from"));
  RETURN_IF_ERROR(SampleWriter(job, setting, std::move(recipe)).Write());
  setting.device.ReleaseCachedMemory();
  return absl::OkStatus();
}

}  // namespace traind

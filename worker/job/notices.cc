#include "worker/job/notices.h"

#include <algorithm>
#include <iterator>
#include <optional>

#include "absl/strings/str_format.h"
#include "common/base/text.h"
#include "common/spec/optimizer_spec.h"
#include "common/spec/rate_range.h"
#include "common/spec/resolved_spec.h"
#include "common/spec/spec.h"
#include "kernels/cpu/bf16_instructions.h"
#include "worker/job/batch_sampler.h"
#include "worker/job/lora_notice.h"
#include "worker/job/replay_epochs.h"

namespace traind {
namespace {

// Returns the replayed share of the trained tokens at the start of the stream.
double ReplayedShare(const Job& job) {
  const int64_t samples =
      std::min<int64_t>(BatchSampler(job).OneEpoch().count, 2000);
  double all = 0;
  double replayed = 0;
  for (int64_t position = 0; position < samples; ++position) {
    const Sample sample = job.dataset.At(position);
    const int64_t tokens = sample.source->TrainedTokens(sample.number);
    all += tokens;
    if (sample.replay) replayed += tokens;
  }
  return replayed / all;
}

// Returns the warning if KTO's two kinds of examples are far from balanced. Its
// authors advise 1 to 4/3 as the ratio of their weighted counts.
std::optional<std::string> WarnOfImbalance(const Job& job) {
  constexpr int64_t kMostCounted = 10'000;
  double desirable = 0, undesirable = 0;
  for (const Source& source : job.dataset.new_sources()) {
    const int64_t stride = 1 + source.size() / kMostCounted;
    for (int64_t i = 0; i < source.size(); i += stride) {
      const Example example = source.Read(i);
      desirable += stride * !example.Chosen().tokens.empty();
      undesirable += stride * !example.Rejected().tokens.empty();
    }
  }
  if (desirable == 0 || undesirable == 0) {
    return absl::StrCat("Warning: every example is ",
                        desirable == 0 ? "undesirable" : "desirable",
                        ", and KTO learns from the difference of both kinds");
  }
  const v1::ObjectiveSpec& kto = job.spec.trainer().objective();
  const double ratio = kto.desirable_weight() * desirable /
                       (kto.undesirable_weight() * undesirable);
  // A sample of a large file is not exact.
  if (ratio > 0.95 && ratio < 1.4) return std::nullopt;
  return absl::StrFormat(
      "Warning: the desirable examples weigh %.2g times as much as the others, "
      "and 1 to 1.33 works best; set trainer.objective.desirable_weight to "
      "%.2g",
      ratio, kto.desirable_weight() / ratio * 1.15);
}

}  // namespace

std::vector<std::string> Notices(const Job& job) {
  std::vector<std::string> lines =
      OptimizerNotices(job.spec.trainer().optimizer());
  const auto idle = [&](bool holds, std::string_view key,
                        std::string_view why) {
    if (holds) lines.push_back(NoEffectNotice(key, why));
  };
  const ResolvedSpec& spec = job.spec;
  const Dataset& dataset = job.dataset;
  if (const auto warning =
          WarnOfRate(spec.proto(), job.model.architecture.hidden_size);
      warning && !WasChosen(job, "trainer.learning_rate"))
    lines.push_back(*warning);
  std::vector<const Source*> sources = dataset.TrainingSources();
  for (const Source& source : dataset.held_out()) sources.push_back(&source);

  for (const Source* source : sources) {
    for (const std::string& warning : source->warnings()) {
      lines.push_back("Warning: " + warning);
    }
    if (const auto& chosen = source->chat_template()) {
      for (const std::string& notice : chosen->notices) {
        if (std::ranges::count(lines, notice) == 0) lines.push_back(notice);
      }
    }
    const double skipped =
        1.0 * source->skipped() / (source->size() + source->skipped());
    if (skipped > 0.01) {
      lines.push_back(absl::StrCat(
          "Warning: ", FormatShare(skipped), " of the examples of ",
          source->spec().name(), " are skipped: ", source->DescribeSkips()));
    }
    const double cut = 1.0 * source->truncated() / source->size();
    if (cut <= 0.01) continue;
    lines.push_back(absl::StrCat("Warning: ", FormatShare(cut),
                                 " of the examples of ", source->spec().name(),
                                 " are cut to data.max_seq_len"));
  }
  std::ranges::move(dataset.DescribeOverlaps(job.lineage.parent.Seen()),
                    std::back_inserter(lines));
  std::ranges::copy(job.model.notices, std::back_inserter(lines));
  if (const auto notice = NoticeOfTrainingInFull(job)) lines.push_back(*notice);
  const v1::EvalSpec& eval = spec.eval();
  if ((eval.keep_best() || eval.has_early_stopping()) &&
      eval.monitor().empty() && eval.tasks().empty() &&
      dataset.IsReplayed(dataset.held_out().front())) {
    lines.emplace_back(
        "Warning: the new data has no held-out set, so early stopping and "
        "keep_best go by the older data's loss");
  }
  const std::vector<const ChatTemplate*> templates = dataset.Templates();
  if (std::ranges::any_of(templates, [&](const ChatTemplate* other) {
        return other->jinja != templates[0]->jinja;
      })) {
    lines.emplace_back(
        "Warning: the sources have different templates, and the trained model "
        "will carry the first");
  }
  if (!templates.empty() && !templates[0]->kwargs.empty()) {
    lines.emplace_back(
        "Notice: the export does not record chat_template_kwargs, so give them "
        "at inference too, as with `trainctl generate --chat-template-kwargs`");
  }
  for (const char* key : {"dtype", "torch_dtype"}) {
    idle(spec.model().config().fields().contains(key),
         absl::StrCat("model.config.", key),
         "trainer.precision and output.dtype decide");
  }
  const bool only_adapter =
      spec.model().has_lora() && !spec.model().lora().merge();
  idle(only_adapter && spec.output().max_shard_size() != kDefaultShardSize,
       "output.max_shard_size",
       "it is for a merged model; see model.lora.merge");
  idle(only_adapter && !spec.output().dtype().empty(), "output.dtype",
       "it is for a merged model; see model.lora.merge");
  idle(AttentionScopeOf(spec.data()) == AttentionScope::kWindow &&
           std::ranges::none_of(sources, &Source::windows),
       "data.attention", "no source is cut into windows");
  idle(spec.overlong() != Overlong::kTruncate &&
           std::ranges::all_of(sources, &Source::windows),
       "data.overlong", "a window is never too long");
  idle(OnBadRecordOf(spec.data()) == OnBadRecord::kSkip &&
           std::ranges::none_of(sources, &Source::has_records),
       "data.on_bad_record", "plain text has no records to skip");
  idle(spec.eval().max_tokens() != kDefaultEvalTokens &&
           dataset.held_out().empty(),
       "eval.max_tokens", "nothing is held out");
  idle(
      !spec.eval().monitor().empty() && !spec.eval().keep_best() &&
          !spec.eval().has_early_stopping(),
      "eval.monitor",
      "without keep_best or early_stopping, it only ranks the jobs of a sweep");
  idle(spec.eval().has_every_steps() && dataset.held_out().empty() &&
           job.tasks.empty(),
       "eval.every_steps", "nothing is held out");
  idle(spec.eval().has_every_epochs() && dataset.held_out().empty() &&
           job.tasks.empty(),
       "eval.every_epochs", "nothing is held out");
  idle(WeightByOf(spec.data()) != WeightBy::kSamples &&
           spec.data().train_size() == 1 && !spec.proto().has_replay(),
       "data.weight_by", "there is one source");
  const double rate_left = job.lineage.parent.manifest.spec()
                               .trainer()
                               .schedule()
                               .constant_learning_rate();
  const v1::ScheduleSpec& schedule = spec.trainer().schedule();
  if (FromPreAnneal(spec.model()) && IsInfinite(schedule) &&
      schedule.constant_learning_rate() != rate_left) {
    lines.push_back(absl::StrCat("Warning: the constant learning rate is ",
                                 schedule.constant_learning_rate(),
                                 ", and the earlier job's was ", rate_left));
  }
  if (spec.device() == DeviceType::kCpu &&
      spec.precision() == Precision::kFp32 &&
      kernels::cpu::ChosenBf16Instructions() !=
          kernels::cpu::Bf16Instructions::kNone) {
    lines.emplace_back(
        "Tip: this processor has bf16 instructions, so the job would be faster "
        "with trainer.precision: bf16_mixed");
  }
  if (const int rows = spec.trainer().batch_size();
      rows > 0 && rows < spec.ranks()) {
    lines.push_back(absl::StrCat(
        "Warning: the job keeps the trainer.batch_size that it began with, so "
        "only ",
        rows, " of its ", spec.ranks(), " ranks get a row"));
  }
  const v1::ObjectiveSpec& objective = spec.trainer().objective();
  idle(spec.objective() == ObjectiveType::kDistill && objective.alpha() == 0,
       kTeacherKey, "trainer.objective.alpha is 0");
  if (spec.objective() == ObjectiveType::kKto) {
    if (const auto warning = WarnOfImbalance(job)) lines.push_back(*warning);
  }
  if (!spec.proto().has_replay()) return lines;

  const v1::ReplaySpec& replay = spec.replay();
  const double fraction = dataset.replay_share();
  idle(replay.seed() != kDefaultReplaySeed && !replay.reshuffle(),
       "replay.seed", "replay.reshuffle is false");
  const size_t replayed =
      dataset.TrainingSources().size() - spec.data().train_size();
  idle(WeightByOf(replay) != WeightBy::kSamples && replayed == 1 &&
           spec.data().train_size() == 1,
       "replay.weight_by", "there is one source");
  if (dataset.has_stand_in()) {
    lines.emplace_back(
        "Notice: the samples of replay.generate are written when the job "
        "starts, or by `trainctl data show`; here each counts at its greatest "
        "length");
  }
  if (spec.model().has_config() &&
      (replay.has_generate() || LossOf(replay) == ReplayLoss::kKl)) {
    lines.emplace_back(
        "Warning: the replay keeps what the starting model knows, but that has "
        "fresh weights; see model.from");
  }
  if (IsAuto(replay.fraction())) return lines;
  if (fraction == 0 && replayed > 0) {
    lines.emplace_back("Notice: replay.fraction is 0, so nothing is replayed");
  }
  if (const auto warning = WarnOfLittleReplay(job)) lines.push_back(*warning);
  // Beside preferences, a replayed sample weighs the same at any length.
  if (UnitOf(replay) == ReplayUnit::kTokens || replay.has_epochs() ||
      dataset.has_stand_in() || LearnsPreferences(spec.objective()))
    return lines;
  if (const double share = ReplayedShare(job); share > 2 * fraction) {
    lines.push_back(absl::StrCat(
        "Warning: replay.fraction counts samples, and the replayed ones are "
        "long: they make up about ",
        FormatShare(share), " of the trained tokens; see replay.unit"));
  }
  return lines;
}

}  // namespace traind

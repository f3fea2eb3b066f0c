#include "worker/train/verdict.h"

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/spec/choices.h"
#include "common/spec/rate_range.h"
#include "common/spec/spec.h"

namespace traind {
namespace {

// A loss of this share of a uniform guess's is no better than that guess.
constexpr double kNearGuess = 0.9;
// A held-out loss has changed if it has moved by both of these.
constexpr double kLeastShare = 0.01, kLeastChange = 0.005;
// The training losses are of different samples, so they must differ by more.
constexpr double kLeastTrainingShare = 0.05;
// A longer answer is rarely right token for token, however good it is.
constexpr double kShortAnswer = 32;
constexpr double kMostlyRight = 0.8;
// A set is tiny if it is below both of these.
constexpr int64_t kFewExamples = 20, kFewTokens = 2000;

constexpr char kOverlaps[] = "overlaps the training data";
constexpr char kCopiesAdvice[] = " also trained on, so its scores are too good";

std::string Percent(double share) {
  return absl::StrFormat("%.0f%%", 100 * share);
}

class Judgement {
 public:
  Judgement(const v1::JobSpec& spec, const VerdictFacts& facts,
            v1::Summary& summary)
      : spec_(spec),
        facts_(facts),
        summary_(summary),
        guess_(std::log(facts.vocab_size)) {}

  void Write() {
    std::vector<std::string> of_copies;
    for (const std::string& line : summary_.advice()) {
      if (absl::StrContains(line, kCopiesAdvice)) of_copies.push_back(line);
    }
    summary_.clear_advice();
    auto& scores = *summary_.mutable_eval();
    for (auto next = scores.begin(); next != scores.end();)
      next = facts_.sets.contains(next->first) ? ++next : scores.erase(next);
    bool holds_out_new_data = false;
    for (const bool replayed : {false, true}) {
      if (replayed && !holds_out_new_data) JudgeTraining();
      for (const auto& [name, set] : facts_.sets) {
        v1::HeldOutLoss& loss = scores[name];
        if (loss.replayed() != replayed) continue;
        holds_out_new_data |= !replayed;
        std::vector<std::string> parts = replayed
                                             ? std::vector{JudgeOld(name, loss)}
                                             : JudgeNew(name, set, loss);
        if (absl::StrContains(loss.verdict(), kOverlaps))
          parts.emplace_back(kOverlaps);
        loss.set_verdict(absl::StrJoin(parts, "; "));
      }
    }
    JudgeTasks();
    for (std::string& line : of_copies) summary_.add_advice(std::move(line));
  }

 private:
  template <typename... Parts>
  void Advise(const Parts&... parts) {
    summary_.add_advice(absl::StrCat(parts...));
  }

  std::string LengthKey() const {
    return spec_.trainer().has_train_steps()    ? "trainer.train_steps"
           : spec_.trainer().has_train_tokens() ? "trainer.train_tokens"
                                                : "trainer.epochs";
  }

  double rate() const { return spec_.trainer().learning_rate(); }

  std::string LowerRate() const {
    return absl::StrFormat("lower trainer.learning_rate from %g", rate());
  }

  // Is the remedy for a model that has learned too little.
  std::string TrainMore() const {
    const RateRange range = PlausibleRates(spec_, facts_.hidden_size);
    if (rate() > range.high) return LowerRate();
    return absl::StrFormat("raise %strainer.learning_rate from %g",
                           rate() < range.low ? "" : LengthKey() + ", or ",
                           rate());
  }

  std::string TrainLess() const {
    return absl::StrCat("lower ", LengthKey(),
                        spec_.eval().keep_best() ? ", or add examples"
                                                 : ", or set eval.keep_best");
  }

  // Returns 1 if the loss has risen, -1 if it has fallen, and otherwise 0.
  static int Direction(double before, double after, double share) {
    if (std::abs(after - before) <
        std::max(kLeastChange, share * std::abs(before)))
      return 0;
    return after > before ? 1 : -1;
  }

  // Returns true if the training loss is a cross-entropy, as the held-out one
  // is, and is that of the exported model.
  bool HasComparableTrainingLoss() const {
    return ObjectiveOf(spec_) == ObjectiveType::kSft &&
           summary_.has_first_loss() &&
           (summary_.best_step() == 0 ||
            summary_.best_step() == summary_.steps());
  }

  // Returns the evidence that the model has learned its examples by heart.
  std::optional<std::string> Overfitting(const v1::HeldOutLoss& loss) const {
    if (facts_.passes <= 1) return std::nullopt;
    const double first = summary_.first_loss(), last = summary_.last_loss();
    if (HasComparableTrainingLoss() && loss.after() > last + 0.25 &&
        last * loss.before() < 0.5 * loss.after() * first) {
      return absl::StrFormat(
          "the training loss fell to %.3g, and the held-out loss is %.3g", last,
          loss.after());
    }
    if (!facts_.least_loss) return std::nullopt;
    double sum = 0, count = 0;
    for (const auto& [name, other] : summary_.eval()) {
      sum += other.replayed() ? 0 : other.after();
      count += other.replayed() ? 0 : 1;
    }
    if (Direction(*facts_.least_loss, sum / count, 0.05) <= 0 ||
        Direction(first, last, kLeastTrainingShare) >= 0)
      return std::nullopt;
    return absl::StrFormat(
        "the held-out loss had been down to %.3g, and rose to %.3g",
        *facts_.least_loss, sum / count);
  }

  // The first part is the verdict, and the others qualify it.
  std::vector<std::string> JudgeNew(const std::string& name,
                                    const VerdictFacts::Set& set,
                                    const v1::HeldOutLoss& loss) {
    const int direction = Direction(loss.before(), loss.after(), kLeastShare);
    // The loss of preferences is not a cross-entropy, but their perplexity is.
    if (const double entropy = std::log(loss.perplexity_after());
        entropy >= kNearGuess * guess_) {
      const bool ruined = Direction(std::log(loss.perplexity_before()), entropy,
                                    kLeastShare) > 0;
      Advise(absl::StrFormat(
          "%s: the model is no better than a uniform guess, whose loss is "
          "%.3g; %s",
          name, guess_, ruined ? LowerRate() : TrainMore()));
      return {"no better than a guess"};
    }
    std::vector<std::string> parts;
    const std::optional<std::string> overfitting = Overfitting(loss);
    if (direction < 0) {
      parts.push_back(JudgeGain(name, set, loss, overfitting.has_value()));
    } else {
      parts.emplace_back(direction > 0 ? "worse" : "barely changed");
      if (!overfitting && direction > 0) {
        Advise(name, ": the loss is higher than before training; ", LowerRate(),
               ", and check that the set is like the training data");
      } else if (!overfitting) {
        Advise(name, ": the loss has barely changed; ", TrainMore());
      }
    }
    if (overfitting) {
      parts.emplace_back("overfitted");
      Advise(name, ": the model is overfitted, as ", *overfitting, "; ",
             TrainLess());
    }
    if (set.examples < kFewExamples &&
        set.examples * set.trained_tokens < kFewTokens) {
      const std::string count = absl::StrCat(
          "only ", set.examples, set.examples == 1 ? " example" : " examples");
      parts.push_back(count);
      Advise(name, ": it has ", count,
             ", so its scores are rough; hold out more, with eval_fraction or "
             "data.eval");
    }
    return parts;
  }

  // Judges a set whose loss has fallen.
  std::string JudgeGain(const std::string& name, const VerdictFacts::Set& set,
                        const v1::HeldOutLoss& loss, bool overfitted) {
    if (loss.has_reward_accuracy()) {
      // KTO has no pairs to be right about.
      if (ObjectiveOf(spec_) == ObjectiveType::kKto ||
          loss.reward_accuracy() > 0.5)
        return "learned";
      Advise(name, ": the loss fell, but the chosen answer wins in only ",
             Percent(loss.reward_accuracy()), " of the pairs; ", TrainMore());
      return "loss fell, but no preference learned";
    }
    if (!set.has_answers || set.trained_tokens > kShortAnswer ||
        !loss.has_example_accuracy() || loss.example_accuracy() >= kMostlyRight)
      return "learned";
    const std::string wrong = Percent(1 - loss.example_accuracy());
    Advise(name, ": the loss fell, but ", wrong,
           " of the answers differ from the expected ones; ",
           overfitted ? "add examples to data.train"
                      : TrainMore() + ", or add examples");
    return absl::StrCat("loss fell, but ", wrong, " of the answers are wrong");
  }

  std::string JudgeOld(const std::string& name, const v1::HeldOutLoss& loss) {
    const int direction = Direction(loss.before(), loss.after(), kLeastShare);
    const bool guesses = loss.after() >= kNearGuess * guess_;
    if (direction <= 0) {
      return guesses ? "no better than a guess"
                     : (direction < 0 ? "learned" : "kept");
    }
    const v1::ReplaySpec& replay = spec_.replay();
    const double rise = loss.after() / std::max(loss.before(), 1e-9) - 1;
    const bool automatic = IsAuto(replay.fraction());
    if (automatic && !guesses && rise <= replay.max_forgetting())
      return "forgotten within the budget";
    std::string remedy = absl::StrFormat("raise replay.fraction from %g",
                                         replay.fraction().number_value());
    if (automatic) remedy = "raise replay.max_fraction";
    if (replay.has_epochs())
      remedy = absl::StrFormat("raise replay.epochs from %g", replay.epochs());
    Advise(absl::StrFormat("%s: the model has forgotten, as the loss rose from "
                           "%.3g to %.3g; ",
                           name, loss.before(), loss.after()),
           guesses ? "" : remedy + ", or ", LowerRate());
    return "forgotten";
  }

  void JudgeTraining() {
    if (!summary_.has_first_loss()) return;
    const double first = summary_.first_loss(), last = summary_.last_loss();
    const int direction = Direction(first, last, kLeastTrainingShare);
    const std::string change =
        absl::StrFormat("from %.3g to %.3g", first, last);
    std::string finding;
    if (ObjectiveOf(spec_) == ObjectiveType::kSft &&
        last >= kNearGuess * guess_) {
      finding = absl::StrFormat(
          "went %s, which is no better than a uniform guess; %s", change,
          direction > 0 ? LowerRate() : TrainMore());
    } else if (direction > 0) {
      finding = absl::StrCat("rose ", change, "; ", LowerRate());
    } else if (direction == 0) {
      finding = absl::StrCat("barely changed, ", change, "; ", TrainMore());
    } else if (summary_.tasks().empty()) {
      finding = absl::StrCat(
          "fell ", change,
          ", but that cannot tell learning from learning by heart");
    } else {
      return;
    }
    Advise(
        "No new data is held out, so the job is judged by its training loss. "
        "That ",
        finding, ". To measure the model, set eval_fraction or data.eval");
  }

  void JudgeTasks() {
    for (const v1::TaskSpec& task : spec_.eval().tasks()) {
      const auto found = summary_.tasks().find(task.name());
      if (found == summary_.tasks().end() || !found->second.has_before())
        continue;
      const v1::TaskScore &before = found->second.before(),
                          &after = found->second.after();
      if (before.value() - after.value() <=
          2 * std::hypot(before.standard_error(), after.standard_error()))
        continue;
      Advise(task.name(), ": the task's score fell from ",
             Percent(before.value()), " to ", Percent(after.value()), "; ",
             LowerRate(), ", or add such data to replay.sources");
    }
  }

  const v1::JobSpec& spec_;
  const VerdictFacts& facts_;
  v1::Summary& summary_;
  // Is the loss of a uniform guess.
  const double guess_;
};

}  // namespace

void NoteCopies(const std::string& set, int64_t copies, v1::Summary& summary) {
  (*summary.mutable_eval())[set].set_verdict(kOverlaps);
  summary.add_advice(absl::StrCat(
      set, ": ", copies, " of its examples ", copies == 1 ? "is" : "are",
      kCopiesAdvice,
      "; remove the duplicates from data.train or from the set, which the "
      "job's log locates"));
}

void NoteTrainedQuestions(const std::string& task, int64_t questions,
                          v1::Summary& summary) {
  summary.add_advice(absl::StrCat(task, ": ", questions,
                                  " of the task's questions ",
                                  questions == 1 ? "is" : "are", kCopiesAdvice,
                                  "; remove them from data.train or from the "
                                  "task, as the job's log locates them"));
}

void NoteTrainingLoss(const v1::StepMetrics& step, v1::Summary& summary) {
  // Replayed samples may have another loss, and are no measure of learning.
  if (step.has_replay_loss() && !step.has_new_loss()) return;
  const double loss = step.has_new_loss() ? step.new_loss() : step.loss();
  // A checkpoint of an earlier release has no first loss, and gets none.
  if (step.step() - summary.skipped_steps() == 1) summary.set_first_loss(loss);
  // The average covers about the last eighth of the steps so far, so it does
  // not depend on how long the job is to be.
  const double weight = 8.0 / (step.step() + 7);
  summary.set_last_loss(summary.has_last_loss()
                            ? std::lerp(summary.last_loss(), loss, weight)
                            : loss);
  if (!step.has_token_accuracy()) return;
  summary.set_token_accuracy(
      summary.has_token_accuracy()
          ? std::lerp(summary.token_accuracy(), step.token_accuracy(), weight)
          : step.token_accuracy());
}

void WriteVerdicts(const v1::JobSpec& spec, const VerdictFacts& facts,
                   v1::Summary& summary) {
  Judgement(spec, facts, summary).Write();
}

}  // namespace traind

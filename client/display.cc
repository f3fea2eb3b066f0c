#include "client/display.h"

#include <sys/ioctl.h>
#include <unistd.h>
#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/task_display.h"
#include "common/base/escape.h"
#include "common/base/text.h"
#include "common/job/eval_loss.h"
#include "common/job/job_state.h"
#include "common/job/output_folder.h"

namespace traind {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr double kSecondsBetweenLines = 2;
constexpr double kSecondsBetweenBars = 0.05;

std::string FormatSeconds(double exact) {
  const int64_t seconds = std::llround(exact);
  if (seconds < 3600)
    return absl::StrFormat("%d:%02d", seconds / 60, seconds % 60);
  return absl::StrFormat("%d:%02d:%02d", seconds / 3600, seconds / 60 % 60,
                         seconds % 60);
}

std::string FormatSteps(const v1::Job& job) {
  if (job.total_steps() == 0)
    return job.step() == 0 ? "-" : absl::StrCat(job.step());
  return absl::StrCat(job.step(), "/", job.total_steps());
}

std::string FormatLoss(const v1::Job& job) {
  return job.step() == 0 ? "-" : absl::StrFormat("%.4f", job.loss());
}

// An earlier release stored only the summary.
std::string FormatEvalLoss(const v1::Job& job) {
  v1::Job known;
  if (job.has_eval_loss()) {
    known.set_eval_loss(job.eval_loss());
  } else {
    NoteEvalLoss(job.summary(), known);
  }
  return known.has_eval_loss() ? absl::StrFormat("%.4f", known.eval_loss())
                               : "";
}

std::string FormatResumption(const v1::Resumption& resumed) {
  std::string line = resumed.step() == 0
                         ? "Started again from the beginning"
                         : absl::StrCat("Resumed after step ", resumed.step());
  if (resumed.previous_step() <= resumed.step()) return line;
  return absl::StrCat(line, "; the metrics of steps ", resumed.step() + 1,
                      " to ", resumed.previous_step(), " are taken back");
}

std::string FormatPacking(const v1::Summary& summary) {
  std::string line = absl::StrFormat("ratio %.4g", summary.packing_ratio());
  if (!summary.rank_ratios().empty()) {
    absl::StrAppend(&line, " (the ranks found ",
                    absl::StrJoin(summary.rank_ratios(), ", "), ")");
  }
  return absl::StrCat(line, "; padding ", FormatShare(summary.padding()),
                      ", never computed");
}

std::string FormatPhases(const v1::Summary& summary) {
  const v1::PhaseSeconds& phases = summary.phase_seconds();
  const double total = phases.data() + phases.forward() + phases.backward() +
                       phases.reduce() + phases.optimizer();
  return absl::StrCat("data ", FormatShare(phases.data() / total), ", forward ",
                      FormatShare(phases.forward() / total), ", backward ",
                      FormatShare(phases.backward() / total), ", reduce ",
                      FormatShare(phases.reduce() / total), ", optimizer ",
                      FormatShare(phases.optimizer() / total));
}

// An earlier release gave no verdict, and a loss that fell does not prove that
// the model has learned.
std::string FormatVerdict(const v1::HeldOutLoss& loss) {
  if (!loss.verdict().empty()) return loss.verdict();
  if (loss.after() == loss.before()) return "unchanged";
  return loss.after() < loss.before() ? "loss fell" : "loss rose";
}

std::string FormatAccuracy(const v1::HeldOutLoss& loss) {
  if (!loss.has_token_accuracy()) return "-";
  std::string after = FormatShare(loss.token_accuracy());
  if (!loss.has_token_accuracy_before()) return after;
  return absl::StrCat(FormatShare(loss.token_accuracy_before()), " to ", after);
}

std::string FormatTrainingLoss(const v1::Summary& summary) {
  std::string line = absl::StrFormat("%.4f at the end", summary.last_loss());
  if (summary.has_first_loss())
    line = absl::StrFormat("%.4f at first, %s", summary.first_loss(), line);
  if (!summary.has_token_accuracy()) return line;
  return absl::StrCat(line, ", with a token accuracy of ",
                      FormatShare(summary.token_accuracy()));
}

std::string FormatAdvice(const v1::Summary& summary) {
  std::string text = summary.advice().empty() ? "" : "\nAdvice\n";
  for (const std::string& line : summary.advice())
    absl::StrAppend(&text, "- ", EscapeLine(line), "\n");
  return text;
}

// What was learned, and then what was forgotten.
std::string FormatLearning(const v1::Summary& summary) {
  if (summary.eval().empty()) return "";
  std::vector<std::pair<std::string, v1::HeldOutLoss>> sets(
      summary.eval().begin(), summary.eval().end());
  std::ranges::sort(sets, {}, [](const auto& set) {
    return std::pair(set.second.after() > set.second.before(), set.first);
  });
  Table table = {{"HELD-OUT SET", "LOSS BEFORE", "AFTER", "CHANGE",
                  "PERPLEXITY", "TOKEN ACCURACY", "RESULT"}};
  for (const auto& [name, loss] : sets) {
    table.push_back(
        {name, absl::StrFormat("%.4f", loss.before()),
         absl::StrFormat("%.4f", loss.after()),
         absl::StrFormat("%+.1f%%", 100 * (loss.after() / loss.before() - 1)),
         absl::StrFormat("%.4g to %.4g", loss.perplexity_before(),
                         loss.perplexity_after()),
         FormatAccuracy(loss),
         absl::StrCat(FormatVerdict(loss),
                      loss.replayed() ? " (replayed)" : "")});
  }
  Table rewards = {{"PREFERENCES", "REWARD ACCURACY", "MARGIN"}};
  for (const auto& [name, loss] : sets) {
    if (!loss.has_reward_accuracy()) continue;
    rewards.push_back({name, FormatShare(loss.reward_accuracy()),
                       loss.has_reward_margin()
                           ? absl::StrFormat("%.4f", loss.reward_margin())
                           : "-"});
  }
  return "\n" + FormatTable(table) +
         (rewards.size() > 1 ? "\n" + FormatTable(rewards) : "");
}

}  // namespace

void ProgressDisplay::Show(const v1::JobEvent& event) {
  if (event.has_total_steps()) total_steps_ = event.total_steps();
  // Steps that come first are those of the checkpoint.
  if (event.has_metrics() && total_steps_ > 0) ShowStep(event.metrics());
  if (const v1::TaskProgress& task = event.task_progress();
      event.has_task_progress())
    ShowTask(task.task(), task.done(), task.total());
  if (event.has_log()) ShowLine(event.log());
  ShowAnswers("before training", event.outline().sample_answers());
  ShowAnswers(absl::StrCat("after step ", event.metrics().step()),
              event.metrics().sample_answers());
  if (event.has_resumed()) ShowLine(FormatResumption(event.resumed()));
  const v1::Job& job = event.job();
  // The end of the watch gives the last word.
  if (!job.message().empty() && !IsFinal(job.state())) {
    ShowLine(
        absl::StrCat(v1::Job::State_Name(job.state()), ": ", job.message()));
  }
}

void ProgressDisplay::ShowLine(const std::string& line) {
  EndBar();
  out_ << EscapeLine(line) + "\n";
}

void ProgressDisplay::ShowAnswers(const std::string& when,
                                  const SampleAnswers& answers) {
  if (answers.empty()) return;
  ShowLine(absl::StrCat("Answers ", when, ":"));
  for (const v1::SampleAnswer& answer : answers)
    ShowLine("  " + FormatAnswerBriefly(answer));
}

void ProgressDisplay::ShowStep(const v1::StepMetrics& step) {
  const double weight = std::max(0.1, 1.0 / ++steps_seen_);
  step_seconds_ = std::lerp(step_seconds_, step.step_seconds(), weight);
  step_tokens_ = std::lerp(step_tokens_, 1.0 * step.tokens(), weight);
  seconds_unshown_ += step.step_seconds();
  const int columns = columns_();
  const double interval =
      columns > 0 ? kSecondsBetweenBars : kSecondsBetweenLines;
  if (steps_seen_ > 1 && step.step() < total_steps_ &&
      seconds_unshown_ < interval) {
    return;
  }
  seconds_unshown_ = 0;

  std::string line = absl::StrFormat(
      "step %d/%d  loss %.4f%s  %.0f tokens/s  %s left", step.step(),
      total_steps_, step.loss(),
      step.has_token_accuracy()
          ? "  accuracy " + FormatShare(step.token_accuracy())
          : "",
      step_tokens_ / step_seconds_,
      FormatSeconds((total_steps_ - step.step()) * step_seconds_));
  if (columns == 0) {
    out_ << line + "\n";
    return;
  }
  ShowBar(line, step.step(), total_steps_, columns);
}

void ProgressDisplay::ShowTask(std::string_view task, int64_t done,
                               int64_t total) {
  if (done < 0 || total <= 0) return;
  const std::string line =
      absl::StrCat(EscapeLine(task), " ", done, "/", total);
  if (const int columns = columns_(); columns > 0) {
    ShowBar(line, done, total, columns);
    if (done == total) EndBar();
  } else if (const int64_t tenth = 10 * done / total;
             std::exchange(tenth_shown_, tenth) != tenth) {
    out_ << line + "\n";
  }
}

void ProgressDisplay::ShowBar(std::string line, int64_t done, int64_t total,
                              int columns) {
  // A line that wraps could not be redrawn.
  const int width = std::min<int>(30, columns - line.size() - 4);
  if (width >= 5 && done <= total) {
    std::string bar(width * done / total, '#');
    bar.resize(width, '-');
    line = absl::StrCat("[", bar, "] ", line);
  }
  out_ << absl::StrCat("\r", line.substr(0, columns - 1), "\x1b[K")
       << std::flush;
  bar_shown_ = true;
}

void ProgressDisplay::EndBar() {
  if (std::exchange(bar_shown_, false)) out_ << "\n";
}

int TerminalColumns(int descriptor) {
  winsize size{};
  if (ioctl(descriptor, TIOCGWINSZ, &size) != 0) return 0;
  return size.ws_col > 0 ? size.ws_col : 80;
}

ProgressDisplay StandardErrorDisplay() {
  return {std::cerr, [] { return TerminalColumns(STDERR_FILENO); }};
}

std::string FormatSummary(const v1::Job& job) {
  const v1::Summary& summary = job.summary();
  const bool dense =
      job.spec().data().packing_ratio().string_value() == "dense";
  Table table = {
      {"Trained", absl::StrFormat("%d steps, %d tokens in %s (%.0f tokens/s)",
                                  summary.steps(), summary.tokens(),
                                  FormatSeconds(summary.train_seconds()),
                                  summary.tokens() / summary.train_seconds())},
      {"Packing", (dense ? "dense, " : "") + FormatPacking(summary)}};
  if (summary.has_last_loss())
    table.insert(table.begin() + 1,
                 {"Training loss", FormatTrainingLoss(summary)});
  if (summary.has_phase_seconds()) {
    table.push_back({"Speed", FormatShare(summary.share_of_peak()) +
                                  " of the rate of matrix products"});
    table.push_back({"Time", FormatPhases(summary)});
  }
  if (job.spec().has_replay()) {
    table.push_back(
        {"Replay",
         absl::StrCat(
             FormatShare(1.0 * summary.replay_samples() / summary.samples()),
             " of the samples, ",
             FormatShare(1.0 * summary.replay_trained_tokens() /
                         summary.trained_tokens()),
             " of the trained tokens")});
  }
  table.push_back(
      {"Optimizer",
       absl::StrCat(job.spec().trainer().optimizer().type(), ": ",
                    FormatBytes(summary.optimizer_state_bytes()),
                    " of state on all ranks, against ",
                    FormatBytes(summary.optimizer_fp32_state_bytes()),
                    " in fp32")});
  if (!summary.uploaded_to().empty())
    table.push_back({"Uploaded", Printable(summary.uploaded_to())});
  if (summary.skipped_steps() > 0) {
    table.push_back(
        {"Skipped",
         absl::StrCat(
             summary.skipped_steps(),
             " of the steps, as their loss or gradient was not finite")});
  }
  if (summary.has_forgetting_within_budget()) {
    table.push_back(
        {"Forgetting",
         absl::StrCat(
             FormatShare(summary.forgetting()),
             summary.forgetting_within_budget() ? ", within" : ", over",
             " the budget of ",
             FormatShare(job.spec().replay().max_forgetting()))});
  }
  if (summary.stopped_early()) {
    table.push_back(
        {"Stopped", summary.tasks().empty()
                        ? "early, as the held-out loss no longer fell"
                        : "early, as the score no longer improved"});
  }
  const OutputFolder output(job.output_dir());
  const std::string of_step =
      summary.best_step() > 0
          ? absl::StrCat(", of the best step, ", summary.best_step())
          : "";
  const v1::ModelSpec& model = job.spec().model();
  if (model.has_lora())
    table.push_back({"Adapter", output.adapter().string() + of_step});
  if (!model.has_lora() || model.lora().merge())
    table.push_back({"Model", output.model().string() + of_step});
  return FormatTable(table) + FormatLearning(summary) + FormatTasks(summary) +
         FormatAdvice(summary);
}

std::string FormatJob(const v1::Job& job) {
  Table table;
  const auto add = [&](bool shown, const char* label,
                       const std::string& value) {
    if (shown) table.push_back({label, value});
  };
  // An output folder may not tell the first four.
  add(!job.id().empty(), "Id", job.id());
  add(!job.name().empty(), "Name", job.name());
  add(!job.owner().empty(), "Owner", job.owner());
  add(job.state() != v1::Job::STATE_UNSPECIFIED, "State",
      v1::Job::State_Name(job.state()));
  add(true, "Step", FormatSteps(job));
  add(!job.spec().tags().empty(), "Tags",
      absl::StrJoin(job.spec().tags(), ", "));
  add(job.step() > 0, "Loss", FormatLoss(job));
  add(job.has_eval_loss(), "Eval loss", FormatEvalLoss(job));
  add(job.eta_seconds() > 0, "Time left", FormatSeconds(job.eta_seconds()));
  add(job.checkpoint_step() > 0, "Checkpoint",
      absl::StrCat("step ", job.checkpoint_step()));
  add(job.restarts() > 0, "Restarts",
      absl::StrCat(job.restarts(),
                   job.last_failure().empty() ? "" : "; the last failure: ",
                   job.last_failure()));
  add(true, "Output", job.output_dir());
  add(job.disk_bytes() > 0, "Disk",
      absl::StrCat(FormatBytes(job.disk_bytes()),
                   ", of which checkpoints take ",
                   FormatBytes(job.checkpoint_bytes())));
  add(!job.wait_reason().empty(), "Waiting", job.wait_reason());
  add(!job.message().empty(), "Message", job.message());
  return FormatTable(table) +
         (job.has_summary() ? "\n" + FormatSummary(job) : "");
}

std::string FormatJobs(const std::vector<v1::Job>& jobs) {
  Table table = {{"ID", "STATE", "STEP", "LOSS", "LEFT", "RANKS", "PRIORITY",
                  "OWNER", "NAME"}};
  for (const v1::Job& job : jobs) {
    table.push_back(
        {job.id(), v1::Job::State_Name(job.state()), FormatSteps(job),
         FormatLoss(job),
         job.eta_seconds() > 0 ? FormatSeconds(job.eta_seconds()) : "-",
         absl::StrCat(job.spec().resources().ranks()),
         absl::StrCat(job.spec().priority()), job.owner(), job.name()});
  }
  // A further column is there only if some job has a value for it.
  const auto add = [&](const char* heading, const auto& value_of) {
    const auto has_value = [&](const v1::Job& job) {
      return !value_of(job).empty();
    };
    if (std::ranges::none_of(jobs, has_value)) return;
    table[0].push_back(heading);
    for (size_t i = 0; i < jobs.size(); ++i)
      table[i + 1].push_back(has_value(jobs[i]) ? value_of(jobs[i]) : "-");
  };
  add("EVAL_LOSS", FormatEvalLoss);
  add("TAGS",
      [](const v1::Job& job) { return absl::StrJoin(job.spec().tags(), ","); });
  add("DISK", [](const v1::Job& job) {
    return job.disk_bytes() > 0 ? FormatBytes(job.disk_bytes()) : "";
  });
  add("WAITING", [](const v1::Job& job) { return job.wait_reason(); });
  return FormatTable(table);
}

std::string FormatStep(const v1::StepMetrics& step, bool heading) {
  return absl::StrFormat(
      "%s%9d %9.4f %9s %10.3e %10.4g %8d %9d %9.3f%s%s\n",
      heading ? "     STEP      LOSS  ACCURACY       RATE  GRAD NORM  "
                "SAMPLES    TOKENS   SECONDS\n"
              : "",
      step.step(), step.loss(),
      step.has_token_accuracy() ? FormatShare(step.token_accuracy()) : "-",
      step.learning_rate(), step.grad_norm(), step.samples(), step.tokens(),
      step.step_seconds(), step.skipped() ? "  skipped" : "",
      EscapeLine(FormatTaskScores(step)));
}

std::string FormatLog(const v1::LogChunk& chunk, bool label) {
  const std::string prefix =
      label ? absl::StrFormat("[attempt %d, rank %d] ", chunk.attempt(),
                              chunk.rank())
            : "";
  std::string text;
  for (const std::string_view line :
       absl::StrSplit(absl::StripSuffix(chunk.text(), "\n"), '\n')) {
    absl::StrAppend(&text, prefix, line, "\n");
  }
  return EscapeText(text);
}

}  // namespace traind

#include "client/display.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <sstream>

namespace traind {
namespace {

// Three one-second steps of 500 tokens, then a log line.
std::string Play(int columns) {
  std::ostringstream out;
  ProgressDisplay display(out, [=] { return columns; });
  v1::JobEvent event;
  event.set_total_steps(3);
  display.Show(event);
  for (int step = 1; step <= 3; ++step) {
    v1::StepMetrics& metrics = *event.mutable_metrics();
    metrics.set_step(step);
    metrics.set_loss(2.5);
    metrics.set_tokens(500);
    metrics.set_step_seconds(1);
    display.Show(event);
  }
  event.set_log("done\x1b[2J");
  display.Show(event);
  return out.str();
}

TEST(ProgressDisplayTest, WritesPlainLinesWhenNotOnATerminal) {
  EXPECT_EQ(Play(0),
            "step 1/3  loss 2.5000  500 tokens/s  0:02 left\n"
            "step 3/3  loss 2.5000  500 tokens/s  0:00 left\n"
            "done\\x1b[2J\n");
}

TEST(ProgressDisplayTest, RedrawsABarThatFitsTheTerminal) {
  EXPECT_THAT(
      Play(56),
      testing::HasSubstr(
          "\r[####--] step 2/3  loss 2.5000  500 tokens/s  0:01 left\x1b[K\r"));
  EXPECT_THAT(Play(9), testing::EndsWith("\rstep 3/3\x1b[K\ndone\\x1b[2J\n"));
}

TEST(ProgressDisplayTest, ShowsATaskAsABarOrInTenths) {
  const auto play = [](int columns) {
    std::ostringstream out;
    ProgressDisplay display(out, [=] { return columns; });
    for (const int done : {0, 1, 20, 40}) {
      v1::JobEvent event;
      event.mutable_task_progress()->set_task("a\x1b");
      event.mutable_task_progress()->set_done(done);
      event.mutable_task_progress()->set_total(40);
      display.Show(event);
    }
    return out.str();
  };
  EXPECT_EQ(play(0), "a\\x1b 0/40\na\\x1b 20/40\na\\x1b 40/40\n");
  EXPECT_THAT(play(21), testing::EndsWith("\r[###---] a\\x1b 20/40\x1b[K"
                                          "\r[######] a\\x1b 40/40\x1b[K\n"));
}

TEST(JobDisplayTest, ShowsTheDiskAndWhyAJobWaitsAfterTheReleasedColumns) {
  v1::Job done, queued;
  done.set_id("a");
  done.set_owner("o");
  done.set_name("n");
  done.set_state(v1::Job::QUEUED);
  queued = done;
  done.set_disk_bytes(int64_t{3} << 30);
  done.set_checkpoint_bytes(int64_t{2} << 30);
  queued.set_wait_reason("it is next");
  EXPECT_EQ(
      FormatJobs({done, queued}),
      "ID  STATE   STEP  LOSS  LEFT  RANKS  PRIORITY  OWNER  NAME  DISK     "
      "WAITING\n"
      "a   QUEUED  -     -     -     0      0         o      n     3.0 GiB  -\n"
      "a   QUEUED  -     -     -     0      0         o      n     -        it "
      "is next\n");
  EXPECT_THAT(FormatJob(done),
              testing::HasSubstr(
                  "Disk    3.0 GiB, of which checkpoints take 2.0 GiB\n"));
  EXPECT_THAT(FormatJob(queued), testing::HasSubstr("Waiting  it is next\n"));
}

TEST(JobDisplayTest, ASummaryWithoutAVerdictSaysOnlyWhatTheLossDid) {
  v1::Job job;
  v1::HeldOutLoss& loss = (*job.mutable_summary()->mutable_eval())["a"];
  loss.set_before(12);
  loss.set_after(10.8);
  EXPECT_THAT(FormatSummary(job), testing::EndsWith("  loss fell\n"));
}

v1::SampleAnswer AnswerOf(const std::string& prompt, const std::string& text) {
  v1::SampleAnswer answer;
  answer.set_prompt(prompt);
  answer.set_answer(text);
  return answer;
}

TEST(TaskDisplayTest, AModelsAnswerStaysOnOneHarmlessLine) {
  std::ostringstream out;
  v1::JobEvent event;
  event.mutable_metrics()->set_step(4);
  std::string text = "a\nError: \x1b[2J";
  for (int i = 0; i < 200; ++i) text += "語";
  *event.mutable_metrics()->add_sample_answers() = AnswerOf("Hi", text);
  ProgressDisplay(out, [] { return 0; }).Show(event);
  EXPECT_THAT(out.str(), testing::StartsWith("Answers after step 4:\n  Hi -> "
                                             "a\\nError: \\x1b[2J語"));
  EXPECT_THAT(out.str(), testing::EndsWith("語...\n"));
}

TEST(TaskDisplayTest, PairsAnswersByTheirPrompts) {
  v1::Summary summary;
  *summary.add_sample_answers_before() = AnswerOf("Gone", "x");
  *summary.add_sample_answers_before() = AnswerOf("Hi", "old");
  *summary.add_sample_answers() = AnswerOf("Hi", "new\nline");
  *summary.add_sample_answers() = AnswerOf("Added", "y");
  EXPECT_EQ(FormatTasks(summary),
            "\nPrompt    Hi\nBefore    old\nAfter     new\n          line\n"
            "\nPrompt    Added\nAfter     y\n");
}

}  // namespace
}  // namespace traind

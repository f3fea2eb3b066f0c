#include "server/scheduler/heartbeats.h"

#include <optional>

#include "common/base/sha256.h"
#include "common/testing/test_util.h"
#include "server/scheduler/awake_clock.h"

namespace traind {
namespace {

using testing::ElementsAre;

class HeartbeatsTest : public testing::Test {
 protected:
  static absl::Time At(int second) { return absl::FromUnixSeconds(second); }

  absl::StatusOr<v1::ReportResponse> Beat(int rank, int second,
                                          int collectives = 0) {
    v1::ReportRequest report;
    report.set_rank(rank);
    report.set_collectives(collectives);
    return heartbeats_.Hear("token", report, At(second));
  }

  Heartbeats heartbeats_;
  std::optional<Heartbeats::Mailbox> mailbox_{std::in_place, heartbeats_, "job",
                                              Sha256::Of("token"), 2};
};

TEST_F(HeartbeatsTest, NewsIsTakenOnceAndOnlyAChangeIsProgress) {
  Unwrap(Beat(1, /*second=*/5, /*collectives=*/3));
  Unwrap(Beat(1, /*second=*/6, /*collectives=*/3));
  Heartbeats::News news = mailbox_->TakeNews(At(7));
  EXPECT_THAT(news.heard, ElementsAre(std::nullopt, At(6)));
  EXPECT_EQ(news.progressed, At(5));
  news = mailbox_->TakeNews(At(7));
  EXPECT_THAT(news.heard, ElementsAre(std::nullopt, std::nullopt));
  EXPECT_EQ(news.progressed, std::nullopt);
  EXPECT_THAT(news.collectives, ElementsAre(0, 3));
}

TEST_F(HeartbeatsTest, ARankIsHeardForAsLongAsAReportOfItsWaits) {
  // The rank has given up on the first report, and sent it again.
  heartbeats_.CountWaiting("token", 0, +1);
  heartbeats_.CountWaiting("token", 0, +1);
  heartbeats_.CountWaiting("token", 0, -1);
  EXPECT_THAT(mailbox_->TakeNews(At(60)).heard,
              ElementsAre(At(60), std::nullopt));
  heartbeats_.CountWaiting("token", 0, -1);
  EXPECT_THAT(mailbox_->TakeNews(At(61)).heard,
              ElementsAre(std::nullopt, std::nullopt));
}

TEST_F(HeartbeatsTest, OrdersReachOnlyTheirOwnAttempt) {
  Heartbeats::Mailbox other(heartbeats_, "other", Sha256::Of("another"), 1);
  other.OrderExit();
  mailbox_->OrderStop();
  EXPECT_TRUE(Unwrap(Beat(0, 1)).stop());
  EXPECT_FALSE(Unwrap(Beat(0, 1)).exit());
  EXPECT_TRUE(Unwrap(heartbeats_.Hear("another", {}, At(1))).exit());
}

TEST_F(HeartbeatsTest, ATokenLastsAsLongAsItsMailbox) {
  EXPECT_EQ(Unwrap(heartbeats_.JobOf("token", 1)), "job");
  EXPECT_THAT(Beat(2, 1).status(), FailsWith("no rank 2"));
  EXPECT_THAT(Beat(-1, 1).status(), FailsWith("no rank -1"));
  mailbox_.reset();
  EXPECT_TRUE(absl::IsUnauthenticated(Beat(0, 1).status()));
}

TEST(AwakeClockTest, ReadingItDoesNotKeepItRunning) {
  constexpr absl::Duration kGap = absl::Milliseconds(1);
  AwakeClock clock(kGap);
  for (int ticks = 1; ticks <= 2; ++ticks) {
    const absl::Time limit = absl::UnixEpoch() + ticks * kGap;
    ASSERT_TRUE(Eventually([&] { return clock.Now() >= limit; }));
    EXPECT_EQ(clock.Now(), limit);
    clock.Tick();
  }
}

}  // namespace
}  // namespace traind

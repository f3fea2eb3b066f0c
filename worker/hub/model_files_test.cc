#include "worker/hub/model_files.h"

#include "common/fs/folders.h"
#include "common/testing/test_util.h"
#include "worker/hub/fake_hub.h"
#include "worker/hub/http.h"

namespace traind {
namespace {

TEST_F(HubTest, DownloadsOnceIntoTheSharedCache) {
  const Path repository = folder() / "hf/hub/models--org--model";
  for (int use = 0; use < 2; ++use) {
    const auto files = Unwrap(Open("org/model"));
    EXPECT_EQ(Unwrap(files->Require("weights")),
              repository / "snapshots/c0ffee/weights");
    EXPECT_EQ(Unwrap(files->Find("absent")), std::nullopt);
  }
  EXPECT_EQ(bytes_sent_, 5);
  EXPECT_THAT(notices_, testing::HasSubstr("org/model/weights (5 B)"));
  EXPECT_EQ(Unwrap(ReadFile(repository / "blobs" / digest_)), "whole");
  EXPECT_EQ(Unwrap(ReadFile(repository / "refs/main")), "c0ffee");
}

TEST_F(HubTest, OnlyTheHubsWordMakesAFileAbsentForGood) {
  const auto files = Unwrap(Open("org/model"));
  for (const int status : {403, 404}) {
    storage_error_ = status;
    EXPECT_THAT(files->Find("weights").status(),
                FailsWith("weights: the hub's storage answered"));
  }
  for (const char* name : {"unsure", "absent"})
    EXPECT_EQ(Unwrap(files->Find(name)), std::nullopt);
  const Path absent = folder() / "hf/hub/models--org--model/.no_exist/c0ffee";
  EXPECT_THAT(ListFolder(absent), testing::ElementsAre(absent / "absent"));
  storage_error_ = 0;
  EXPECT_EQ(ReadWeights(), "whole");
}

TEST_F(HubTest, ADownloadGoesOnWhereItWasCut) {
  most_bytes_a_reply_ = 1;
  busy_replies_ = 2;
  WriteIncomplete("wh");
  EXPECT_EQ(ReadWeights(), "whole");
  EXPECT_EQ(bytes_sent_, 3);
}

TEST_F(HubTest, ADownloadThatNeverEndsIsNotKept) {
  most_bytes_a_reply_ = 2;
  takes_ranges_ = false;
  EXPECT_TRUE(
      absl::IsUnavailable(Unwrap(Open("org/model"))->Find("weights").status()));
  most_bytes_a_reply_ = 5;
  EXPECT_EQ(ReadWeights(), "whole");
}

TEST_F(HubTest, ADamagedStartIsFetchedAgain) {
  for (const char* start : {"xx", "xxxxx"}) {
    RemoveAll(folder() / "hf");
    WriteIncomplete(start);
    EXPECT_EQ(ReadWeights(), "whole");
  }
}

TEST_F(HubTest, ARevisionIsPinnedAndItsCommitNeedsNoRequest) {
  const auto files = Unwrap(Open("org/model", "refs/pr/1"));
  EXPECT_EQ(files->commit(), "beef");
  EXPECT_EQ(Unwrap(ReadFile(Unwrap(files->Require("config.json")))), "older");
  requests_ = 0;
  ASSERT_OK(Unwrap(Open("org/model", "beef"))->Require("config.json").status());
  setenv("HF_HUB_OFFLINE", "1", 1);
  EXPECT_EQ(Unwrap(Open("org/model", "refs/pr/1"))->commit(), "beef");
  EXPECT_THAT(Open("org/model").status(), FailsWith("HF_HUB_OFFLINE is set"));
  EXPECT_EQ(requests_, 0);
  unsetenv("HF_HUB_OFFLINE");
  EXPECT_THAT(Open("org/model", "v9").status(), FailsWith("no revision 'v9'"));
}

TEST_F(HubTest, AGatedModelIsExplainedWithoutTheToken) {
  setenv("HF_TOKEN", "mistaken", 1);
  const absl::Status status = Open("org/model").status();
  EXPECT_THAT(status, FailsWith("org/model is gated"));
  EXPECT_THAT(status, testing::Not(FailsWith("mistaken")));
  unsetenv("HF_TOKEN");
  Write("hf/token", "secret\n");
  EXPECT_EQ(ReadWeights(), "whole");
}

TEST_F(HubTest, TheCacheServesWhileTheHubIsDown) {
  ASSERT_OK(Unwrap(Open("org/model"))->Find("config.json").status());
  down_ = true;
  const auto files = Unwrap(Open("org/model"));
  EXPECT_EQ(Unwrap(ReadFile(Unwrap(files->Require("config.json")))), "{}");
  EXPECT_THAT(Open("org/other").status(), FailsWith("cannot reach the hub"));
  EXPECT_THAT(files->Require("weights").status(),
              FailsWith("cannot reach the hub"));
  EXPECT_THAT(notices_, testing::HasSubstr("org/model/weights is not cached"));
}

TEST_F(HubTest, ARefusalQuotesTheHub) {
  EXPECT_THAT(Open("org/disabled").status(),
              FailsWith("(HTTP 403); the hub says: Access \\x1b is disabled."));
}

TEST_F(HubTest, ABadTokenDoesNotHideAPublicModel) {
  const auto files = Unwrap(Open("org/public"));
  EXPECT_EQ(Unwrap(ReadFile(Unwrap(files->Require("config.json")))), "{}");
  EXPECT_THAT(notices_, testing::HasSubstr("the hub refuses the token"));
  EXPECT_THAT(notices_, testing::Not(testing::HasSubstr("secret")));
}

TEST_F(HubTest, ACacheThatCannotBeWrittenStillServes) {
  EXPECT_EQ(ReadWeights(), "whole");
  // Files in the place of these folders stop even root from writing.
  for (const char* name :
       {".locks", "models--org--model/refs", "models--org--model/.no_exist"}) {
    RemoveAll(folder() / "hf/hub" / name);
    Write(absl::StrCat("hf/hub/", name), "");
  }
  EXPECT_EQ(ReadWeights(), "whole");
  EXPECT_EQ(Unwrap(Unwrap(Open("org/model"))->Find("absent")), std::nullopt);
}

TEST(HttpTest, TheResetOfAnExhaustedLimitIsWaitedFor) {
  const auto seconds = [](std::map<std::string, std::string> headers) {
    return absl::ToInt64Seconds(
        RequestedPause({429, std::move(headers)}).value_or(absl::Seconds(-1)));
  };
  EXPECT_EQ(seconds({{"ratelimit", R"("api";r=0;t=255)"}}), 255);
  EXPECT_EQ(seconds({{"ratelimit", R"("a"; r=9; t=80, "b"; r=0; t=7)"}}), 7);
  EXPECT_EQ(seconds({{"ratelimit", R"("a";r=9;t=80)"}, {"retry-after", "3"}}),
            3);
  EXPECT_EQ(seconds({{"ratelimit", "t=-4"}, {"retry-after", "soon"}}), -1);
}

TEST_F(HubTest, ARateLimitWithoutEndIsAnError) {
  const FakeServer server([](const std::string&) {
    return Reply(429, "RateLimit: \"api\";r=0;t=86400\r\n");
  });
  const absl::Status status = HttpGet({server.url}).status();
  EXPECT_TRUE(absl::IsUnavailable(status));
  EXPECT_THAT(status, FailsWith("rate limit does not end"));
}

TEST(HttpTest, FindsTheNextPage) {
  const auto next = [](const char* link) {
    return NextPage({.headers = {{"link", link}}, .url = "http://a/b/c?d"});
  };
  EXPECT_EQ(next(R"(<http://e/f?g=h,i;j>; rel="next")"), "http://e/f?g=h,i;j");
  EXPECT_EQ(next(R"(</x>; rel="prev", </y?z>; rel=next)"), "http://a/y?z");
  EXPECT_EQ(next(R"(</next>; rel="prev")"), "");
  EXPECT_TRUE(SameOrigin("https://a/b", "https://a:443"));
  for (const char* other :
       {"http://a", "https://a:1", "https://a@b", "https://a.b"})
    EXPECT_FALSE(SameOrigin("https://a", other)) << other;
}

TEST_F(HubTest, AnUnknownModelIsNamed) {
  EXPECT_THAT(Open("org/other").status(),
              FailsWith("'org/other' is no folder"));
}

}  // namespace
}  // namespace traind

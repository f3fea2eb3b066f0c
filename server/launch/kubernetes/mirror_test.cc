// Tests how the launcher follows a cluster whose watches lag, break or are
// refused.

#include "server/launch/kubernetes/mirror.h"

#include "common/testing/test_util.h"
#include "server/launch/kubernetes/fake_cluster.h"
#include "server/launch/kubernetes/job_tracker.h"
#include "server/launch/kubernetes/settings.h"

namespace traind {
namespace {

using Kind = KubernetesApi::Kind;
using ::testing::HasSubstr;

class MirrorTest : public FolderTest {
 protected:
  void SetUp() override {
    FolderTest::SetUp();
    const Path path = folder() / "settings.yaml";
    ASSERT_OK(WriteFileAtomically(path, "{image: i, shared_volume_claim: c}"));
    site_.settings = Unwrap(LoadKubernetesSettings(path));
  }

  // Does what the launcher's thread does.
  void RunRounds(int count = 3) {
    for (int round = 0; round < count; ++round) {
      ASSERT_OK(mirror_.Update());
      tracker_.Reconcile(*api_, mirror_);
    }
  }

  Site site_{.identity = "test", .shared_dir = "/shared"};
  FakeCluster cluster_;
  const std::unique_ptr<KubernetesApi> api_ = cluster_.Connect();
  ClusterMirror mirror_{*api_, "ours"};
  JobTracker tracker_{site_,
                      {.name = "job", .pods = 2},
                      GangRequest{.ranks = 2, .ranks_per_node = 1}};
};

TEST_F(MirrorTest, ListsOnceAndThenOnlyWatches) {
  RunRounds(20);
  EXPECT_EQ(tracker_.news().waiting, "");
  cluster_.EndPod(1, 0);
  RunRounds();
  EXPECT_TRUE(tracker_.PodOf(1).exit.value().ok());
  EXPECT_FALSE(tracker_.PodOf(0).exit);
  EXPECT_EQ(cluster_.CountLists(Kind::kJob), 1);
  EXPECT_EQ(cluster_.CountLists(Kind::kPod), 1);
}

TEST_F(MirrorTest, AJobOfWhichTheWatchHasYetToTellIsNotDeleted) {
  cluster_.SetWatches(Kind::kJob, FakeCluster::Watches::kLagging);
  cluster_.SetWatches(Kind::kPod, FakeCluster::Watches::kLagging);
  RunRounds();
  EXPECT_EQ(tracker_.news().disruption, "");
  EXPECT_FALSE(tracker_.PodOf(0).exit);
}

TEST_F(MirrorTest, AFailedPodIsNoDisruptionIfTheJobTellsOfItFirst) {
  RunRounds();
  cluster_.SetWatches(Kind::kPod, FakeCluster::Watches::kLagging);
  cluster_.EndPod(1, 1);
  RunRounds();
  EXPECT_EQ(tracker_.news().disruption, "");
  EXPECT_EQ(tracker_.PodOf(1).exit.value().code, 1);
}

TEST_F(MirrorTest, WhatABrokenOrRefusedWatchMissesComesFromAList) {
  RunRounds();
  cluster_.SetWatches(Kind::kPod, FakeCluster::Watches::kBroken);
  cluster_.EndPod(0, 0);
  RunRounds(1);
  EXPECT_TRUE(tracker_.PodOf(0).exit);
  cluster_.SetWatches(Kind::kPod, FakeCluster::Watches::kRefused);
  RunRounds();
  EXPECT_EQ(tracker_.news().disruption, "");
  ASSERT_OK(api_->Delete(Kind::kJob, "job", /*at_once=*/false));
  RunRounds(1);
  EXPECT_THAT(tracker_.news().disruption, HasSubstr("was deleted"));
  EXPECT_TRUE(mirror_.objects().empty());
}

}  // namespace
}  // namespace traind

#include "worker/hub/fetcher.h"

#include "common/testing/test_util.h"
#include "worker/hub/fake_data_hub.h"
#include "worker/hub/fake_fetcher.h"
#include "worker/hub/fake_hub.h"
#include "worker/hub/fetchers.h"

namespace traind {
namespace {

void Ignore(const std::string& /*line*/) {}

// Describes a fetcher under test. Its store has the folder PREFIXorg/model,
// whose file `weights` holds "whole".
struct Store {
  const Fetcher* fetcher;
  std::string prefix;
  bool has_revisions;
  bool has_data;
  bool has_models = true;
};

// Every fetcher must pass this suite. The parameter indexes `stores_`, which
// lists the built-in fetchers in the order of their table, and then the fake.
class FetcherSuite : public HubTest,
                     public testing::WithParamInterface<size_t> {
 protected:
  FetcherSuite() {
    Write("local/org/model/weights", "whole");
    Write("fake/v1/org/model/weights", "whole");
    Write("fake/latest", "v1");
    Write("s3/bucket/org/model/weights", "whole");
    setenv("TRAIND_FAKE_S3", (folder() / "s3").c_str(), 1);
    if (store().fetcher != HubDataFetcher()) return;
    data_hub_.emplace(folder() / "hf", "org/model");
    data_hub_->Commit({{"weights", "whole"}, {"a.txt", ""}});
  }

  const Store& store() const { return stores_.at(GetParam()); }
  const Fetcher& fetcher() const { return *store().fetcher; }
  Location At(const std::string& name) const {
    return Location::Parse(store().prefix + name);
  }

  std::optional<FakeDataHub> data_hub_;
  const FakeFetcher fake_{folder() / "fake"};
  const std::vector<Store> stores_ = {
      {LocalFetcher(), folder() / "local/", /*has_revisions=*/false,
       /*has_data=*/true},
      {HubFetcher(), "", /*has_revisions=*/true, /*has_data=*/false},
      {HubDataFetcher(), "hf://datasets/", /*has_revisions=*/true,
       /*has_data=*/true, /*has_models=*/false},
      {S3Fetcher(), "s3://bucket/", /*has_revisions=*/false, /*has_data=*/true},
      {&fake_, "fake://", /*has_revisions=*/true, /*has_data=*/true}};
};

// A built-in fetcher that `stores_` lacks fails the suite.
INSTANTIATE_TEST_SUITE_P(All, FetcherSuite,
                         testing::Range<size_t>(0,
                                                BuiltInFetchers().size() + 1));

TEST_P(FetcherSuite, HandlesItsOwnLocationsAndNoOthers) {
  for (const Store& other : stores_) {
    EXPECT_EQ(other.fetcher->Handles(At("org/model")), &other == &store());
  }
  for (const char* reference : {"job:a", "server:/a", "./a", ""})
    EXPECT_FALSE(fetcher().Handles(Location::Parse(reference))) << reference;
}

TEST_P(FetcherSuite, MakesAModelsFilesLocalOrRefusesIt) {
  if (!store().has_models) {
    EXPECT_TRUE(absl::IsInvalidArgument(
        fetcher().OpenModel(At("org/model"), "", Ignore).status()));
    return;
  }
  const auto files = Unwrap(fetcher().OpenModel(At("org/model"), "", Ignore));
  EXPECT_EQ(files->reference(), At("org/model").text());
  const Path path = Unwrap(files->Require("weights"));
  EXPECT_TRUE(path.is_absolute());
  EXPECT_EQ(path.filename(), "weights");
  EXPECT_EQ(Unwrap(ReadFile(path)), "whole");
}

TEST_P(FetcherSuite, NamesAMissingFileOrModel) {
  if (store().has_data) {
    EXPECT_TRUE(
        absl::IsNotFound(fetcher().ListData(At("org/other"), Ignore).status()));
  }
  if (!store().has_models) return;
  const auto files = Unwrap(fetcher().OpenModel(At("org/model"), "", Ignore));
  EXPECT_EQ(Unwrap(files->Find("absent")), std::nullopt);
  EXPECT_THAT(files->Require("absent").status(), FailsWith("found no absent"));
  const absl::Status unknown =
      fetcher().OpenModel(At("org/other"), "", Ignore).status();
  EXPECT_TRUE(absl::IsNotFound(unknown)) << unknown;
  EXPECT_THAT(unknown, FailsWith("org/other"));
}

TEST_P(FetcherSuite, AModelsCommitOpensTheSameFilesAgain) {
  if (!store().has_models) return;
  const auto first = Unwrap(fetcher().OpenModel(At("org/model"), "", Ignore));
  EXPECT_EQ(!first->commit().empty(), store().has_revisions);
  const auto second = Unwrap(fetcher().OpenModel(
      Location::Parse(first->reference()), first->commit(), Ignore));
  EXPECT_EQ(second->commit(), first->commit());
  EXPECT_EQ(Unwrap(second->Require("weights")),
            Unwrap(first->Require("weights")));
}

TEST_P(FetcherSuite, PinsDataOrRefusesIt) {
  const absl::StatusOr<DataListing> data =
      fetcher().ListData(At("org/model"), Ignore);
  if (!store().has_data) {
    EXPECT_TRUE(absl::IsInvalidArgument(data.status())) << data.status();
    return;
  }
  ASSERT_OK(data.status());
  EXPECT_THAT(data->names, testing::Contains("weights"));
  const Path path = Unwrap(data->fetch("weights"));
  EXPECT_EQ(Unwrap(ReadFile(path)), "whole");
  EXPECT_EQ(data->pinned_reference != At("org/model").text(),
            store().has_revisions);
  const Location pinned = Location::Parse(data->pinned_reference);
  ASSERT_TRUE(fetcher().Handles(pinned));
  const DataListing again = Unwrap(fetcher().ListData(pinned, Ignore));
  EXPECT_EQ(Unwrap(again.fetch("weights")), path);
  EXPECT_EQ(again.pinned_reference, data->pinned_reference);
}

TEST(FindFetcherTest, LooksOnlyInTheGivenTable) {
  const FakeFetcher fake("/unused");
  const Fetcher* const table[] = {LocalFetcher(), &fake};
  const Location url = Location::Parse("fake://a");
  EXPECT_EQ(Unwrap(FindFetcher(url, table)), &fake);
  EXPECT_EQ(Unwrap(FindFetcher(Location::Parse("/a"), table)), LocalFetcher());
  EXPECT_THAT(FindFetcher(url).status(), FailsWith("'fake://a' is not"));
}

TEST(FindFetcherTest, EveryLocationThatASpecMayUseHasAFetcher) {
  std::vector<std::string> references = {"/a", "org/name"};
  for (const std::string_view scheme : kUrlSchemes)
    references.push_back(absl::StrCat(scheme, "://a/b"));
  for (const std::string& reference : references)
    ASSERT_OK(FindFetcher(Location::Parse(reference)).status());
}

}  // namespace
}  // namespace traind

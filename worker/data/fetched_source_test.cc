#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"
#include "worker/hub/fake_fetcher.h"

namespace traind {
namespace {

void Ignore(const std::string& /*line*/) {}

// Reads sources from a store that only its fetcher knows about.
class FetchedSourceTest : public FolderTest {
 protected:
  FetchedSourceTest() {
    Write("store/v1/texts/a.jsonl", R"({"text": "old"})");
    Write("store/v2/texts/a.jsonl", R"({"text": "new"})");
    Write("store/latest", "v1");
  }

  v1::JobSpec SpecFor(const std::string& path,
                      const std::vector<std::string>& overrides = {}) const {
    v1::JobSpec spec = Unwrap(LoadSpec(
        Write(
            "job.yaml",
            "{model: {from: x}, data: {max_seq_len: 16, train: [{path: a}]}}"),
        overrides));
    spec.mutable_data()->mutable_train(0)->set_path(path);
    return spec;
  }

  absl::StatusOr<Dataset> Load(v1::JobSpec& spec,
                               const History& inherited = {}) const {
    const Fetcher* const fetchers[] = {&fetcher_};
    return Dataset::Load(spec, tokenizer_, 257, Ignore, inherited, fetchers);
  }

  std::string TextAt(const Dataset& dataset, int64_t position) const {
    return tokenizer_.tokenizer.Decode(dataset.At(position).Read().tokens);
  }

  const FakeFetcher fetcher_{folder() / "store"};
  const ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", Ignore));
};

TEST_F(FetchedSourceTest, TheSpecRecordsTheRevisionThatWasRead) {
  v1::JobSpec spec = SpecFor("fake://texts");
  EXPECT_EQ(TextAt(Unwrap(Load(spec)), 0), "old<|endoftext|>");
  EXPECT_EQ(spec.data().train(0).path(), "fake://texts@v1");
  Write("store/latest", "v2");
  EXPECT_EQ(TextAt(Unwrap(Load(spec)), 0), "old<|endoftext|>");
}

TEST_F(FetchedSourceTest, ReplayReadsTheRevisionThatWasTrainedOn) {
  v1::JobSpec spec = SpecFor("fake://texts");
  const Dataset first = Unwrap(Load(spec));
  v1::StreamState state;
  state.set_position(1);
  first.Record(state);
  Write("store/latest", "v2");
  spec = SpecFor("fake://texts", {"replay={fraction: 0.5, from: /unused}"});
  const Dataset second = Unwrap(Load(spec, first.Seen(state, {})));
  EXPECT_EQ(TextAt(second, 0), "new<|endoftext|>");
  EXPECT_EQ(TextAt(second, 1), "old<|endoftext|>");
}

TEST_F(FetchedSourceTest, AFetchersErrorNamesTheSource) {
  v1::JobSpec spec = SpecFor("fake://absent");
  EXPECT_THAT(Load(spec).status(),
              FailsWith("data.train[0]: the fake store has no absent"));
  for (const char* name : {"store/v1/pair/a.bin", "store/v1/pair/a.idx"})
    Write(name, "");
  spec = SpecFor("fake://pair");
  spec.mutable_data()->mutable_train(0)->set_labels("fake://labels");
  EXPECT_THAT(
      Load(spec).status(),
      FailsWith("data.train[0]: `labels`: the fake store has no labels"));
}

}  // namespace
}  // namespace traind

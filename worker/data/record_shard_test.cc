#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

void Ignore(const std::string& /*line*/) {}

class RecordShardTest : public FolderTest {
 protected:
  absl::StatusOr<Dataset> Load(const std::vector<std::string>& overrides = {}) {
    const Path spec = Write("job.yaml",
                            "{model: {from: x}, data: {max_seq_len: 16, "
                            "shuffle: false, train: [{path: data}]}}");
    ASSIGN_OR_RETURN(v1::JobSpec job, LoadSpec(spec, overrides));
    return Dataset::Load(job, tokenizer_, 257, Ignore);
  }

  const ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", Ignore));
};

TEST_F(RecordShardTest, SkipsAndRemarksAlsoComeFromTheCache) {
  for (const char* name : {"data/a.csv", "data/b.csv"})
    Write(name, "text,keep,title\n,1,\na,1,t\nb,0,t\n");
  for (int use = 0; use < 2; ++use) {
    const Dataset dataset = Unwrap(Load());
    const Source& source = *dataset.TrainingSources()[0];
    EXPECT_EQ(source.skipped(), 4);
    EXPECT_EQ(source.DescribeSkips(), "2 blank, 2 marked as not to be learned");
    EXPECT_THAT(source.warnings(),
                ElementsAre(HasSubstr("a.csv:3 has the column 'title'"),
                            HasSubstr("a.csv:4 has records that 'keep'")));
  }
  const Dataset dataset =
      Unwrap(Load({"data.train.0.columns={ignore: [keep, title]}"}));
  EXPECT_EQ(dataset.TrainingSources()[0]->skipped(), 2);
  EXPECT_THAT(dataset.TrainingSources()[0]->warnings(), IsEmpty());
  EXPECT_THAT(Load({"data.reader_version=1"}).status(),
              FailsWith("'text' is empty"));
}

TEST_F(RecordShardTest, ASourceOfOnlyMarkedRecordsNamesTheColumn) {
  Write("data/a.csv", "prompt,response,label\nq,r,False\n");
  EXPECT_THAT(Load().status(), FailsWith("'label' marks"));
}

TEST_F(RecordShardTest, ANamedColumnThatNoRecordHasGivesAWarning) {
  Write("data/a.csv", "prompt,response\nq,r\n");
  EXPECT_THAT(Unwrap(Load({"data.train.0.columns={system: s, reasoning: w}"}))
                  .TrainingSources()[0]
                  ->warnings(),
              ElementsAre(HasSubstr("`columns.system`"),
                          HasSubstr("`columns.reasoning`")));
}

TEST_F(RecordShardTest, EachRowOfTokenIdsIsOneSampleAsItStands) {
  Write("data/a.jsonl", "");
  Write("data/b.jsonl",
        R"({"input_ids": [1, 2, 3], "labels": [-100, -100, 3]})");
  Write("data/b2.jsonl", R"({"input_ids": [4, 5]})");
  const Dataset dataset = Unwrap(Load());
  EXPECT_EQ(dataset.LengthOfEpochs(1), 2);
  EXPECT_THAT(dataset.At(0).Read().tokens, ElementsAre(1, 2, 3));
  EXPECT_THAT(dataset.At(0).Read().labels, ElementsAre(kNoLabel, kNoLabel, 3));
  EXPECT_THAT(dataset.At(1).Read().labels, ElementsAre(kNoLabel, 5));
  EXPECT_THAT(Unwrap(Load({"data.train.0.train_on=all"})).At(0).Read().labels,
              ElementsAre(kNoLabel, 2, 3));
  Write("data/c.jsonl", R"({"input_ids": [1, 999]})");
  EXPECT_THAT(Load().status(), FailsWith("has the token id 999"));
  Write("data/c.jsonl", R"({"text": "a"})");
  EXPECT_THAT(Load().status(), FailsWith("c.jsonl:1: token ids and other"));
}

}  // namespace
}  // namespace traind

#include "common/testing/test_util.h"
#include "worker/data/formats/arrow_file.h"
#include "worker/data/formats/files.h"
#include "worker/data/formats/parquet.h"
#include "worker/data/formats/shapes.h"

namespace traind {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// testdata/make_arrow.py writes these files.
std::string Fixture(const std::string& name) {
  return Unwrap(ReadFile("worker/data/formats/testdata/" + name));
}

// Returns each row as "NUMBER JSON", and then any error.
std::vector<std::string> Rows(const std::string& contents,
                              bool first_reader = false) {
  std::vector<std::string> rows;
  const auto visit = [&](Place place,
                         const absl::StatusOr<std::string_view>& json) {
    rows.push_back(absl::StrCat(place.line, " ", *json));
    return absl::OkStatus();
  };
  RecordParser parser = Unwrap(RecordParser::Create(
      {}, /*first_reader=*/false, /*json_answers=*/true, Purpose::kExamples));
  const auto choose = [&](const std::vector<std::string>& names) {
    return parser.ReadSchema(names);
  };
  const absl::Status status =
      contents.starts_with("PAR1")
          ? SplitParquet(contents, choose, first_reader, visit)
          : SplitArrow(contents, choose, visit);
  if (!status.ok()) rows.emplace_back(status.message());
  return rows;
}

TEST(ArrowTest, ReadsBothFormatsAndOnlyTheChosenColumns) {
  for (const char* name : {"stream.arrow", "file.arrow"}) {
    EXPECT_EQ(DetectFormat("no-extension", Fixture(name)), FileFormat::kArrow);
    EXPECT_THAT(Rows(Fixture(name)),
                ElementsAre(R"(1 {"prompt":"a","response":"x"})",
                            R"(2 {"prompt":"b","response":"y"})",
                            R"(3 {"prompt":"c","response":"z"})"));
  }
}

TEST(ArrowTest, EachTypeBecomesItsJson) {
  for (const char* name : {"types.arrow", "types.parquet"}) {
    EXPECT_THAT(
        Rows(Fixture(name)),
        ElementsAre(R"(1 {"text":{"ids":[1,-100],"mask":[1,0],)"
                    R"("flag":false,"small":true,"coded":"c","large":"é",)"
                    R"("json":[{"a": [1]},"b","{broken"]}})"));
  }
  EXPECT_THAT(Rows(Fixture("types.parquet"), /*first_reader=*/true),
              ElementsAre(HasSubstr(R"("json":["{\"a\": [1]}","\"b\"",)")));
}

TEST(ArrowTest, AClassIsReadAsItsName) {
  for (const char* name : {"classes.arrow", "classes.parquet"}) {
    EXPECT_THAT(Rows(Fixture(name)),
                ElementsAre(R"(1 {"question":"a","answer":"yes"})",
                            R"(2 {"question":"b","answer":"no"})"));
  }
  EXPECT_THAT(Rows(Fixture("classes.parquet"), /*first_reader=*/true)[0],
              HasSubstr(R"("answer":1)"));
}

TEST(ArrowTest, ACutFileIsAnErrorAndADamagedOneIsSafe) {
  for (const char* name : {"stream.arrow", "file.arrow"}) {
    const std::string whole = Fixture(name);
    for (size_t size = 5; size < whole.size() - 8; size += 8) {
      EXPECT_THAT(Rows(whole.substr(0, size)).back(),
                  HasSubstr("not readable as Arrow"));
    }
  }
  const std::string whole = Fixture("stream.arrow");
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string damaged = whole;
    damaged[i] ^= 0x40;
    EXPECT_LE(Rows(damaged).size(), 4);
  }
}

}  // namespace
}  // namespace traind

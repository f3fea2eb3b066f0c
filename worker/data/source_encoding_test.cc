#include <zstd.h>

#include "common/fs/folders.h"
#include "common/spec/spec.h"
#include "common/testing/test_util.h"
#include "worker/data/dataset.h"

namespace traind {
namespace {

using std::string_literals::operator""s;
using testing::ElementsAre;
using testing::EndsWith;
using testing::IsEmpty;

void Ignore(const std::string& /*line*/) {}

class SourceEncodingTest : public FolderTest {
 protected:
  // `source` is the inside of a source's YAML map.
  absl::StatusOr<Dataset> Load(const std::string& source,
                               const std::vector<std::string>& overrides = {},
                               const History& inherited = {}) const {
    const Path spec = Write(
        "job.yaml", "{model: {from: x}, data: {max_seq_len: 64, train: [{" +
                        source + "}]}}");
    ASSIGN_OR_RETURN(v1::JobSpec job, LoadSpec(spec, overrides));
    return Dataset::Load(job, tokenizer_, 257, Ignore, inherited);
  }

  // Returns the sample's text without its end token.
  std::string TextAt(const Dataset& dataset, int64_t position = 0) const {
    std::vector<int32_t> tokens = dataset.At(position).Read().tokens;
    tokens.pop_back();
    return tokenizer_.tokenizer.Decode(tokens);
  }

  static std::vector<std::string> WarningsOf(const Dataset& dataset) {
    return dataset.TrainingSources()[0]->warnings();
  }

  const ModelTokenizer tokenizer_ = Unwrap(LoadTokenizer("bytes", Ignore));
};

TEST_F(SourceEncodingTest, EveryTextFormatIsReadInTheNamedEncoding) {
  const struct {
    std::string file, encoding, bytes, text;
  } cases[] = {{"a.csv", "cp1250", "text;id\r\n\xA3\xF3\x64\x9F;1\r\n", "Łódź"},
               {"a.txt", "KOI8-R", "\xCD\xC9\xD2", "мир"},
               // The second byte of this character is a backslash in ASCII.
               {"a.jsonl", "shift_jis", "{\"text\": \"\x95\x5C\"}", "表"},
               {"a.tsv", "utf-16", "\xFF\xFEt\0e\0x\0t\0\n\0\xAC\x20"s, "€"},
               {"b.txt", "utf-16le", "\x2D\x4E\x87\x65", "中文"},
               {"c.txt", "utf-8", "\uFEFFé", "é"},
               // iconv holds back the last letter in case an accent follows.
               {"d.txt", "cp1258", "Nam", "Nam"}};
  for (const auto& [file, encoding, bytes, text] : cases) {
    SCOPED_TRACE(encoding);
    Write(file, bytes);
    const Dataset dataset =
        Unwrap(Load(absl::StrCat("path: ", file, ", encoding: ", encoding)));
    EXPECT_EQ(TextAt(dataset), text);
    EXPECT_THAT(WarningsOf(dataset), IsEmpty());
  }
}

TEST_F(SourceEncodingTest, ACompressedFileIsUnpackedFirst) {
  std::string packed(100, 0);
  packed.resize(
      ZSTD_compress(packed.data(), packed.size(), "\xCD\xC9\xD2", 3, 1));
  Write("a.txt.zst", packed);
  EXPECT_EQ(TextAt(Unwrap(Load("path: a.txt.zst, encoding: koi8-r"))), "мир");
}

TEST_F(SourceEncodingTest, EachEncodingHasItsOwnShard) {
  Write("a.txt", "p\xE8t");
  for (int use = 0; use < 2; ++use) {
    EXPECT_EQ(TextAt(Unwrap(Load("path: a.txt"))), "pèt");
    EXPECT_EQ(TextAt(Unwrap(Load("path: a.txt, encoding: cp1250"))), "pčt");
    EXPECT_EQ(TextAt(Unwrap(Load("path: a.txt, encoding: cp1251"))), "pиt");
  }
}

TEST_F(SourceEncodingTest, AGuessIsNamedTogetherWithTheKey) {
  Write("latin.txt", "caf\xE9");
  Write("wide.txt", "h\0i\0"s);
  Write("marked.txt", "\xFF\xFEh\0i\0"s);
  // The second time, the warnings come from the cached shards.
  for (int use = 0; use < 2; ++use) {
    EXPECT_THAT(WarningsOf(Unwrap(Load("path: latin.txt"))),
                ElementsAre(EndsWith(
                    "latin.txt is not UTF-8, and was read as Windows-1252; if "
                    "that is wrong, set the source's `encoding`")));
    EXPECT_THAT(WarningsOf(Unwrap(Load("path: wide.txt"))),
                ElementsAre(testing::ContainsRegex("UTF-16LE; .*`encoding`")));
    EXPECT_THAT(WarningsOf(Unwrap(Load("path: marked.txt"))), IsEmpty());
  }
}

TEST_F(SourceEncodingTest, OtherLatinCodePagesAreNotGuessedButCanBeNamed) {
  const struct {
    std::string encoding, bytes, assumed, text;
  } cases[] = {
      {"cp1250", "Le\xBF\xB9 na ma\xB3ym", "Le¿¹ na ma³ym", "Leżą na małym"},
      {"cp1254", "Ya\xF0mur \xFEimdi", "Yaðmur þimdi", "Yağmur şimdi"},
      {"cp1257", "R\xEEg\xE2", "Rîgâ", "Rīgā"}};
  for (const auto& [encoding, bytes, assumed, text] : cases) {
    Write("a.csv", "text\n" + bytes);
    const Dataset guessed = Unwrap(Load("path: a.csv"));
    EXPECT_EQ(TextAt(guessed), assumed);
    EXPECT_THAT(
        WarningsOf(guessed),
        ElementsAre(testing::ContainsRegex("Windows-1252.*`encoding`")));
    EXPECT_EQ(TextAt(Unwrap(Load("path: a.csv, encoding: " + encoding))), text);
  }
}

TEST_F(SourceEncodingTest, BytesThatDoNotFitGiveTheFileAndTheLine) {
  Write("a.txt", "one\ntwo\ncaf\xE9\nfour\n");
  EXPECT_THAT(Load("path: a.txt, encoding: utf-8", {"data.on_bad_record=skip"})
                  .status(),
              FailsWith("a.txt: line 3 is not valid utf-8; check the source's "
                        "`encoding`"));
  Write("cut.txt", "one\n\x95");
  EXPECT_THAT(Load("path: cut.txt, encoding: shift_jis").status(),
              FailsWith("cut.txt: line 2 is not valid shift_jis"));
  Write("wide.txt", "h\0i\0"s);
  EXPECT_THAT(Load("path: wide.txt, encoding: cp1250").status(),
              FailsWith("wide.txt: read as cp1250, the file has NUL"));
  Write("empty.txt", "");
  EXPECT_THAT(Load("path: empty.txt, encoding: cp1250").status(),
              FailsWith("empty.txt is empty"));
}

TEST_F(SourceEncodingTest, FormatsThatAreNotTextRefuseTheKey) {
  Write("a.parquet", "PAR1PAR1");
  Write("a.arrow", "");
  for (const auto& [file, message] :
       {std::pair("a.parquet", "`encoding` does not apply to the Parquet file"),
        {"a.arrow", "`encoding` does not apply to the Arrow file"},
        {"a.bin", "`encoding` does not apply to a .bin/.idx pair"}}) {
    const absl::Status status =
        Load(absl::StrCat("path: ", file, ", encoding: cp1250")).status();
    EXPECT_THAT(status, FailsWith("data.train[0]: "s + message));
    EXPECT_EQ(ExitCodeFor(status), kExitBadUsage);
  }
}

TEST_F(SourceEncodingTest, ReplayReadsASourceInItsRecordedEncoding) {
  Write("old.txt", "p\xE8t");
  Write("new.txt", "new");
  const Dataset first = Unwrap(Load("path: old.txt, encoding: cp1250"));
  v1::StreamState state;
  state.set_position(1);
  first.Record(state);
  const History seen = first.Seen(state, {});
  ASSERT_OK(CheckHistory(seen));
  RemoveAll(folder() / "cache");
  const Dataset second = Unwrap(
      Load("path: new.txt", {"replay={fraction: 0.5, from: /unused}"}, seen));
  EXPECT_EQ(TextAt(second, 1), "pčt");
}

}  // namespace
}  // namespace traind

#include "common/base/text.h"

#include <gtest/gtest.h>

#include "common/base/escape.h"

namespace traind {
namespace {

TEST(TextTest, PrintableDefusesEscapesAndKeepsText) {
  EXPECT_EQ(Printable("é日本\n"), "é日本\n");
  EXPECT_EQ(Printable("\x1b[2J\r\xff\xc2\x9b"), R"(\x1b[2J\x0d\xff\xc2\x9b)");
}

TEST(TextTest, EscapedTextNeitherBreaksNorReordersALine) {
  EXPECT_EQ(EscapeLine("a\n\r\v\f\x1b\u0085\xff"),
            R"(a\n\x0d\x0b\x0c\x1b\xc2\x85\xff)");
  // NOLINTBEGIN(misc-misleading-bidirectional)
  const std::string controls =
      "\u2028\u2029\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069";
  // NOLINTEND(misc-misleading-bidirectional)
  const std::string spelled =
      R"(\u2028\u2029\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069)";
  EXPECT_EQ(EscapeLine(controls), spelled);
  EXPECT_EQ(EscapeText(controls), spelled);
  EXPECT_EQ(EscapeLine(spelled), spelled);
  EXPECT_EQ(EscapeLine("\u061c\u200e\u200f"), R"(\u061c\u200e\u200f)");
  EXPECT_EQ(FormatTable({{"a\nb", "c"}, {"d", "e"}}), "a\\nb  c\nd     e\n");
}

TEST(TextTest, EscapingKeepsProse) {
  const std::string prose =
      "é日本 \u05d0\u05d1 \u0645\u06cc\u200c\u0631 👩\u200d🔬";
  EXPECT_EQ(EscapeLine(prose), prose);
  EXPECT_EQ(EscapeText(prose + "\u200f\n"), prose + "\u200f\n");
}

TEST(TextTest, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(SuggestFrom("Epoch", {"seed", "epochs"}), "did you mean 'epochs'?");
  EXPECT_EQ(SuggestFrom("warmup", {"seed", "epochs"}),
            "expected one of seed, epochs");
}

TEST(TextTest, SuggestsNothingThatMeansSomethingElse) {
  EXPECT_EQ(SuggestFrom("rnu", {"run", "user"}), "did you mean 'run'?");
  EXPECT_EQ(SuggestFrom("fp16", {"fp32", "bf16"}),
            "expected one of fp32, bf16");
  EXPECT_EQ(SuggestFrom("llama4", {"llama3"}), "expected one of llama3");
  EXPECT_EQ(SuggestFrom("w_proj", {"k_proj", "q_proj"}),
            "expected one of k_proj, q_proj");
  EXPECT_EQ(SuggestFrom(".*proj", {"k_proj"}),
            "a pattern does not work here; expected one of k_proj");
}

TEST(TextTest, TablesLineUp) {
  EXPECT_EQ(FormatTable({{"a", "b"}, {"long", FormatBytes(3 << 29)}}),
            "a     b\nlong  1.5 GiB\n");
}

TEST(TextTest, ParsesSizes) {
  EXPECT_EQ(ParseBytes("64MiB"), 64 << 20);
  EXPECT_EQ(ParseBytes("1.5 Gi"), 3 << 29);
  EXPECT_EQ(ParseBytes("2GB"), 2'000'000'000);
  EXPECT_EQ(ParseBytes("70000"), 70000);
  for (const char* text : {"", "MiB", "-1kB", "5iB", "nan", "1e30", "4 XB"}) {
    EXPECT_EQ(ParseBytes(text), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace traind

#include "common/base/text.h"

#include <gtest/gtest.h>

namespace traind {
namespace {

TEST(TextTest, PrintableDefusesEscapesAndKeepsText) {
  EXPECT_EQ(Printable("é日本\n"), "é日本\n");
  EXPECT_EQ(Printable("\x1b[2J\r\xff\xc2\x9b"), R"(\x1b[2J\x0d\xff\xc2\x9b)");
}

TEST(TextTest, SuggestsOnlyWhatIsClose) {
  EXPECT_EQ(SuggestFrom("Epoch", {"seed", "epochs"}), "did you mean 'epochs'?");
  EXPECT_EQ(SuggestFrom("warmup", {"seed", "epochs"}),
            "expected one of seed, epochs");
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

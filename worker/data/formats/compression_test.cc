#include "worker/data/formats/compression.h"

#include <zlib.h>
#include <zstd.h>

#include "common/testing/test_util.h"

namespace traind {
namespace {

std::string Gzip(std::string text) {
  z_stream stream{};
  deflateInit2(&stream, 6, Z_DEFLATED, 16 + MAX_WBITS, 8, Z_DEFAULT_STRATEGY);
  std::string out(text.size() + 100, 0);
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = out.size();
  deflate(&stream, Z_FINISH);
  out.resize(stream.total_out);
  deflateEnd(&stream);
  return out;
}

std::string Zstd(const std::string& text) {
  std::string out(text.size() + 100, 0);
  out.resize(
      ZSTD_compress(out.data(), out.size(), text.data(), text.size(), 3));
  return out;
}

using CompressionTest = FolderTest;

TEST_F(CompressionTest, ReadsEveryMemberAndLeavesNoFile) {
  // The first fills the buffer exactly.
  const std::string first(2 << 20, 'a');
  for (const std::string& file :
       {Gzip(first) + Gzip("b") + '\0', Zstd(first) + Zstd("b")}) {
    EXPECT_TRUE(IsCompressed(file));
    EXPECT_TRUE(Unwrap(Decompress(file, folder())).bytes() == first + "b");
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder()));
}

TEST_F(CompressionTest, EveryCutAndTrailingJunkIsRefused) {
  for (const std::string& file : {Gzip("one two three"), Zstd("one two")}) {
    for (size_t size = 4; size < file.size(); ++size) {
      EXPECT_THAT(Decompress(file.substr(0, size), folder()).status(),
                  FailsWith("cut short"));
    }
    EXPECT_THAT(Decompress(file + "and some junk", folder()).status(),
                FailsWith("damaged"));
  }
}

TEST_F(CompressionTest, StopsAFileThatExpandsTooFar) {
  EXPECT_THAT(
      Decompress(Zstd(std::string(8 << 20, 0)), folder(), 1 << 20).status(),
      FailsWith("over 1000 times"));
}

}  // namespace
}  // namespace traind

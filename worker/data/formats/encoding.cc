#include "worker/data/formats/encoding.h"

#include <iconv.h>
#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <memory>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "worker/data/formats/scratch_file.h"

namespace traind {
namespace {

// A NUL within this many bytes of the start marks a file as not being text.
constexpr size_t kSampleBytes = 4096;

struct Encoding {
  std::string name;
  bool assumed = false;
};

bool HasWideCharacter(std::string_view text) {
  for (size_t at = 0; at < text.size(); ++at) {
    const int size = std::countl_one(static_cast<uint8_t>(text[at]));
    if (size > 1 && simdjson::validate_utf8(text.substr(at, size))) return true;
  }
  return false;
}

// Text in Latin letters has few bytes beyond ASCII. Cyrillic, Greek and East
// Asian encodings have mostly those.
bool MostlyAscii(std::string_view text) {
  size_t in_long_runs = 0;
  size_t high = 0;
  size_t run = 0;
  for (const uint8_t byte : text) {
    run = byte < 0x80 ? 0 : run + 1;
    high += run > 0;
    in_long_runs += run > 3;
  }
  return 10 * in_long_runs <= high;
}

absl::StatusOr<Encoding> DetectEncoding(std::string_view contents) {
  if (contents.starts_with(std::string_view("\xFF\xFE\0\0", 4)))
    return Encoding{"UTF-32LE"};
  if (contents.starts_with("\xFF\xFE")) return Encoding{"UTF-16LE"};
  if (contents.starts_with("\xFE\xFF")) return Encoding{"UTF-16BE"};
  const std::string_view start = contents.substr(0, kSampleBytes);
  size_t zeros[2] = {};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == 0;
  if (zeros[1] > start.size() / 4 && zeros[0] < zeros[1] / 8 + 1)
    return Encoding{.name = "UTF-16LE", .assumed = true};
  if (zeros[0] > start.size() / 4 && zeros[1] < zeros[0] / 8 + 1)
    return Encoding{.name = "UTF-16BE", .assumed = true};
  if (zeros[0] + zeros[1] > 0)
    return Failure("the file has NUL bytes; is it binary, and not text?");
  if (simdjson::validate_utf8(contents) || HasWideCharacter(contents))
    return Encoding{"UTF-8"};
  if (MostlyAscii(contents))
    return Encoding{.name = "Windows-1252", .assumed = true};
  return Failure(
      "the encoding is not UTF-8, UTF-16 or Windows-1252; save the file as "
      "UTF-8, or set the source's `encoding`");
}

// For invalid bytes, the error is "line N " followed by `complaint`.
absl::StatusOr<MappedFile> ConvertToUtf8(std::string_view contents,
                                         const std::string& encoding,
                                         std::string_view complaint,
                                         const Path& scratch_folder) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    return Failure("cannot convert from ", encoding);
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  ASSIGN_OR_RETURN(ScratchFile file, ScratchFile::Create(scratch_folder));

  char* next = const_cast<char*>(contents.data());
  size_t left = contents.size();
  std::string buffer(1 << 20, 0);
  int64_t line = 1;
  for (bool flushed = false; !flushed;) {
    char* end = buffer.data();
    size_t room = buffer.size();
    errno = 0;
    // Some converters hold back a letter in case an accent follows it. A last
    // call without input makes them write it.
    flushed = left == 0;
    iconv(converter.get(), flushed ? nullptr : &next, &left, &end, &room);
    const bool stuck = left > 0 && errno != E2BIG;
    const std::string_view converted(buffer.data(), end);
    line += std::ranges::count(converted, '\n');
    if (stuck) return Failure("line ", line, " ", complaint);
    RETURN_IF_ERROR(file.Write(converted));
  }
  return file.Map();
}

}  // namespace

absl::StatusOr<DecodedText> DetectAndDecode(const MappedFile& file,
                                            const Path& scratch_folder) {
  ASSIGN_OR_RETURN(const Encoding encoding, DetectEncoding(file.bytes()));
  if (encoding.name == "UTF-8") return DecodedText{file};
  const std::string complaint = absl::StrCat(
      "is not valid UTF-8 or ", absl::AsciiStrToUpper(encoding.name),
      "; save the file as UTF-8, or set the source's `encoding`");
  ASSIGN_OR_RETURN(MappedFile utf8, ConvertToUtf8(file.bytes(), encoding.name,
                                                  complaint, scratch_folder));
  return DecodedText{std::move(utf8), encoding.assumed ? encoding.name : ""};
}

absl::StatusOr<MappedFile> DecodeAs(std::string_view contents,
                                    const std::string& encoding,
                                    const Path& scratch_folder) {
  const std::string complaint = absl::StrCat("is not valid ", encoding,
                                             "; check the source's `encoding`");
  ASSIGN_OR_RETURN(MappedFile utf8, ConvertToUtf8(contents, encoding, complaint,
                                                  scratch_folder));
  // Most encodings of one byte accept any file, even an image or UTF-16.
  if (absl::StrContains(utf8.bytes().substr(0, kSampleBytes), '\0')) {
    return Failure("read as ", encoding,
                   ", the file has NUL characters; is it binary, or is the "
                   "source's `encoding` wrong?");
  }
  return utf8;
}

}  // namespace traind

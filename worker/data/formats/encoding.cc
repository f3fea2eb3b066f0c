#include "worker/data/formats/encoding.h"

#include <iconv.h>
#include <simdjson.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <memory>

#include "worker/data/formats/scratch_file.h"

namespace traind {
namespace {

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

}  // namespace

absl::StatusOr<std::string> DetectEncoding(std::string_view contents) {
  if (contents.starts_with(std::string_view("\xFF\xFE\0\0", 4)))
    return "UTF-32LE";
  if (contents.starts_with("\xFF\xFE")) return "UTF-16LE";
  if (contents.starts_with("\xFE\xFF")) return "UTF-16BE";
  const std::string_view start = contents.substr(0, 4096);
  size_t zeros[2] = {};
  for (size_t i = 0; i < start.size(); ++i) zeros[i % 2] += start[i] == 0;
  if (zeros[1] > start.size() / 4 && zeros[0] < zeros[1] / 8 + 1)
    return "UTF-16LE";
  if (zeros[0] > start.size() / 4 && zeros[1] < zeros[0] / 8 + 1)
    return "UTF-16BE";
  if (zeros[0] + zeros[1] > 0)
    return Failure("the file has NUL bytes; is it binary, and not text?");
  if (simdjson::validate_utf8(contents) || HasWideCharacter(contents)) {
    return "UTF-8";
  }
  if (MostlyAscii(contents)) return std::string(kWindows1252);
  return Failure(
      "the encoding is not UTF-8, UTF-16 or Windows-1252; save the file as "
      "UTF-8");
}

absl::StatusOr<MappedFile> ConvertToUtf8(std::string_view contents,
                                         const std::string& encoding,
                                         const Path& folder) {
  iconv_t opened = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(opened) == -1) {
    return Failure("cannot convert from ", encoding);
  }
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  ASSIGN_OR_RETURN(ScratchFile file, ScratchFile::Create(folder));

  char* next = const_cast<char*>(contents.data());
  std::string buffer(1 << 20, 0);
  int64_t line = 1;
  for (size_t left = contents.size(); left > 0;) {
    char* end = buffer.data();
    size_t room = buffer.size();
    errno = 0;
    iconv(converter.get(), &next, &left, &end, &room);
    const bool stuck = left > 0 && errno != E2BIG;
    const std::string_view converted(buffer.data(), end);
    line += std::ranges::count(converted, '\n');
    if (stuck) {
      return Failure("line ", line, " is not valid UTF-8 or ", encoding,
                     "; save the file as UTF-8");
    }
    RETURN_IF_ERROR(file.Write(converted));
  }
  return file.Map();
}

}  // namespace traind

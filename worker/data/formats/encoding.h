// Turns the bytes of a text file into UTF-8.
#ifndef WORKER_DATA_FORMATS_ENCODING_H_
#define WORKER_DATA_FORMATS_ENCODING_H_

#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/fs/file.h"

namespace traind {

// Holds a file's text as UTF-8. If the file had to be converted, the text is
// kept in an unnamed scratch file.
struct DecodedText {
  MappedFile utf8;
  // Names the encoding if it had to be guessed. It is empty for UTF-8, and for
  // a file that has a byte-order mark.
  std::string assumed_encoding;
};

// Decodes a file whose source has no `encoding` key. A byte-order mark decides
// the encoding, and a pattern of NUL bytes means UTF-16. A file that is not
// UTF-8 counts as Windows-1252 only if it looks like Latin letters and has no
// UTF-8 character beyond ASCII. If it has one, it is UTF-8 with bad lines.
absl::StatusOr<DecodedText> DetectAndDecode(const MappedFile& file,
                                            const Path& scratch_folder);

// Decodes a file from `encoding`, which is a name that iconv knows. It guesses
// nothing. For bytes that are invalid in that encoding, the error has the line.
absl::StatusOr<MappedFile> DecodeAs(std::string_view contents,
                                    const std::string& encoding,
                                    const Path& scratch_folder);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_ENCODING_H_

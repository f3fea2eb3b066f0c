#ifndef WORKER_DATA_SHARD_NOTES_H_
#define WORKER_DATA_SHARD_NOTES_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/fs/file.h"
#include "traind/v1/spec.pb.h"

namespace traind {

// Identifies a place in a source's files. It holds a file's index instead of
// its path, because copies of the same files share one shard.
struct Origin {
  // Returns the place as "FILE:LINE".
  std::string In(const std::vector<Path>& files) const;

  int32_t file;
  // Lines count from 1, and 0 means the whole file. In a .bin file, this is the
  // document's number.
  uint32_t line;
};

struct ShardNote {
  // Is the place of the first of the `count` occurrences.
  Origin origin;
  std::string text;
  int64_t count = 1;
};

// Holds what was found while reading a source. It is stored in the shard, so
// that a cached shard gives the same warnings.
struct ShardNotes {
  static absl::StatusOr<ShardNotes> Parse(std::string_view text);
  std::string Serialize() const;

  // Counts a bad record, and keeps the first of each of the first few causes.
  void AddFault(Origin origin, const absl::Status& fault);
  // Adds a warning, or counts it if it has come before. The text must quote
  // nothing that differs from record to record.
  void AddRemark(Origin origin, std::string text);

  // Returns one line that gives, for each cause, the first bad record and the
  // number of others.
  std::string DescribeFaults(const std::vector<Path>& files) const;

  // Adds the remark that a file was read in a guessed encoding.
  void AddAssumedEncoding(int32_t file, std::string_view encoding);
  // Returns one warning for each remark.
  std::vector<std::string> DescribeRemarks(
      const std::vector<Path>& files) const;

  // Names the columns that were read. It is empty unless they were the same in
  // all files.
  v1::Columns columns;
  // Is true if any file is JSON or a table.
  bool has_records = false;
  // Is true if the chat template wrote any preference. The others are texts.
  bool has_templated_preferences = false;
  int64_t bad_records = 0;
  // Count the sound records that were left out: those with nothing in them, and
  // those that a flag marks as not to be learned.
  int64_t blank_records = 0;
  int64_t marked_records = 0;
  // Lists the first few causes of bad records.
  std::vector<ShardNote> faults;
  // Holds warnings. Each text is worded to follow its file's name.
  std::vector<ShardNote> remarks;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_NOTES_H_

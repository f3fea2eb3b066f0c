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

// A place in a source. It names no path, as copies of the files share a shard.
struct Origin {
  // As "FILE:LINE".
  std::string In(const std::vector<Path>& files) const;

  int32_t file;
  // From 1; 0 stands for the whole file. In a .bin, the document.
  uint32_t line;
};

struct ShardNote {
  // Of the first of `count`.
  Origin origin;
  std::string text;
  int64_t count = 1;
};

// What was learnt in reading a source, kept so that a cached shard can tell it.
struct ShardNotes {
  static absl::StatusOr<ShardNotes> Parse(std::string_view text);
  std::string Serialize() const;

  // One line: the first bad record of each cause, and how many are like it.
  std::string DescribeFaults(const std::vector<Path>& files) const;

  // Adds the remark that a file was read in a guessed encoding.
  void AddAssumedEncoding(int32_t file, std::string_view encoding);
  // Returns one warning for each remark.
  std::vector<std::string> DescribeRemarks(
      const std::vector<Path>& files) const;

  // Empty unless all files were read by the same.
  v1::Columns columns;
  // Some file is JSON or a table.
  bool has_records = false;
  int64_t bad_records = 0;
  // The first few causes.
  std::vector<ShardNote> faults;
  // Each is to follow its file's name.
  std::vector<ShardNote> remarks;
};

}  // namespace traind

#endif  // WORKER_DATA_SHARD_NOTES_H_

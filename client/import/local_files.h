// Finds the files that a recipe names, and looks at their start. `import` uses
// no network, so it knows nothing of a model or a data set on the hub.
#ifndef CLIENT_IMPORT_LOCAL_FILES_H_
#define CLIENT_IMPORT_LOCAL_FILES_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "common/fs/file.h"

namespace traind::recipes {

// Returns the absolute path of a file, a folder or a glob. The trainers start
// at the working folder, and after it this tries the recipe's folder and those
// above it.
std::optional<Path> FindLocal(const std::string& path, const Path& recipe);

// Describes the first record of a file.
struct FirstRecord {
  bool Has(const std::string& key) const { return is_list.contains(key); }

  // Has each key of the record. It is empty if the record is unknown.
  std::map<std::string, bool> is_list;
};

// Knows plain JSON and tables. Of a folder, it takes a file of the `split`.
FirstRecord PeekAt(const Path& path, const std::string& split);

// Knows one plain JSON file of a moderate size.
std::optional<int64_t> CountRecords(const Path& path);

// Returns a value of a JSON file as text, or nothing. `pointer` has the form
// /key/key.
std::string JsonValueIn(const Path& file, const std::string& pointer);

}  // namespace traind::recipes

#endif  // CLIENT_IMPORT_LOCAL_FILES_H_

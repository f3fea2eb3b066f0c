// Makes a record's prompt and response from its columns, with the Jinja
// templates of a source's `prompt` and `response`.
#ifndef WORKER_DATA_FORMATS_ROW_TEMPLATES_H_
#define WORKER_DATA_FORMATS_ROW_TEMPLATES_H_

#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "traind/v1/spec.pb.h"
#include "worker/data/formats/fields.h"
#include "worker/jinja/template.h"

namespace traind {

// The readers take each template's text for one more column of the record,
// named kMadePrompt or kMadeResponse.
class RowTemplates {
 public:
  // An error starts with the key whose template has it.
  static absl::StatusOr<RowTemplates> Parse(const v1::SourceSpec& source);

  bool empty() const { return templates_.empty(); }
  TemplatedKeys Keys() const;

  // Returns `columns` with the names of the columns that the templates make.
  v1::Columns AddMadeColumns(v1::Columns columns) const;

  // Fails if a file with these columns has none that the templates read.
  absl::Status CheckHeader(const std::vector<std::string>& names) const;

  // Returns the made columns as a JSON object. `schema` lists the columns of a
  // file whose rows have only some. A template that goes past a limit gives
  // RESOURCE_EXHAUSTED.
  absl::StatusOr<std::string> Render(dom::object row,
                                     const std::vector<std::string>& schema,
                                     Reading& reading) const;

 private:
  struct Entry {
    // Is the source's key, and the name of the column that it makes.
    std::string_view key, column;
    jinja::Template source;
    jinja::Inputs inputs;
  };

  absl::StatusOr<std::string> RenderOne(const Entry& entry, dom::object row,
                                        const std::vector<std::string>& schema,
                                        Reading& reading) const;

  std::vector<Entry> templates_;
};

// Returns a value as Python's json.dumps writes it, but with all characters as
// they are.
absl::StatusOr<std::string> JsonTextOf(dom::element value);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_ROW_TEMPLATES_H_

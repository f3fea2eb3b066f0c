#ifndef WORKER_DATA_FORMATS_TURNS_H_
#define WORKER_DATA_FORMATS_TURNS_H_

#include <optional>
#include <string>
#include <vector>

#include "worker/data/formats/fields.h"
#include "worker/data/formats/record.h"

namespace traind {

// Reads turns as OpenAI, Transformers, ShareGPT, Anthropic, Gemini and Bedrock
// write them.
class TurnReader {
 public:
  // `reading` must outlive the reader.
  TurnReader(const v1::Columns& columns, Reading& reading)
      : fields_(TurnVocabulary(columns, reading.first_reader())),
        reading_(reading) {}

  // Returns true if the value is a list whose first entry has a role.
  bool IsTurns(const Unwrapped& list);
  // Works like IsTurns, for a value that may also be a text. Inside a string,
  // the first turn must be valid too, because a text may be JSON with roles.
  bool HoldsTurns(dom::element given, const Unwrapped& list);

  // Returns true if the object has a known role, or any content.
  bool HasRoleOrContent(dom::object object);

  // Appends the turns of a list that IsTurns accepts. None is trained unless
  // `trained` is set.
  absl::Status Add(const Unwrapped& list, bool trained,
                   std::vector<Turn>& turns);

  // Appends one turn. A turn with the results of tools becomes several.
  absl::Status AddOne(dom::element value, std::vector<Turn>& turns);

  // Adds a call or a list of calls to the turn.
  absl::Status AddToolCalls(dom::element given, Turn& turn);

 private:
  absl::Status AddMessage(dom::element value, std::vector<Turn>& turns);
  // These two append the results of tools that the content has to `results`.
  absl::Status ReadContent(const Field& content, Turn& turn,
                           std::vector<Turn>& results);
  absl::Status ReadPart(dom::element value, Turn& turn,
                        std::vector<Turn>& results);
  absl::Status ReadTextPart(dom::object part, std::string_view type,
                            Turn& turn);
  absl::StatusOr<ToolCall> ToolCallOf(dom::element value);
  absl::Status ReadReasoning(Turn& turn);
  absl::Status ReadFlags(Turn& turn);
  void RemarkOnKey(std::string_view where, std::string_view key);
  bool NeedsOriginal(std::string_view role) const;

  Fields fields_;
  Reading& reading_;
  // Is true while the turn that is being read is in Transformers' form.
  bool native_ = false;
};

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_TURNS_H_

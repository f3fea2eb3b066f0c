#ifndef WORKER_DATA_FORMATS_CONVERSATIONS_H_
#define WORKER_DATA_FORMATS_CONVERSATIONS_H_

#include "traind/v1/spec.pb.h"
#include "worker/data/formats/fields.h"
#include "worker/data/formats/record.h"
#include "worker/data/formats/turns.h"

namespace traind {

// Reads a row's list of turns, or its prompt and response, with the columns
// that add to them. A column that does not fit its use is left unread.
absl::Status ReadConversation(Fields& row, const v1::Columns& columns,
                              TurnReader& turns, Reading& reading,
                              Record& record);

// Works like ReadConversation, but the last answer is that in `answer`, or none
// if that is null. If the columns name no prompt, `answer` has all the turns.
absl::Status ReadConversationWith(Field* answer, Fields& row,
                                  const v1::Columns& columns, TurnReader& turns,
                                  Reading& reading, Record& record);

}  // namespace traind

#endif  // WORKER_DATA_FORMATS_CONVERSATIONS_H_

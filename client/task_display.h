// Formats the scores of a job's tasks and its sample answers. The caller must
// make the results printable.
#ifndef CLIENT_TASK_DISPLAY_H_
#define CLIENT_TASK_DISPLAY_H_

#include <string>

#include "traind/v1/job.pb.h"

namespace traind {

using SampleAnswers = google::protobuf::RepeatedPtrField<v1::SampleAnswer>;

// Returns the scores and the answers before and after training. Each paragraph
// starts with an empty line.
std::string FormatTasks(const v1::Summary& summary);

// Returns the step's scores, each with two spaces before it.
std::string FormatTaskScores(const v1::StepMetrics& step);

// Returns the start of the prompt and of the answer, on one line.
std::string FormatAnswerBriefly(const v1::SampleAnswer& answer);

}  // namespace traind

#endif  // CLIENT_TASK_DISPLAY_H_

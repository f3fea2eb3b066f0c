// Sets up the diagnostic log of a traind process.
#ifndef COMMON_BASE_LOGGING_H_
#define COMMON_BASE_LOGGING_H_

namespace traind {

// Sends Abseil's LOG(INFO) and all higher severities to standard error. Each
// line starts with its severity, time, thread and source location. Call it at
// the start of main. Further calls do nothing.
//
// The log is for diagnostics. Output that users or scripts read, such as a
// command's result or its final error, does not go through it.
void InitLogging();

}  // namespace traind

#endif  // COMMON_BASE_LOGGING_H_

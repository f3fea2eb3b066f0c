#ifndef WORKER_JINJA_INTERPRETER_H_
#define WORKER_JINJA_INTERPRETER_H_

#include "worker/jinja/syntax.h"

namespace traind::jinja {

// Runs a template with the dict `variables`, and returns its output as a
// string. An Error's message starts with the line.
Value Interpret(Context& context, const Tree& tree, const Value& variables);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_INTERPRETER_H_

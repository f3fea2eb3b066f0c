// Turns values into text, as Python does.
#ifndef WORKER_JINJA_PRINTING_H_
#define WORKER_JINJA_PRINTING_H_

#include <string>

#include "worker/jinja/arguments.h"
#include "worker/jinja/text_builder.h"
#include "worker/jinja/value.h"

namespace traind::jinja {

// These are str(). An undefined value prints as nothing.
void Print(const Value& value, TextBuilder& out);
Value ToString(Context& context, const Value& value);

// Is repr() of a float, such as "1.0" or "1e-05".
std::string FloatToString(double value);

// Is `format % values`, for the conversions s, r, d, i, x, f, e and g.
Value FormatWithPercent(Context& context, const Value& format,
                        const Value& values);
// Is str.format, for fields that have a number, a name or neither.
Value FormatWithBraces(Context& context, const Value& format,
                       Arguments& arguments);

}  // namespace traind::jinja

#endif  // WORKER_JINJA_PRINTING_H_

// Not API. The libraries hide every symbol that is not marked for export.

#ifndef TENSORBROKER_EXPORT_H_
#define TENSORBROKER_EXPORT_H_

#include "tensorbroker/internal/requirements.h"

#define TENSORBROKER_EXPORT __attribute__((visibility("default")))

// For a private member of an exported class, which no inline code calls.
#define TENSORBROKER_NO_EXPORT __attribute__((visibility("hidden")))

#endif  // TENSORBROKER_EXPORT_H_

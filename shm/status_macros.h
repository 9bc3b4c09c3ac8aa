// Early returns for absl::Status and absl::StatusOr.

#ifndef TENSORBROKER_SHM_STATUS_MACROS_H_
#define TENSORBROKER_SHM_STATUS_MACROS_H_

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

#define TB_RETURN_IF_ERROR(expression)                                              \
  do {                                                                              \
    if (::absl::Status tb_status = (expression); !tb_status.ok()) return tb_status; \
  } while (false)

// `target` is a declaration or an lvalue. This expands to several statements.
#define TB_ASSIGN_OR_RETURN(target, ...) \
  TB_ASSIGN_OR_RETURN_VIA(TB_CONCAT(tb_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration cannot stand in parentheses.
#define TB_ASSIGN_OR_RETURN_VIA(result, target, ...)   \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)

#define TB_CONCAT(a, b) TB_CONCAT_EXPANDED(a, b)
#define TB_CONCAT_EXPANDED(a, b) a##b

#endif  // TENSORBROKER_SHM_STATUS_MACROS_H_

// Where the daemon's sockets are.

#ifndef TENSORBROKER_SHM_RUNTIME_DIR_H_
#define TENSORBROKER_SHM_RUNTIME_DIR_H_

#include <cstdlib>
#include <string>

namespace tensorbroker {

inline constexpr char kFdSocket[] = "/fd.sock";
inline constexpr char kBrokerSocket[] = "/broker.sock";
inline constexpr char kAdminSocket[] = "/admin.sock";

// `chosen` unless it is empty, else $TENSORBROKER_DIR, else the default.
inline std::string RuntimeDir(const std::string& chosen) {
  if (!chosen.empty()) return chosen;
  const char* from_environment = std::getenv("TENSORBROKER_DIR");
  const bool set = from_environment != nullptr && *from_environment != '\0';
  return set ? from_environment : "/run/tensorbroker";
}

}  // namespace tensorbroker

#endif  // TENSORBROKER_SHM_RUNTIME_DIR_H_

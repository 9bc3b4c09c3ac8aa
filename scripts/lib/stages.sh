# shellcheck shell=bash
# Running checks as named stages, and saying how long each took.

# stage NAME COMMAND...: adds a line to the file $stage_times, and fails if the command does. Do not
# test its status with `if` or `||`, which would turn `set -e` off within the command.
stage() {
  local - TIMEFORMAT="$1 %0R %0U %0S" status
  echo "== $1"
  set +e
  { time { (set -e && "${@:2}") 2>&3; }; } 3>&2 2>>"${stage_times:?}"
  status=$?
  ((status == 0)) || echo "== $1 FAILED" >&2
  return "$status"
}

print_stage_times() {
  awk -v total="$SECONDS" '
    function clock(seconds) { return sprintf("%d:%02d", seconds / 60, seconds % 60) }
    BEGIN { printf "\n%-12s %8s %8s\n", "stage", "elapsed", "CPU" }
    { printf "%-12s %8s %8s\n", $1, clock($2), clock($3 + $4); cpu += $3 + $4 }
    END { printf "%-12s %8s %8s\n", "all", clock(total), clock(cpu) }' "${stage_times:?}"
}

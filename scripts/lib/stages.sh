# shellcheck shell=bash
# Running checks as named stages, and saying how long each took and which failed. Scripts source this
# after they have set `root`.

mkdir -p "${root:?}/build"
STAGE_LOG=$root/build/$(basename "$0").stages
: >"$STAGE_LOG"

# stage NAME COMMAND...: the script goes on even if the command fails.
stage() {
  local - TIMEFORMAT="%0R %0U %0S" times status
  echo "== $1"
  set +e
  { times=$({ time { (set -e && "${@:2}") >&3 2>&4; }; } 2>&1); } 3>&1 4>&2
  status=$?
  echo "$1 $status $times" >>"$STAGE_LOG"
}

# Fails if any stage did.
report_stages() {
  awk -v total="$SECONDS" '
    function clock(seconds) { return sprintf("%d:%02d", seconds / 60, seconds % 60) }
    function row(name, elapsed, cpu, result) { printf "%-12s %8s %8s  %s\n", name, elapsed, cpu, result }
    BEGIN { row("stage", "elapsed", "CPU", "result") }
    { row($1, clock($3), clock($4 + $5), $2 ? "FAILED" : "ok"); cpu += $4 + $5; failed += $2 }
    END { row("all", clock(total), clock(cpu), failed ? "FAILED" : "ok"); exit failed != 0 }' "$STAGE_LOG"
}

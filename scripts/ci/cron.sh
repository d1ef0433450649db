#!/bin/sh
# A nightly job for cron. It prints, and so cron mails, only when the job is red.
#
#   MAILTO=you
#   17 2 * * * git -C ~/project pull -q --ff-only && ~/bin/cron.sh ~/project 1h ~/fuzzing/project
set -eu
if [ $# -ne 3 ]; then
  echo "usage: $0 CHECKOUT TIME FOLDER   (FOLDER keeps the state, the reports and the log)" >&2
  exit 2
fi
checkout=$1 time=$2 folder=$3
# cron's PATH has only /usr/bin and /bin, and so neither cgfuzz nor the cargo that a build may need.
PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin:/usr/local/bin
mkdir -p "$folder" || exit 2

exec 9>"$folder/lock"
if ! flock -n 9; then
  echo "the last job in $folder is still running" >&2
  exit 2
fi

status=0
nice "${CGFUZZ:-cgfuzz}" ci --config "$checkout/cgfuzz.toml" --time "$time" \
  --state "$folder/state" --reports "$folder/reports" >"$folder/result" 2>"$folder/log" 9>&- || status=$?
if [ "$status" -ne 0 ]; then
  cat "$folder/result"
  [ "$status" -eq 1 ] || tail -n 40 "$folder/log"
fi
exit "$status"

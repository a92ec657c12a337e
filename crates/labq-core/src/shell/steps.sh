# The functions that a checked script calls; see steps.rs. Comments are dropped and the lines are
# joined, so that the user's lines keep their numbers. So each command ends with a semicolon.
labq_report=${LABQ_FAILED_STEP:-/dev/null};
if [ -f "$labq_report" ]; then rm -f "$labq_report"; fi;

# Follows each step, and is given its text. It also stops at a failure in another process.
labq_step() {
  labq_code=$?;
  if [ "$labq_code" = 0 ] && [ ! -s "$labq_report" ]; then return 0; fi;
  # An EXIT trap may tidy up after the failure.
  if [ -n "${labq_stopping-}" ]; then return "$labq_code"; fi;
  if [ "$labq_code" = 0 ]; then
    IFS=' ' read -r labq_code labq_rest < "$labq_report";
  elif [ -n "${labq_writer-}" ] && labq_is_cut_off; then
    exit 0;
  elif [ -z "${labq_excused-}" ]; then
    printf '%s %s\n' "$labq_code" "$1" >> "$labq_report";
  fi;
  labq_stopping=1;
  exit "$labq_code";
};

# Whether the step ended because its reader had enough. Most programs die of SIGPIPE then. An
# interpreter exits with an error instead, and so the pipe itself is tried.
labq_is_cut_off() {
  case $labq_writer:$labq_code in
    *:141) return 0;;
    interpreter:1 | interpreter:120) ! (echo) 2>/dev/null;;
    *) return 1;;
  esac;
};

# Follows an interpreter's reader. A writer that ends within a few more writes never finds the
# pipe closed, so that its exit code is its own.
labq_drain() { dd bs=65536 count=50 of=/dev/null 2>/dev/null || :; };

# The shell's own `wait A B` gives only the exit code of B.
wait() {
  case ${1--} in -*) command wait "$@"; return;; esac;
  labq_waited=0;
  for labq_pid; do command wait "$labq_pid" || labq_waited=$?; done;
  return "$labq_waited";
};

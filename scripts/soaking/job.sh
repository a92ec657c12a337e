# One attempt: job.sh JOB X REP OUT [PARENT]. It tells of itself in $SOAK. labq takes a variable's
# temporary folder for scratch space, so the harness can change it without making runs stale.
folder=$SOAK run=$1.$2.$3 out=$4 parent=${5:-}
read -r token </proc/sys/kernel/random/uuid
read -r host </proc/sys/kernel/hostname
read -r seconds nature <"$folder/plans/$run"
mark() { echo "$*" >>"$folder/marks"; }

# The processes whose death may cost this attempt. Pid 1 stands for one that is dead already.
keepers=$PPID
if [ -n "${SLURM_JOB_ID:-}" ]; then
    read -r _ _ _ worker _ <"/proc/$PPID/stat" || worker=1
    keepers="$keepers $worker"
fi

# All hosts share one kernel, and the lock lasts until the attempt's last process is gone.
exec 9>>"$folder/locks/$run"
flock --nonblock --conflict-exit-code 42 9
[ $? != 42 ] || mark overlap "$run" "$token"

echo "began $token"
mark start "$run" "$token" "$host" "$keepers"
echo "$run $token" >label
[ -z "$parent" ] || cat "$parent/label" >parent
[ "$nature" != stubborn ] || trap '' TERM
sleep "$seconds"
# Some runs stay queued until the job has been revised.
until [ -e "$folder/revised-${1%-child}" ]; do sleep 0.2; done
# Each job's first run keeps a victim of every kind alive until all kinds have been hit.
while [ "$2.$3" = 1.0 ] && [ ! -e "$folder/all-hit" ]; do sleep 0.2; done
if [ "$nature" = stubborn ]; then
    # Like a long run, an orphan is still there when a second attempt starts, unless labq ends it.
    for keeper in $keepers; do kill -0 "$keeper" 2>/dev/null || sleep 100; done
elif [ "$nature" = flaky ] && mkdir "$folder/locks/$run.failed" 2>/dev/null; then
    echo "failed $token"
    mark fail "$run" "$token"
    exit 3
fi
seq -f "$token %g" 500 >"$out/payload" || exit
echo "ended $token"
mark end "$run" "$token"

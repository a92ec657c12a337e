# One attempt of a search: search.sh X. Its loss is X, which it reports five times.
folder=$SOAK x=$1
mark() { echo "$*" >>"$folder/search-marks"; }

exec 9>>"$folder/locks/$LABQ_RUN"
flock --nonblock --conflict-exit-code 42 9
[ $? != 42 ] || mark overlap "$LABQ_RUN" "$x"

mark start "$LABQ_RUN" "$x"
for _ in 1 2 3 4 5; do
    echo "loss $x"
    sleep 0.2
done

# Buys tickets from Redis until none is left, with a connection for each command, and prints how many it got.
sold=0
while left=$(redis-cli -p "$1" GET tickets:concert) && ((left > 0)); do
	[[ $(redis-cli -p "$1" SET tickets:concert $((left - 1))) != OK ]] || ((sold += 1))
done
echo $sold

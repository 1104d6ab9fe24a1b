<?php
// Buys tickets from Redis until none is left, and prints how many it got.
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[1]);
$sold = 0;
while (($left = (int) $redis->get('tickets:concert')) > 0) {
    // phpredis returns false for a refusal, and throws nothing.
    $sold += (int) $redis->set('tickets:concert', $left - 1);
}
echo $sold;

<?php
// Buys tickets from Redis until none is left, and prints how many it got.
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[1]);
$sold = 0;
while (($left = (int) $redis->get('tickets:concert')) > 0) {
    try {
        $redis->set('tickets:concert', $left - 1);
        $sold++;
    } catch (RedisException $error) {
        if (!str_starts_with($error->getMessage(), 'STOCKGATE')) {
            throw $error;
        }
    }
}
echo $sold;

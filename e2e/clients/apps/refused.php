<?php
// Sends writes that the proxy refuses, and prints what came of each.
$redis = new Redis();
$redis->connect('127.0.0.1', (int) $argv[1]);
$redis->setOption(Redis::OPT_READ_TIMEOUT, 10);
$order = fn () => $redis->multi()->incr('orders')->hVals('cart')->set('stock', -1)->lRange('log', 0, -1)->exec();
$writes = [
    'set' => fn () => $redis->set('stock', -1),
    'pipeline' => fn () => $redis->pipeline()->set('stock', -1)->get('stock')->exec(),
    'multi' => $order,
    'watch' => fn () => $redis->watch('stock') && $order(),
    'multi in a pipeline' => fn () => $redis->pipeline()->multi()->incr('orders')->set('stock', -1)->exec()->exec(),
    'select' => fn () => $redis->multi()->incr('orders')->select(0)->set('stock', 1)->exec(),
];
foreach ($writes as $name => $write) {
    $start = microtime(true);
    try {
        $outcome = json_encode($write());
    } catch (RedisException $error) {
        $outcome = str_starts_with($error->getMessage(), 'STOCKGATE') ? 'refused' : $error->getMessage();
    }
    if (microtime(true) - $start >= 10) {
        $outcome .= ' after the read timeout';
    }
    printf("%s: %s, %d orders, %s\n", $name, $outcome, $redis->get('orders'), $redis->echo('in step'));
}

// Runs the Vendure that is installed in the working directory. ../README.md describes the commands.
'use strict';

const { createRequire } = require('node:module');
const { connect } = require('node:net');
const { join } = require('node:path');
const { createInterface } = require('node:readline');
const { setTimeout: sleep } = require('node:timers/promises');

process.env.VENDURE_DISABLE_TELEMETRY = 'true';
const vendure = createRequire(join(process.cwd(), 'package.json'))('@vendure/core');

const poolSize = 10; // mysql2's default
const poolTimeoutMs = 5000;
const serverStatusInTrans = 1;

// Standard output is for replies.
const log = (message) => console.error(message);
const ignore = () => {};
const reply = (value) => console.log(JSON.stringify(value));

const addresses = process.env.DB_ADDRESSES.split(' ').map((address) => address.split(':'));
let connections = 0;

function connectToNext() {
  const [host, port] = addresses[connections++ % addresses.length];
  return connect({ host, port, noDelay: true });
}

function config(synchronize) {
  return {
    apiOptions: { hostname: '127.0.0.1', port: 0 },
    authOptions: { tokenMethod: 'bearer' },
    dbConnectionOptions: {
      type: process.env.DB_TYPE,
      extra: { stream: connectToNext },
      database: process.env.DB_NAME,
      username: process.env.DB_USER,
      password: process.env.DB_PASSWORD,
      poolSize,
      synchronize,
    },
    paymentOptions: { paymentMethodHandlers: [vendure.dummyPaymentHandler] },
    logger: { error: log, warn: ignore, info: ignore, verbose: ignore, debug: ignore },
  };
}

// populate makes the tables, and the ways to ship and to pay.
async function populate() {
  const app = await vendure.bootstrap(config(true));
  await app.get(vendure.Populator).populateInitialData({
    defaultLanguage: 'en',
    defaultZone: 'Europe',
    countries: [{ name: 'Ireland', code: 'IE', zone: 'Europe' }],
    taxRates: [{ name: 'Standard', percentage: 20 }],
    shippingMethods: [{ name: 'Post', price: 500 }],
    paymentMethods: [{
      name: 'Card',
      handler: { code: vendure.dummyPaymentHandler.code, arguments: [{ name: 'automaticSettle', value: 'true' }] },
    }],
    collections: [],
  });
  reply({ version: vendure.VENDURE_VERSION });
}

// checkPool borrows all of the pool's connections at once, and says what state each one is in.
function checkPool(dataSource) {
  const runners = Array.from({ length: poolSize }, () => dataSource.createQueryRunner());
  const timeout = sleep(poolTimeoutMs, 'not returned to the pool');
  const check = async (runner) => {
    const { serverStatus } = await runner.query('DO 0');
    if (serverStatus & serverStatusInTrans) return 'in a transaction';
    await runner.query('SELECT COUNT(*) FROM stock_level');
    return 'ok';
  };
  return Promise.all(runners.map((runner) => Promise.race([check(runner).catch(String), timeout])))
    .finally(() => runners.forEach((runner) => runner.release()));
}

async function serve(commands) {
  const app = await vendure.bootstrap(config(false));
  const dataSource = app.get(vendure.TransactionalConnection).rawConnection;
  commands.on('line', async () => reply({ pool: await checkPool(dataSource) }));
  reply({ version: vendure.VENDURE_VERSION, port: app.getHttpServer().address().port });
}

// Standard input closes when the test ends, however it ends.
const commands = createInterface({ input: process.stdin }).on('close', () => process.exit());
({ populate, serve })[process.argv[2]](commands).catch((error) => {
  console.error(error);
  process.exit(1);
});

// The shop on a mysql2 pool: node node/shop.js query|execute
import { readFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import mysql from 'mysql2/promise';

const { DB_PORT: port, DB_USER: user, DB_PASSWORD: password, DB_NAME: database } = process.env;
const pool = mysql.createPool({ host: '127.0.0.1', port, user, password, database, connectionLimit: 4, supportBigNumbers: true });
const run = async (on, sql, args) => (await on[process.argv[2]](sql, args))[0];
const report = (error) => `error ${error.errno} ${error.message}`;

const parsers = { i: Number, f: Number, s: String, b: (hex) => Buffer.from(hex, 'hex'), n: () => null };
const parse = (row) => row.split('\t').filter(Boolean).map((field) => parsers[field[0]](field.slice(2)));

async function step(conn, [action, sql, ...fields]) {
  if (!sql) return conn[action === 'begin' ? 'beginTransaction' : action]().then(() => action);
  if (fields.length === 0 && action === 'exec') return JSON.stringify((await conn.query(sql))[0]); // MySQL cannot prepare SAVEPOINT
  // Issued at once: the driver queues them on the connection.
  const rows = fields.join('\t').split('\t|\t');
  return JSON.stringify(await Promise.all(rows.map((row) => run(conn, sql, parse(row)))));
}

async function mixed() {
  const conn = await pool.getConnection();
  for (const line of readFileSync('workload.tsv', 'utf8').match(/^\w.*/gm)) {
    console.log(await step(conn, line.split('\t')).catch(report));
  }
  conn.release();
}

const read = async (on, id) => (await run(on, 'SELECT qty FROM stock WHERE id = ?', [id]))[0].qty;

async function write(on, id, qty) {
  if (qty <= 0) return 'sold out';
  await run(on, 'UPDATE stock SET qty = ? WHERE id = ?', [qty - 1, id]);
  await run(on, 'INSERT INTO orders (stock_id) VALUES (?)', [id]);
  return 'sold';
}

// Reads, and returns the rest of the purchase.
async function startPurchase(id, inTransaction) {
  const conn = await pool.getConnection();
  if (inTransaction) await conn.beginTransaction();
  const qty = await read(conn, id);
  console.log(qty);
  return async () => {
    try {
      // With no transaction, the write goes to another of the pool's connections.
      const outcome = await write(inTransaction ? conn : pool, id, qty);
      if (inTransaction) await conn.commit();
      console.log(outcome);
    } catch (error) {
      console.log(report(error));
      await conn.rollback();
    }
    conn.release();
  };
}

async function crowd(id, buyers) {
  const seen = await Promise.all(Array.from({ length: buyers }, () => read(pool, id)));
  console.log((await Promise.all(seen.map((qty) => write(pool, id, qty).catch(report)))).join('\n'));
}

await pool.query('DO 0');
let finishPurchase;
for await (const line of createInterface({ input: process.stdin })) {
  const [command, id, how] = line.split(' ');
  if (command === 'mixed') await mixed();
  if (command === 'read') finishPurchase = await startPurchase(Number(id), how === 'transaction');
  if (command === 'write') await finishPurchase();
  if (command === 'crowd') await crowd(Number(id), Number(how));
  console.log('.');
}
await pool.end();

"""The shop on PyMySQL."""

import os
import sys

import pymysql

ARGUMENTS = {"i": int, "f": float, "s": str, "b": bytes.fromhex, "n": lambda _: None}

db = pymysql.connect(
    host="127.0.0.1", port=int(os.environ["DB_PORT"]), database=os.environ["DB_NAME"],
    user=os.environ["DB_USER"], password=os.environ["DB_PASSWORD"], charset="utf8mb4", autocommit=True)
cursor = db.cursor()


def step(action, sql="", rest=""):
    if not sql:
        return getattr(db, action)()
    sql = sql.replace("?", "%s")
    rows = [[ARGUMENTS[field[0]](field[2:]) for field in row.split("\t") if field] for row in rest.split("\t|\t")]
    count = cursor.executemany(sql, rows) if action == "batch" else cursor.execute(sql, rows[0])
    return count, cursor.lastrowid, cursor.description, cursor.fetchall()


def mixed():
    with open("workload.tsv", encoding="utf-8") as workload:
        for line in workload:
            try:
                if line[0].isalpha():
                    print(step(*line.rstrip("\n").split("\t", 2)))
            except pymysql.Error as error:
                print("error", *error.args)


def write(product, qty):
    try:
        if qty > 0:
            cursor.execute("UPDATE stock SET qty = %s WHERE id = %s", (qty - 1, product))
            cursor.execute("INSERT INTO orders (stock_id) VALUES (%s)", (product,))
        db.commit()
        print("sold" if qty > 0 else "sold out")
    except pymysql.Error as error:
        print("error", *error.args)
        db.rollback()


for command, *words in map(str.split, sys.stdin):
    if command == "mixed":
        mixed()
    elif command == "read":
        product = int(words[0])
        db.autocommit(words[1] != "transaction")
        cursor.execute("SELECT qty FROM stock WHERE id = %s", (product,))
        (qty,) = cursor.fetchone()
        print(qty)
    elif command == "write":
        write(product, qty)
    print(".", flush=True)

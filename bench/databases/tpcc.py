"""TPC-C on SQLite, as Treasury was evaluated with: one warehouse, ten districts and one thread.

    tpcc.py load DATABASE ITEMS               The specification has 100,000 items.
    tpcc.py run DATABASE WORKLOAD TRANSACTIONS  Prints a line of JSON like those of pmfuse-bench.

It follows the tables and transactions of TPC-C 5.11, whose clauses the comments cite. There are no
terminals and no waits, so a rate is not a tpmC. SQLite has its defaults: a rollback journal, and
an fsync at each commit. Money is in cents. The program knows nothing of pmfuse.
"""

import json
import random
import sqlite3
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

DISTRICTS = range(1, 11)
SYLLABLES = ("BAR", "OUGHT", "ABLE", "PRI", "PRES", "ESE", "ANTI", "CALLY", "ATION", "EING")
ADDRESS = "street_1, street_2, city, state, zip"
STOCK_TEXTS = ", ".join(f"dist_{d}" for d in DISTRICTS)
SCHEMA = f"""
CREATE TABLE warehouse (w INTEGER PRIMARY KEY, name, {ADDRESS}, tax, ytd);
CREATE TABLE district (w INT REFERENCES warehouse, d INT, name, {ADDRESS}, tax, ytd, next_o,
  PRIMARY KEY (w, d));
CREATE TABLE customer (w INT, d INT, c INT, first, middle, last, {ADDRESS}, phone, since, credit,
  credit_limit, discount, balance, ytd, payments, deliveries, data,
  PRIMARY KEY (w, d, c), FOREIGN KEY (w, d) REFERENCES district);
CREATE TABLE history (c_w INT, c_d INT, c INT, w INT, d INT, date, amount, data,
  FOREIGN KEY (c_w, c_d, c) REFERENCES customer, FOREIGN KEY (w, d) REFERENCES district);
CREATE TABLE orders (w INT, d INT, o INT, c INT, date, carrier, lines, all_local,
  PRIMARY KEY (w, d, o), FOREIGN KEY (w, d, c) REFERENCES customer);
CREATE TABLE new_order (w INT, d INT, o INT,
  PRIMARY KEY (w, d, o), FOREIGN KEY (w, d, o) REFERENCES orders);
CREATE TABLE item (i INTEGER PRIMARY KEY, image, name, price, data);
CREATE TABLE stock (w INT REFERENCES warehouse, i INT REFERENCES item, quantity, {STOCK_TEXTS},
  ytd, orders, remote_orders, data, PRIMARY KEY (w, i));
CREATE TABLE order_line (w INT, d INT, o INT, line INT, i INT, supply_w INT, delivered, quantity,
  amount, dist_info, PRIMARY KEY (w, d, o, line),
  FOREIGN KEY (w, d, o) REFERENCES orders, FOREIGN KEY (supply_w, i) REFERENCES stock);
CREATE INDEX customer_by_name ON customer (w, d, last, first);
CREATE INDEX orders_by_customer ON orders (w, d, c, o);
"""
DISTRICT = "w = 1 AND d = ?"
# Clause 3.3.2's first four conditions. Each query counts the rows that break one.
CONDITIONS = (
    "warehouse WHERE ytd != (SELECT sum(ytd) FROM district)",
    "district x WHERE next_o - 1 != (SELECT max(o) FROM orders WHERE w = 1 AND d = x.d)",
    "(SELECT max(o) - min(o) + 1 != count(*) AS bad FROM new_order GROUP BY d) WHERE bad",
    "district x WHERE (SELECT sum(lines) FROM orders WHERE w = 1 AND d = x.d)"
    " != (SELECT count(*) FROM order_line WHERE w = 1 AND d = x.d)",
)

generator = random.Random(1)  # Every system sees the same choices.
between = generator.randint


def text(least: int, most: int) -> str:
    length = between(least, most)
    return generator.randbytes(length // 2 + 1).hex()[:length]


def address() -> tuple[str, ...]:
    return text(10, 20), text(10, 20), text(10, 20), text(2, 2), text(9, 9)


def brand_text() -> str:
    return text(18, 42) + ("ORIGINAL" if between(1, 10) == 1 else text(8, 8))


def skewed(mask: int, least: int, most: int) -> int:
    """NURand, of clause 2.1.6."""
    return ((between(0, mask) | between(least, most)) + mask // 3) % (most - least + 1) + least


def last_name(number: int) -> str:
    return "".join(SYLLABLES[int(digit)] for digit in f"{number:03}")


class Warehouse:
    def __init__(self, path: str, items: int | None = None) -> None:
        self.db = sqlite3.connect(path, isolation_level=None)
        self.db.execute("PRAGMA foreign_keys = ON")
        self.items: int = items or self.row("SELECT max(i) FROM item")[0]
        self.customers = max(self.items * 3 // 100, 3)  # For each district.
        self.names = self.customers // 3

    def row(self, query: str, *values: object) -> tuple[Any, ...]:
        rows = self.rows(query, *values)
        return rows[0] if rows else ()

    def rows(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        return self.db.execute(query, values).fetchall()

    def insert(self, table: str, *values: object) -> None:
        self.db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

    def load(self) -> None:
        """Clause 4.3.3."""
        self.db.executescript(f"PRAGMA synchronous = OFF; {SCHEMA}")
        self.db.execute("BEGIN")
        self.insert("warehouse", 1, text(6, 10), *address(), between(0, 2000) / 1e4, 30_000_000)
        for i in range(1, self.items + 1):
            self.insert(
                "item", i, between(1, 10000), text(14, 24), between(100, 10000), brand_text()
            )
            texts = (text(24, 24) for _ in DISTRICTS)
            self.insert("stock", 1, i, between(10, 100), *texts, 0, 0, 0, brand_text())
        for d in DISTRICTS:
            tax, next_order = between(0, 2000) / 1e4, self.customers + 1
            self.insert("district", 1, d, text(6, 10), *address(), tax, 3_000_000, next_order)
            self.load_customers(d)
            self.load_orders(d)
        self.db.execute("COMMIT")

    def load_customers(self, d: int) -> None:
        now = int(time.time())
        for c in range(1, self.customers + 1):
            last = last_name(c - 1 if c <= self.names else skewed(255, 0, self.names - 1))
            person = (text(8, 16), "OE", last, *address(), text(16, 16), now)
            terms = ("BC" if between(1, 10) == 1 else "GC", 5_000_000, between(0, 5000) / 1e4)
            self.insert("customer", 1, d, c, *person, *terms, -1000, 1000, 1, 0, text(300, 500))
            self.insert("history", 1, d, c, 1, d, now, 1000, text(12, 24))

    def load_orders(self, d: int) -> None:
        now = int(time.time())
        for o, c in enumerate(generator.sample(range(1, self.customers + 1), self.customers), 1):
            is_new, lines = o > self.customers * 7 // 10, between(5, 15)
            self.insert("orders", 1, d, o, c, now, None if is_new else between(1, 10), lines, 1)
            for line in range(1, lines + 1):
                i, amount = between(1, self.items), between(1, 999_999) if is_new else 0
                delivered = None if is_new else now
                self.insert("order_line", 1, d, o, line, i, 1, delivered, 5, amount, text(24, 24))
            if is_new:
                self.insert("new_order", 1, d, o)

    def some_customer(self, d: int) -> tuple[int, str, str]:
        """The number, credit and data of one who is asked for by last name, or by number."""
        query = f"SELECT c, credit, data, first, last, balance FROM customer WHERE {DISTRICT}"
        if between(1, 100) <= 60:
            name = last_name(skewed(255, 0, self.names - 1))
            found = self.rows(f"{query} AND last = ? ORDER BY first", d, name)
        else:
            found = self.rows(f"{query} AND c = ?", d, skewed(1023, 1, self.customers))
        c, credit, data, *_ = found[(len(found) - 1) // 2]
        return c, credit, data

    def new_order(self, d: int) -> None:
        """Clause 2.4. One in a hundred ends with an item that does not exist, and is undone."""
        c = skewed(1023, 1, self.customers)
        items = [skewed(8191, 1, self.items) for _ in range(between(5, 15))]
        if between(1, 100) == 1:
            items[-1] = 0
        self.row("SELECT tax FROM warehouse WHERE w = 1")
        o = self.row(f"SELECT next_o, tax FROM district WHERE {DISTRICT}", d)[0]
        self.row(f"UPDATE district SET next_o = ? WHERE {DISTRICT}", o + 1, d)
        self.row(f"SELECT discount, last, credit FROM customer WHERE {DISTRICT} AND c = ?", d, c)
        self.insert("orders", 1, d, o, c, int(time.time()), None, len(items), 1)
        self.insert("new_order", 1, d, o)
        for line, i in enumerate(items, 1):
            item = self.row("SELECT price, name, data FROM item WHERE i = ?", i)
            if not item:
                self.db.rollback()
                return
            count, where = between(1, 10), "WHERE w = 1 AND i = ?"
            left, info, _ = self.row(f"SELECT quantity, dist_{d}, data FROM stock {where}", i)
            left += (91 if left - count < 10 else 0) - count
            change = "quantity = ?, ytd = ytd + ?, orders = orders + 1"
            self.row(f"UPDATE stock SET {change} {where}", left, count, i)
            self.insert("order_line", 1, d, o, line, i, 1, None, count, count * item[0], info)

    def payment(self, d: int) -> None:
        """Clause 2.5."""
        amount = between(100, 500_000)
        own = self.row(f"SELECT name, {ADDRESS} FROM warehouse WHERE w = 1")[0]
        self.row("UPDATE warehouse SET ytd = ytd + ? WHERE w = 1", amount)
        local = self.row(f"SELECT name, {ADDRESS} FROM district WHERE {DISTRICT}", d)[0]
        self.row(f"UPDATE district SET ytd = ytd + ? WHERE {DISTRICT}", amount, d)
        c, credit, data = self.some_customer(d)
        where = f"WHERE {DISTRICT} AND c = ?"
        change = "balance = balance - ?, ytd = ytd + ?, payments = payments + 1"
        self.row(f"UPDATE customer SET {change} {where}", amount, amount, d, c)
        if credit == "BC":
            data = f"{c} {d} 1 {d} 1 {amount} {data}"[:500]
            self.row(f"UPDATE customer SET data = ? {where}", data, d, c)
        self.insert("history", 1, d, c, 1, d, int(time.time()), amount, f"{own}    {local}")

    def order_status(self, d: int) -> None:
        """Clause 2.6."""
        c = self.some_customer(d)[0]
        latest = f"WHERE {DISTRICT} AND c = ? ORDER BY o DESC LIMIT 1"
        o = self.row(f"SELECT o, date, carrier FROM orders {latest}", d, c)[0]
        columns = "i, supply_w, quantity, amount, delivered"
        self.rows(f"SELECT {columns} FROM order_line WHERE {DISTRICT} AND o = ?", d, o)

    def delivery(self, _: int) -> None:
        """Clause 2.7: the oldest new order of every district."""
        carrier, where = between(1, 10), f"WHERE {DISTRICT} AND o = ?"
        for d in DISTRICTS:
            o = self.row(f"SELECT min(o) FROM new_order WHERE {DISTRICT}", d)[0]
            if o is None:
                continue
            self.row(f"DELETE FROM new_order {where}", d, o)
            c = self.row(f"SELECT c FROM orders {where}", d, o)[0]
            self.row(f"UPDATE orders SET carrier = ? {where}", carrier, d, o)
            self.row(f"UPDATE order_line SET delivered = ? {where}", int(time.time()), d, o)
            total = self.row(f"SELECT sum(amount) FROM order_line {where}", d, o)[0]
            change = "balance = balance + ?, deliveries = deliveries + 1"
            self.row(f"UPDATE customer SET {change} WHERE {DISTRICT} AND c = ?", total, d, c)

    def stock_level(self, d: int) -> None:
        """Clause 2.8: how many items of the last 20 orders are running out."""
        o = self.row(f"SELECT next_o FROM district WHERE {DISTRICT}", d)[0]
        recent = f"SELECT i FROM order_line WHERE {DISTRICT} AND o >= ? AND o < ?"
        query = f"SELECT count(*) FROM stock WHERE w = 1 AND i IN ({recent}) AND quantity < ?"
        self.row(query, d, o - 20, o, between(10, 20))

    def run(self, transactions: Iterable["Transaction"]) -> None:
        for transaction in transactions:
            self.db.execute("BEGIN")
            transaction(self, between(1, 10))
            self.db.commit()

    def broken_conditions(self) -> list[int]:
        counts = (self.row(f"SELECT count(*) FROM {rows}")[0] for rows in CONDITIONS)
        return [number for number, count in enumerate(counts, 1) if count]


Transaction = Callable[[Warehouse, int], None]
WORKLOADS: dict[str, dict[Transaction, int]] = {
    "mix": {
        Warehouse.new_order: 44,
        Warehouse.payment: 44,
        Warehouse.order_status: 4,
        Warehouse.delivery: 4,
        Warehouse.stock_level: 4,
    },
    "new-order": {Warehouse.new_order: 1},
    "order-status": {Warehouse.order_status: 1},
    "payment": {Warehouse.payment: 1},
}


def measure(path: str, workload: str, count: int) -> None:
    warehouse, weights = Warehouse(path), WORKLOADS[workload]
    transactions = generator.choices(list(weights), list(weights.values()), k=count)
    start = time.perf_counter()
    warehouse.run(transactions)
    seconds = time.perf_counter() - start
    warehouse.db.close()
    if broken := Warehouse(path).broken_conditions():
        sys.exit(f"tpcc.py: the database breaks consistency condition {broken[0]}")
    names = {"workload": "tpcc", "operation": workload, "threads": 1, "operations": count}
    print(json.dumps(names | {"bytes": 0, "call_seconds": seconds, "drain_seconds": 0}))


def main(arguments: Sequence[str]) -> None:
    match arguments:
        case ["load", path, items] if items.isdecimal() and 0 < int(items) <= 100_000:
            Warehouse(path, int(items)).load()
        case ["run", path, workload, count] if workload in WORKLOADS and count.isdecimal():
            measure(path, workload, int(count))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main(sys.argv[1:])

package main

import (
	"context"
	"database/sql"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
)

// runner is a pool or a transaction.
type runner interface {
	Exec(query string, args ...any) (sql.Result, error)
	Query(query string, args ...any) (*sql.Rows, error)
	Prepare(query string) (*sql.Stmt, error)
}

type plainShop struct {
	pool *sql.DB
	tx   *sql.Tx // the mixed workload's, while it is open
}

func openPlain(dsn string) (shop, error) {
	pool, err := sql.Open("mysql", dsn)
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(poolSize)
	return &plainShop{pool: pool}, pool.Ping()
}

func (s *plainShop) read(id int, inTransaction bool) (qty int, write func() error, err error) {
	const query = "SELECT qty FROM stock WHERE id = ?"
	if !inTransaction {
		err := s.pool.QueryRow(query, id).Scan(&qty)
		return qty, func() error { return take(s.pool, id, qty) }, err
	}
	tx, err := s.pool.BeginTx(context.Background(), nil)
	if err != nil {
		return 0, nil, err
	}
	err = tx.QueryRow(query, id).Scan(&qty)
	return qty, func() error {
		if err := take(tx, id, qty); err != nil {
			return errors.Join(err, tx.Rollback())
		}
		return tx.Commit()
	}, err
}

func take(on runner, id, qty int) error {
	if qty <= 0 {
		return nil
	}
	if _, err := on.Exec("UPDATE stock SET qty = ? WHERE id = ?", qty-1, id); err != nil {
		return err
	}
	_, err := on.Exec("INSERT INTO orders (stock_id) VALUES (?)", id)
	return err
}

func (s *plainShop) mixed() error {
	workload, err := os.ReadFile("workload.tsv")
	for line := range strings.SplitSeq(string(workload), "\n") {
		if line == "" || line[0] == '#' {
			continue
		}
		fields := strings.SplitN(line+"\t\t", "\t", 3)
		if err := s.step(fields[0], fields[1], fields[2]); err != nil {
			fmt.Println(report(err))
		}
	}
	return err
}

func (s *plainShop) step(action, query, args string) (err error) {
	var on runner = s.pool
	if s.tx != nil {
		on = s.tx
	}
	switch action {
	case "begin":
		s.tx, err = s.pool.Begin()
	case "commit":
		s.tx, err = nil, s.tx.Commit()
	case "rollback":
		s.tx, err = nil, s.tx.Rollback()
	case "query":
		err = printRows(on.Query(query, parse(args)...))
	case "exec":
		err = printResult(on.Exec(query, parse(args)...))
	case "batch":
		err = batch(on, query, args)
	}
	return err
}

func batch(on runner, query, rows string) error {
	statement, err := on.Prepare(query)
	if err != nil {
		return err
	}
	for row := range strings.SplitSeq(rows, "\t|\t") {
		err = errors.Join(err, printResult(statement.Exec(parse(row)...)))
	}
	return errors.Join(err, statement.Close())
}

func parse(row string) (args []any) {
	for field := range strings.FieldsFuncSeq(row, func(r rune) bool { return r == '\t' }) {
		var arg any
		var err error
		switch text := field[2:]; field[0] {
		case 'i':
			arg, err = strconv.Atoi(text)
		case 'f':
			arg, err = strconv.ParseFloat(text, 64)
		case 'b':
			arg, err = hex.DecodeString(text)
		case 's':
			arg = text
		}
		if err != nil {
			panic(err)
		}
		args = append(args, arg)
	}
	return args
}

func printResult(result sql.Result, err error) error {
	if err != nil {
		return err
	}
	count, countErr := result.RowsAffected()
	id, idErr := result.LastInsertId()
	fmt.Println(count, id)
	return errors.Join(countErr, idErr)
}

func printRows(rows *sql.Rows, err error) error {
	if err != nil {
		return err
	}
	defer rows.Close()
	columns, err := rows.ColumnTypes()
	if err != nil {
		return err
	}
	values, targets := make([]sql.NullString, len(columns)), make([]any, len(columns))
	for i, column := range columns {
		targets[i] = &values[i]
		fmt.Printf("%s %s; ", column.DatabaseTypeName(), column.Name())
	}
	fmt.Println()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		fmt.Printf("%#v\n", values)
	}
	return rows.Err()
}

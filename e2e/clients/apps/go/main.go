// Shop is the shop on go-sql-driver or GORM:
//
//	shop prepared|interpolated|gorm
//
// It is a module of its own so that stockgate does not depend on GORM.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/go-sql-driver/mysql"
)

const poolSize = 4

type shop interface {
	mixed() error
	// read starts a purchase. Write finishes it, and buys nothing if qty is 0.
	read(id int, inTransaction bool) (qty int, write func() error, err error)
}

func main() {
	dsn := os.ExpandEnv("$DB_USER:$DB_PASSWORD@tcp(127.0.0.1:$DB_PORT)/$DB_NAME?parseTime=true")
	open := openPlain
	switch os.Args[1] {
	case "interpolated":
		dsn += "&interpolateParams=true"
	case "gorm":
		open = openGORM
	}
	s, err := open(dsn)
	if err != nil {
		log.Fatal(err)
	}
	var finishPurchase func() string
	for in := bufio.NewScanner(os.Stdin); in.Scan(); fmt.Println(".") {
		var command, how string
		var id, qty int
		_, _ = fmt.Sscan(in.Text(), &command, &id, &how) // most commands have fewer words
		switch command {
		case "mixed":
			err = s.mixed()
		case "read":
			qty, finishPurchase = startPurchase(s, id, how == "transaction")
			fmt.Println(qty)
		case "write":
			fmt.Println(finishPurchase())
		case "crowd":
			var buyers int
			_, err = fmt.Sscan(how, &buyers)
			crowd(s, id, buyers)
		}
		if err != nil {
			log.Fatal(err)
		}
	}
}

func startPurchase(s shop, id int, inTransaction bool) (qty int, finish func() string) {
	qty, write, err := s.read(id, inTransaction)
	if err != nil {
		log.Fatal(err)
	}
	return qty, func() string {
		switch err := write(); {
		case err != nil:
			return report(err)
		case qty > 0:
			return "sold"
		}
		return "sold out"
	}
}

func crowd(s shop, id, buyers int) {
	var reads, purchases sync.WaitGroup
	reads.Add(buyers)
	for range buyers {
		purchases.Go(func() {
			_, finish := startPurchase(s, id, false)
			reads.Done()
			reads.Wait()
			fmt.Println(finish())
		})
	}
	purchases.Wait()
}

func report(err error) string {
	if server, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return fmt.Sprintf("error %d %s", server.Number, server.Message)
	}
	return fmt.Sprintf("error 0 %v", err)
}

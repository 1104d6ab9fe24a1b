package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"gorm.io/driver/mysql"
	"gorm.io/gorm"
	"gorm.io/gorm/clause"
	"gorm.io/gorm/logger"
)

type stock struct {
	ID, Qty int
	Name    string
}

func (stock) TableName() string { return "stock" }

type order struct{ ID, StockID int }

type redemption struct {
	ID, UserID int
	Code       string
}

type thing struct {
	ID, Qty     int
	Name, Price *string
	Photo       []byte
	Weight      *float64
	Barcode     *uint64
	Made        *time.Time
}

type gormShop struct{ db *gorm.DB }

func openGORM(dsn string) (shop, error) {
	db, err := gorm.Open(mysql.Open(dsn), &gorm.Config{Logger: logger.Discard})
	if err != nil {
		return nil, err
	}
	pool, err := db.DB()
	if err != nil {
		return nil, err
	}
	pool.SetMaxOpenConns(poolSize)
	return gormShop{db}, nil
}

// Outside a transaction, Save wraps its UPDATE in one of its own.
func (s gormShop) read(id int, inTransaction bool) (qty int, write func() error, err error) {
	db := s.db
	if inTransaction {
		db = db.Begin()
	}
	var row stock
	err = db.First(&row, id).Error
	return row.Qty, func() error {
		switch err := row.take(db); {
		case !inTransaction:
			return err
		case err != nil:
			return errors.Join(err, db.Rollback().Error)
		}
		return db.Commit().Error
	}, err
}

func (row stock) take(db *gorm.DB) error {
	if row.Qty <= 0 {
		return nil
	}
	row.Qty--
	if err := db.Save(&row).Error; err != nil {
		return err
	}
	return db.Create(&order{StockID: row.ID}).Error
}

func show(result *gorm.DB) {
	if result.Error != nil {
		fmt.Println(report(result.Error))
	} else {
		fmt.Println(result.RowsAffected)
	}
}

func (s gormShop) mixed() error {
	first := thing{
		Qty: 10, Name: new("Größe 茶 🍵"), Price: new("12.50"), Photo: bytes.Repeat([]byte("\x00\xff'\\"), 20000),
		Weight: new(0.25), Barcode: new(uint64(math.MaxUint64)), Made: new(time.Date(2024, 2, 29, 23, 59, 59, 123456000, time.UTC)),
	}
	show(s.db.Create(&first))
	more := []thing{{Qty: 5, Name: new(`it's \ "qty = 0"; -- ?`)}, {Qty: 5}, {Qty: 5, Name: new("")}}
	show(s.db.CreateInBatches(&more, 2))
	fmt.Println(first.ID, more[0].ID, more[2].ID)

	show(s.db.First(&first))
	first.Qty--
	show(s.db.Save(&first))
	show(s.db.Save(&first)) // changes no row, so GORM sends an upsert after it
	show(s.db.Model(&more[1]).Where("qty >= ?", 2).Update("qty", gorm.Expr("qty - ?", 2)))
	if err := s.db.Transaction(nested); err != nil {
		return err
	}
	for range 2 {
		show(s.db.FirstOrCreate(&redemption{}, redemption{UserID: 7, Code: "frühling"}))
	}
	show(s.db.Create(&thing{ID: 1}))
	show(s.db.Joins("JOIN missing USING (id)").Find(&more))
	show(s.db.Model(&thing{ID: 4}).Update("qty", nil))
	show(s.db.Delete(&thing{ID: 4}))
	show(s.db.Order("id").Find(&more))
	return json.NewEncoder(os.Stdout).Encode(more)
}

// nested rolls back to a savepoint in the middle of a purchase.
func nested(tx *gorm.DB) error {
	var row thing
	show(tx.Clauses(clause.Locking{Strength: clause.LockingStrengthUpdate}).First(&row, 2))
	fmt.Println(tx.Transaction(func(tx *gorm.DB) error {
		show(tx.Model(&thing{ID: 2}).Update("qty", gorm.Expr("qty - 3")))
		return errors.New("changed my mind")
	}))
	row.Qty--
	show(tx.Save(&row))
	return tx.Create(&order{StockID: 100}).Error
}

CREATE TABLE IF NOT EXISTS db_stock (
  id           BIGINT      NOT NULL AUTO_INCREMENT PRIMARY KEY,
  product_code VARCHAR(64) NOT NULL,
  warehouse    VARCHAR(64) NOT NULL,
  count        INT         NOT NULL,
  KEY by_product (product_code)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS vouchers (
  id    BIGINT       NOT NULL PRIMARY KEY,
  title VARCHAR(100) NOT NULL,
  stock INT          NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS voucher_orders (
  id         BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  user_id    BIGINT NOT NULL,
  voucher_id BIGINT NOT NULL,
  KEY by_customer (user_id, voucher_id) -- not unique
) ENGINE = InnoDB;

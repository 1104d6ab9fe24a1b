CREATE TABLE IF NOT EXISTS products (
  id    BIGINT       NOT NULL PRIMARY KEY,
  name  VARCHAR(100) NOT NULL,
  stock INT          NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS carts (
  id         BIGINT NOT NULL PRIMARY KEY,
  product_id BIGINT NOT NULL,
  quantity   INT    NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS orders (
  id          BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
  customer_id BIGINT NOT NULL,
  product_id  BIGINT NOT NULL,
  quantity    INT    NOT NULL
) ENGINE = InnoDB;

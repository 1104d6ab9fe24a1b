CREATE TABLE stock (id INT PRIMARY KEY, name VARCHAR(40) NOT NULL, qty INT NOT NULL);
CREATE TABLE orders (id INT AUTO_INCREMENT PRIMARY KEY, stock_id INT NOT NULL);
CREATE TABLE redemptions (id INT AUTO_INCREMENT PRIMARY KEY, user_id INT NOT NULL, code VARCHAR(20) NOT NULL, KEY (user_id, code));
CREATE TABLE things (
  id INT AUTO_INCREMENT PRIMARY KEY, name VARCHAR(40), photo MEDIUMBLOB, price DECIMAL(10,2), weight DOUBLE,
  barcode BIGINT UNSIGNED, made DATETIME(6), day DATE, shelf_life TIME, flags BIT(8), size ENUM('s','m'), tags JSON,
  qty INT NOT NULL
);
INSERT INTO stock VALUES (1, 'tea', 1), (2, 'rice', 1), (3, 'salt', 10);

<?php
// The shop on mysqli or PDO: php shop.php mysqli|mysqli-compressed|pdo-emulated|pdo-native

final class MysqliDriver
{
    private mysqli $db;

    public function __construct(int $flags)
    {
        $this->db = new mysqli();
        $this->db->real_connect('127.0.0.1', getenv('DB_USER'), getenv('DB_PASSWORD'), getenv('DB_NAME'), (int) getenv('DB_PORT'), null, $flags);
        $this->db->set_charset('utf8mb4');
    }

    public function begin(): void { $this->db->begin_transaction(); }
    public function commit(): void { $this->db->commit(); }
    public function rollback(): void { $this->db->rollback(); }

    public function query(string $sql, array $args): array
    {
        return ($args ? $this->db->execute_query($sql, $args) : $this->db->query($sql))->fetch_all();
    }

    public function exec(string $sql, array $args): array
    {
        return $this->batch($sql, [$args]);
    }

    public function batch(string $sql, array $rows): array
    {
        if (!$rows[0]) {
            return [$this->db->query($sql)];
        }
        $statement = $this->db->prepare($sql);
        return array_map(function (array $args) use ($statement) {
            $statement->execute($args);
            return [$statement->affected_rows, $statement->insert_id, $this->db->info, $this->db->warning_count];
        }, $rows);
    }
}

final class PdoDriver
{
    private PDO $db;

    public function __construct(bool $emulated)
    {
        $dsn = sprintf('mysql:host=127.0.0.1;port=%d;dbname=%s;charset=utf8mb4', getenv('DB_PORT'), getenv('DB_NAME'));
        $this->db = new PDO($dsn, getenv('DB_USER'), getenv('DB_PASSWORD'), [PDO::ATTR_EMULATE_PREPARES => $emulated]);
    }

    public function begin(): void { $this->db->beginTransaction(); }
    public function commit(): void { $this->db->commit(); }
    public function rollback(): void { $this->db->rollBack(); }

    public function query(string $sql, array $args): array
    {
        $statement = $this->db->prepare($sql);
        $statement->execute($args);
        return $statement->fetchAll(PDO::FETCH_NUM);
    }

    public function exec(string $sql, array $args): array
    {
        return $this->batch($sql, [$args]);
    }

    public function batch(string $sql, array $rows): array
    {
        $statement = $this->db->prepare($sql);
        return array_map(function (array $args) use ($statement) {
            $statement->execute($args);
            return [$statement->rowCount(), $this->db->lastInsertId()];
        }, $rows);
    }
}

function report(PDOException|mysqli_sql_exception $e): void
{
    echo 'error ', $e instanceof PDOException ? $e->errorInfo[1] : $e->getCode(), ' ', $e->getMessage(), "\n";
}

function argument(string $field): int|float|string|null
{
    $text = substr($field, 2);
    return match ($field[0]) {
        'i' => (int) $text, 'f' => (float) $text, 's' => $text, 'b' => hex2bin($text), 'n' => null,
    };
}

function workload(MysqliDriver|PdoDriver $db): void
{
    foreach (preg_grep('/^\w/', file('workload.tsv', FILE_IGNORE_NEW_LINES)) as $line) {
        [$action, $sql, $rest] = explode("\t", $line, 3) + ['', '', ''];
        $rows = array_map(fn ($row) => array_map('argument', array_filter(explode("\t", $row))), explode("\t|\t", $rest));
        try {
            echo serialize($db->$action($sql, $action === 'batch' ? $rows : $rows[0])), "\n";
        } catch (PDOException|mysqli_sql_exception $e) {
            report($e);
        }
    }
}

function write(MysqliDriver|PdoDriver $db, int $id, int $qty, bool $inTransaction): void
{
    try {
        if ($qty > 0) {
            $db->exec('UPDATE stock SET qty = ? WHERE id = ?', [$qty - 1, $id]);
            $db->exec('INSERT INTO orders (stock_id) VALUES (?)', [$id]);
        }
        $inTransaction && $db->commit();
        echo $qty > 0 ? "sold\n" : "sold out\n";
    } catch (PDOException|mysqli_sql_exception $e) {
        report($e);
        $inTransaction && $db->rollback();
    }
}

$db = match ($argv[1]) {
    'mysqli' => new MysqliDriver(0),
    'mysqli-compressed' => new MysqliDriver(MYSQLI_CLIENT_COMPRESS),
    'pdo-emulated' => new PdoDriver(true),
    'pdo-native' => new PdoDriver(false),
};
while ($words = fscanf(STDIN, '%s %d %s')) {
    switch ($words[0]) {
        case 'mixed':
            workload($db);
            break;
        case 'read':
            [$id, $inTransaction] = [$words[1], $words[2] === 'transaction'];
            $inTransaction && $db->begin();
            echo $qty = $db->query('SELECT qty FROM stock WHERE id = ?', [$id])[0][0], "\n";
            break;
        case 'write':
            write($db, $id, $qty, $inTransaction);
    }
    echo ".\n";
}

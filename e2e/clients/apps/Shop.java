import com.zaxxer.hikari.HikariDataSource;
import java.io.*;
import java.nio.charset.StandardCharsets;
import java.nio.file.*;
import java.sql.*;
import java.util.*;
import java.util.concurrent.*;

/** The shop on HikariCP and MariaDB Connector/J. Its argument is an option for the JDBC URL. */
public class Shop {
    static final PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
    static final HikariDataSource pool = new HikariDataSource();

    public static void main(String[] args) throws Exception {
        pool.setJdbcUrl("jdbc:mariadb://127.0.0.1:%s/%s?allowPublicKeyRetrieval=true&%s"
                .formatted(System.getenv("DB_PORT"), System.getenv("DB_NAME"), args[0]));
        pool.setUsername(System.getenv("DB_USER"));
        pool.setPassword(System.getenv("DB_PASSWORD"));
        pool.setMaximumPoolSize(4);
        pool.getConnection().close();

        Callable<String> finishPurchase = null;
        for (Scanner in = new Scanner(System.in); in.hasNext(); out.println(".")) {
            switch (in.next()) {
                case "mixed" -> mixed();
                case "read" -> finishPurchase = startPurchase(in.nextInt(), in.next().equals("transaction"));
                case "write" -> out.println(finishPurchase.call());
                case "crowd" -> crowd(in.nextInt(), in.nextInt());
                default -> { }
            }
        }
        pool.close();
    }

    static String report(SQLException e) {
        return "error " + e.getErrorCode() + " " + e.getMessage().replaceAll("\\(conn=\\d+\\) ", "");
    }

    static PreparedStatement bind(PreparedStatement statement, Object... args) throws SQLException {
        for (int i = 0; i < args.length; i++) {
            statement.setObject(i + 1, args[i]);
        }
        return statement;
    }

    static int read(Connection conn, int id) throws SQLException {
        try (var select = conn.prepareStatement("SELECT qty FROM stock WHERE id = ?")) {
            ResultSet rows = bind(select, id).executeQuery();
            rows.next();
            return rows.getInt(1);
        }
    }

    /** Closing the connection hands it back to the pool, which rolls back what is left. */
    static String write(Connection conn, int id, int qty) {
        try (conn;
                var update = conn.prepareStatement("UPDATE stock SET qty = ? WHERE id = ?");
                var insert = conn.prepareStatement("INSERT INTO orders (stock_id) VALUES (?)")) {
            if (qty > 0) {
                bind(update, qty - 1, id).executeUpdate();
                bind(insert, id).executeUpdate();
            }
            if (!conn.getAutoCommit()) {
                conn.commit();
            }
            return qty > 0 ? "sold" : "sold out";
        } catch (SQLException e) {
            return report(e);
        }
    }

    /** Reads, and returns the rest of the purchase. With no transaction, that uses another connection. */
    static Callable<String> startPurchase(int id, boolean inTransaction) throws SQLException {
        Connection conn = pool.getConnection();
        conn.setAutoCommit(!inTransaction);
        int qty = read(conn, id);
        out.println(qty);
        return () -> {
            try (conn) {
                return write(inTransaction ? conn : pool.getConnection(), id, qty);
            }
        };
    }

    static void crowd(int id, int buyers) throws Exception {
        var allHaveRead = new CyclicBarrier(buyers);
        Callable<String> buyer = () -> {
            int qty;
            try (Connection conn = pool.getConnection()) {
                qty = read(conn, id);
            }
            allHaveRead.await();
            return write(pool.getConnection(), id, qty);
        };
        ExecutorService threads = Executors.newFixedThreadPool(buyers);
        for (Future<String> outcome : threads.invokeAll(Collections.nCopies(buyers, buyer))) {
            out.println(outcome.get());
        }
        threads.shutdown();
    }

    static void mixed() throws Exception {
        try (Connection conn = pool.getConnection()) {
            for (String line : Files.readAllLines(Path.of("workload.tsv"))) {
                try {
                    if (line.matches("\\w.*")) {
                        step(conn, (line + "\t\t").split("\t", 3));
                    }
                } catch (SQLException e) {
                    out.println(report(e));
                }
            }
        }
    }

    static void step(Connection conn, String[] fields) throws SQLException {
        switch (fields[0]) {
            case "begin" -> conn.setAutoCommit(false);
            case "commit" -> conn.commit();
            case "rollback" -> conn.rollback();
            default -> {
                run(conn, fields[0], fields[1], fields[2]);
                return;
            }
        }
        conn.setAutoCommit(!fields[0].equals("begin"));
    }

    static void run(Connection conn, String action, String sql, String args) throws SQLException {
        try (var statement = conn.prepareStatement(sql, Statement.RETURN_GENERATED_KEYS)) {
            if (action.equals("query")) {
                print(bind(statement, parse(args)).executeQuery());
                return;
            }
            if (action.equals("batch")) {
                for (String row : args.split("\t\\|\t")) {
                    bind(statement, parse(row)).addBatch();
                }
                out.println(Arrays.toString(statement.executeBatch()));
            } else {
                out.println(bind(statement, parse(args)).executeUpdate());
            }
            print(statement.getGeneratedKeys());
        }
    }

    static Object[] parse(String row) {
        return Arrays.stream(row.split("\t")).filter(field -> !field.isEmpty()).map(Shop::argument).toArray();
    }

    static Object argument(String field) {
        String text = field.substring(2);
        return switch (field.charAt(0)) {
            case 'i' -> Integer.valueOf(text);
            case 'f' -> Double.valueOf(text);
            case 'b' -> HexFormat.of().parseHex(text);
            case 's' -> text;
            default -> null;
        };
    }

    static void print(ResultSet rows) throws SQLException {
        ResultSetMetaData columns = rows.getMetaData();
        while (rows.next()) {
            for (int i = 1; i <= columns.getColumnCount(); i++) {
                Object value = rows.getObject(i);
                out.printf("%s %s=%s; ", columns.getColumnTypeName(i), columns.getColumnLabel(i),
                        value instanceof byte[] bytes ? HexFormat.of().formatHex(bytes) : value);
            }
            out.println();
        }
    }
}

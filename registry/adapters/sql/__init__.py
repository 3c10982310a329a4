"""PostgreSQL, MySQL, MariaDB and SQLite as typed tools. An agent never sends SQL."""

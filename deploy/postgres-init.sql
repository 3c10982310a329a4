-- Runs once, on an empty volume. The gateway's role owns its database, and is no superuser.
\getenv password REACH_DATABASE_PASSWORD
CREATE ROLE reach LOGIN PASSWORD :'password';
CREATE DATABASE reach OWNER reach ENCODING 'UTF8' TEMPLATE template0;

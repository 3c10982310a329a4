import psycopg
import pytest
from django.contrib.auth.models import User
from django.db import connection


@pytest.mark.django_db
def test_the_application_role_has_no_special_power():
    with connection.cursor() as cursor:
        cursor.execute("SELECT rolsuper, rolcreaterole, rolcreatedb FROM pg_roles WHERE rolname = current_user")
        assert cursor.fetchone() == (False, False, False)


def test_the_database_wants_a_password_and_is_not_on_the_network(cluster, superuser_sql):
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        psycopg.connect(host=str(cluster.host), user="reach", password="wrong")
    assert superuser_sql("SHOW listen_addresses") == [("",)]


def test_committed_rows_outlive_a_restart(committed_db, cluster):
    User.objects.create(username="ana")
    with cluster.stopped():
        assert not cluster.is_ready()
    assert User.objects.get().username == "ana"

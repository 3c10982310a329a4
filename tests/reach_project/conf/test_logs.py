import logging

from reach_project.conf.logs import SafeFormatter

CARD = "4111 1111 1111 1111"


def line(name, message, arguments=(), error=None):
    exc_info = error and (type(error), error, error.__traceback__)
    return SafeFormatter().format(logging.LogRecord(name, logging.ERROR, "", 0, message, arguments, exc_info))


def chained_error():
    try:
        try:
            int(CARD)
        except ValueError as cause:
            raise KeyError(CARD) from cause
    except KeyError as error:
        return error


def test_an_exception_is_logged_by_type_and_stack_without_its_text():
    logged = line("gateway", "Failed: %s", (chained_error(),), chained_error())
    assert CARD not in logged
    assert all(part in logged for part in ("ValueError", "KeyError", "in chained_error"))


def test_a_failed_task_is_named_without_the_values_that_celery_quotes():
    context = {"name": "gateway.tasks.run", "exc": repr(chained_error())}
    logged = line("celery.app.trace", "Task %(name)s raised %(exc)s", (context,), chained_error())
    assert CARD not in logged
    assert "gateway.tasks.run" in logged


def test_no_url_reaches_the_log():
    assert line("kombu", "Cannot connect to %s now", ("redis://:pw@host/0?x=1",)) == "Cannot connect to <url> now"

"""A secret of a few characters stays out of the logs, and the words around it stay readable."""

from tests.support.proxy import eventually


def test_a_short_password_that_a_server_prints_is_blanked(proxy):
    script = 'echo "login with $DB_PASSWORD as $DB_NAME failed: x7q2z is no x7q2zebra" >&2; exit 1'
    proxy.configure(
        {"db": {"command": "sh", "args": ["-c", script], "env": {"DB_PASSWORD": "x7q2z", "DB_NAME": "shop"}}}
    )
    client, log = proxy.connect(), proxy.home / "logs" / "db.log"
    eventually(lambda: log.exists() and "failed" in log.read_text() and "failed" in client.stderr)
    for text in (log.read_text(), client.stderr):
        assert "login with *** as shop failed: *** is no x7q2zebra" in text

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.exceptions import ImproperlyConfigured

from reach_project.conf import keys


def encoded(byte):
    return base64.b64encode(byte * 32).decode()


def test_starts_that_race_agree_on_their_keys_and_each_home_has_its_own(tmp_path):
    def start(home):
        keys.generate(home, embedded=True)
        return keys.existing(home)

    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(start, [tmp_path / "one"] * 4)
    assert others == [first] * 3
    assert len(first["REACH_SIGNING_KEY"]) == len(first["REACH_ENCRYPTION_KEYS"][0]) == 32
    assert all(first[name] != value for name, value in start(tmp_path / "two").items())


def test_a_lost_key_is_never_replaced_over_an_existing_database(tmp_path):
    keys.generate(tmp_path, embedded=True)
    (tmp_path / "postgres/data").mkdir(parents=True)
    (tmp_path / "keys/encryption").unlink()
    with pytest.raises(ImproperlyConfigured, match="lacks its keys: encryption"):
        keys.generate(tmp_path, embedded=True)
    assert not (tmp_path / "keys/encryption").exists()


def test_given_keys_keep_their_order_and_are_not_written_down(tmp_path, monkeypatch):
    (tmp_path / "given").write_text(f"{encoded(b'n')}\n{encoded(b'o')}\n")
    monkeypatch.setenv("REACH_ENCRYPTION_KEYS_FILE", str(tmp_path / "given"))
    keys.generate(tmp_path, embedded=False)
    assert keys.existing(tmp_path)["REACH_ENCRYPTION_KEYS"] == [b"n" * 32, b"o" * 32]
    assert not (tmp_path / "keys/encryption").exists()


@pytest.mark.parametrize("variable", [key.variable for key in keys.KEYS])
def test_a_weak_key_is_refused_by_name(tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "changeme")
    with pytest.raises(ImproperlyConfigured, match=f"{variable} does not hold a key"):
        keys.existing(tmp_path)

import base64
import json

import pytest
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from agent_neo.identity import keystore
from agent_neo.identity.keys import Key
from agent_neo.identity.keystore import load_key, load_owner_key, save_key, save_owner_key
from agent_neo.runtime.errors import NeoError

KEY = Key(bytes(range(32)))


@pytest.fixture
def owner_key(tmp_path, monkeypatch):
    monkeypatch.setattr(keystore, "_SCRYPT_COST", 16)
    save_owner_key(tmp_path / "owner-key.json", KEY, "caf\u00e9")
    return tmp_path / "owner-key.json"


def edit(path, **fields):
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_owner_key_is_encrypted_at_rest_and_slow_to_guess(tmp_path):
    save_owner_key(tmp_path / "key", KEY, "secret")
    stored = json.loads((tmp_path / "key").read_text())
    assert stored["scrypt_cost"] >= 2**17
    for spelling in (base64.b64encode(KEY.seed).decode(), KEY.seed.hex(), "secret"):
        assert spelling not in str(stored)


@pytest.mark.parametrize("typed", ["caf\u00e9", "cafe\u0301"])
def test_passphrase_opens_the_key_however_its_accents_are_composed(owner_key, typed):
    assert load_owner_key(owner_key, typed).seed == KEY.seed


@pytest.mark.parametrize("typed", ["cafe", "", "caf\udce9"])
def test_wrong_passphrase_is_named(owner_key, typed):
    with pytest.raises(NeoError, match="passphrase does not open"):
        load_owner_key(owner_key, typed)


def test_owner_key_does_not_open_under_another_did(owner_key):
    edit(owner_key, did=Key(bytes(32)).did)
    with pytest.raises(NeoError):
        load_owner_key(owner_key, "caf\u00e9")


@pytest.mark.parametrize(
    "damage",
    [
        {"scrypt_cost": 17},
        {"scrypt_cost": 2**40},
        {"salt": ""},
        {"nonce": ""},
        {"ciphertext": ""},
        {"tag": ""},
    ],
    ids=str,
)
def test_damaged_owner_key_is_not_blamed_on_the_passphrase(owner_key, damage):
    edit(owner_key, **damage)
    with pytest.raises(NeoError, match=r"cannot be read .* Restore it"):
        load_owner_key(owner_key, "caf\u00e9")


def test_machine_key_is_standard_pkcs8(tmp_path):
    save_key(tmp_path / "key.pem", KEY)
    assert load_pem_private_key((tmp_path / "key.pem").read_bytes(), None).private_bytes_raw() == KEY.seed
    assert load_key(tmp_path / "key.pem").did == KEY.did


@pytest.mark.parametrize("length", [0, 27, 60, 91])
def test_machine_key_that_was_cut_short_is_named(tmp_path, length):
    path = tmp_path / "key.pem"
    save_key(path, KEY)
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(NeoError, match=r"key\.pem cannot be read"):
        load_key(path)

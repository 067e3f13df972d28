import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent_neo.catalogue import SETTINGS
from agent_neo.ledger.folding import Entry
from agent_neo.ledger.membership import Member
from agent_neo.ledger.record import LogId, Ref
from agent_neo.ledger.settings import PAUSED, SettingChanged, Settings, find_setting
from agent_neo.mesh.settings import ADDRESS, BROKER, PEERS
from agent_neo.metabolism.settings import BATTERY_FLOOR_PCT as FLOOR
from agent_neo.runtime.errors import BadInput
from tests.ledger.history import History, did

ADA = Member(did("ada"), "owner", "ada", did("ada"))
LAPTOP, TABLET = (Member(did(name), "host", name, ADA.did) for name in ("laptop", "tablet"))
RIDGE, POND = (Member(did(name), "node", name, ADA.did) for name in ("ridge", "pond"))
BOBS_HOST = Member(did("desktop"), "host", "desktop", did("bob"))


def entry(author, change, seq=1, time_ms=0):
    return Entry(Ref(LogId(author.did, "fleet", "0" * 16), seq), author, time_ms, change)


def change(settings, author, setting, target, text, time_ms=0):
    settings.apply(entry(author, settings.change(setting, target, text), time_ms=time_ms))


def test_node_value_beats_the_owners_which_beats_the_default():
    settings = Settings()
    assert settings.lookup(FLOOR, RIDGE) == ("30", "default")
    change(settings, LAPTOP, FLOOR, RIDGE, "50")
    change(settings, LAPTOP, FLOOR, ADA, "40")
    assert [settings.lookup(FLOOR, node) for node in (RIDGE, POND)] == [("50", "node"), ("40", "owner")]
    change(settings, LAPTOP, FLOOR, RIDGE, None)
    assert settings.lookup(FLOOR, RIDGE) == ("40", "owner")


@pytest.mark.parametrize(("first", "second"), [(LAPTOP, TABLET), (TABLET, LAPTOP)])
def test_later_change_wins_though_its_clock_says_1970(first, second):
    settings = Settings()
    change(settings, first, FLOOR, RIDGE, "50", time_ms=1_800_000_000_000)
    change(settings, second, FLOOR, RIDGE, "60", time_ms=0)
    assert settings.get(FLOOR, RIDGE) == 60


@pytest.mark.parametrize(
    ("author", "setting", "target"),
    [
        (POND, PAUSED, RIDGE),
        (POND, PAUSED, ADA),
        (RIDGE, FLOOR, RIDGE),
        (BOBS_HOST, PAUSED, RIDGE),
        (BOBS_HOST, FLOOR, ADA),
    ],
    ids=lambda value: value.name,
)
def test_only_its_owners_hosts_change_a_nodes_settings(author, setting, target):
    settings = Settings()
    change(settings, author, setting, target, "1")
    assert settings.lookup(setting, RIDGE) == (setting.default, "default")


def test_node_may_pause_itself_and_its_owner_may_resume_it():
    settings = Settings()
    change(settings, RIDGE, PAUSED, RIDGE, "true")
    assert settings.get(PAUSED, RIDGE) is True
    change(settings, LAPTOP, PAUSED, RIDGE, "false")
    assert settings.get(PAUSED, RIDGE) is False


changes = st.builds(
    SettingChanged,
    target=st.sampled_from([ADA.did, RIDGE.did]),
    name=st.just(PAUSED.name),
    value=st.sampled_from(["true", "false", None]),
    version=st.integers(1, 2),
)


@given(
    st.lists(st.tuples(st.sampled_from([LAPTOP, TABLET, RIDGE, BOBS_HOST]), changes), min_size=4), st.data()
)
def test_every_arrival_order_gives_the_same_values(written, data):
    def values(entries):
        settings = Settings()
        for each in entries:
            settings.apply(each)
        return [settings.lookup(PAUSED, node) for node in (RIDGE, POND)]

    entries = [entry(author, body, seq) for seq, (author, body) in enumerate(written, 1)]
    assert values(data.draw(st.permutations(entries))) == values(entries)


def test_change_by_a_host_after_its_revocation_is_undone():
    history = History()
    history.write("laptop", SettingChanged(RIDGE.did, FLOOR.name, "40", 1))
    revocation = history.revocation("laptop")
    history.write("laptop", SettingChanged(RIDGE.did, FLOOR.name, "0", 2))
    history.write("ada", revocation)
    assert history.fold(Settings()).get(FLOOR, RIDGE) == 40


def test_value_that_only_a_later_release_allows_reads_as_the_default():
    settings = Settings()
    settings.apply(entry(LAPTOP, SettingChanged(RIDGE.did, BROKER.name, "nats", 1)))
    assert settings.get(BROKER, RIDGE) == "auto"


@pytest.mark.parametrize(
    ("setting", "text", "value"),
    [
        (FLOOR, " 12.5 ", 12.5),
        (FLOOR, "100", 100),
        (PAUSED, "YES", True),
        (PAUSED, "off", False),
        (BROKER, "Embedded", "embedded"),
        (PEERS, "Ridge, pond barn", ("ridge", "pond", "barn")),
        (ADDRESS, "[::1]:99", ("::1", 99)),
    ],
)
def test_values_are_read_as_people_type_them(setting, text, value):
    settings = Settings()
    change(settings, LAPTOP, setting, RIDGE, text)
    assert settings.get(setting, RIDGE) == value


@pytest.mark.parametrize(
    ("setting", "text", "expected"),
    [
        *((FLOOR, text, "a number from 0 to 100") for text in ("101", "-1", "nan", "1_0", "12,5", "")),
        (PAUSED, "maybe", "true or false"),
        (BROKER, "redis", "one of auto, mosquitto, embedded"),
        (PEERS, "ridge;pond", "node names"),
        pytest.param(PEERS, "a," * 3000, "at most 4096 characters", id="long"),
        (ADDRESS, "8883", "HOST or HOST:PORT"),
    ],
)
def test_bad_value_is_refused_with_what_was_expected(setting, text, expected):
    with pytest.raises(BadInput, match=f"{setting.name} cannot be .* it takes {expected}"):
        Settings().change(setting, RIDGE, text)


def test_every_setting_is_found_by_its_name_and_accepts_its_default():
    for setting in SETTINGS:
        assert find_setting(setting.name.upper().replace("_", "-"), SETTINGS) is setting
        setting.parse(setting.default)

import pytest

from agent_neo.runtime.errors import BadInput
from neoctl.planning import weather
from neoctl.planning.weather import read_weather
from tests.needs import shared_data

GHI = tuple(float(max(0, 600 - 100 * abs(hour % 24 - 12))) for hour in range(48))
AIR = tuple(hour / 2 - 3 for hour in range(48))
TABLE = "hour,ghi_w_m2,air_c\n" + "".join(f"{hour},{GHI[hour]},{AIR[hour]}\n" for hour in range(48))


def read(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "weather").write_bytes(text.encode(encoding))
    return read_weather(path)


def epw(ghi=GHI):
    head = "LOCATION,Tromsø,-,NOR,IWEC,010250,69.68,18.92,1.0,10.0\nCOMMENTS 1,made up\nDATA PERIODS,1,1\n"
    return head + "".join(
        f"1999,3,{1 + hour // 24},{1 + hour % 24},60,?9,{AIR[hour]},-9,80,99000,1,2,3,{ghi[hour]},5,6\n"
        for hour in range(48)
    )


def test_real_tmy3_file_gives_its_place_and_the_same_hours_as_its_table():
    raw, table = (read_weather(shared_data(f"solar/{name}.csv")) for name in ("raw/703165TY", "sand_point"))
    assert (raw.ghi_w_m2, raw.air_c, raw.first_hour) == (table.ghi_w_m2, table.air_c, 0)
    assert (sum(raw.ghi_w_m2), raw.place, raw.utc_offset_h) == (829_243, (55.317, -160.517), -9)


def test_epw_gives_its_place_and_first_day_whatever_its_town_is_spelled_in(tmp_path):
    assert read(tmp_path, epw(), "latin-1") == weather.Weather(GHI, AIR, 59 * 24, (69.68, 18.92), 1)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + TABLE.replace("\n", "\r\n"),
        TABLE.replace(",", ";").replace(".", ","),
        TABLE.replace(",", "\t").upper(),
        "North field, 2024\n\n" + TABLE.replace(",", " , ") + ",,\n\n",
        "".join(",".join(reversed(line.split(","))) + ",note\n" for line in TABLE.splitlines()),
    ],
    ids=["Windows", "decimal commas", "tabs", "title and spaces", "other columns"],
)
def test_table_reads_alike_however_it_was_saved(tmp_path, text):
    assert read(tmp_path, text) == weather.Weather(GHI, AIR)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        *(
            (TABLE.replace("12,600.0", f"12,{bad}"), "line 14 has .* irradiance")
            for bad in ("-5", "nan", "", "1e9")
        ),
        (TABLE.replace("12,600.0,3.0", "12,600.0,276.15"), "line 14 has '276.15' as its air temperature"),
        (TABLE.replace("12,600.0,3.0", "12,600,0,3,0"), "line 14 has more cells"),
        (TABLE.replace("12,600.0,3.0\n", ""), "line 14 is not the next hour"),
        (TABLE.replace("12,600.0", "11,600.0"), "line 14 is not the next hour"),
        (TABLE[:60], "line|holds"),
        (epw((*GHI[:47], 9999)), "line 51 has '9999' as its irradiance"),
        (epw().replace("69.68", "169.68"), "line 1 has '169.68' as its latitude"),
        (TABLE.replace("air_c", "air_f"), "line 1 has no column named air_c"),
        (
            "Sand Point\nDate (MM/DD/YYYY),Time (HH:MM),GHI (W/m^2),Dry-bulb (C)",
            "line 1 is not a TMY3 station",
        ),
        ("", "no known header"),
    ],
    ids=lambda value: value if len(value) < 50 else "file",
)
def test_bad_weather_is_refused_with_its_line(tmp_path, text, cause):
    with pytest.raises(BadInput, match=cause):
        read(tmp_path, text)


@pytest.mark.parametrize(
    ("ghi", "first_hour", "hint"),
    [
        (tuple(ghi / 1000 for ghi in GHI), 0, "kW/m²"),
        (GHI, 9, "brightest at 21:00"),
        (GHI, 1, "count from 0"),
    ],
)
def test_likely_mistake_is_pointed_out(ghi, first_hour, hint):
    [doubt] = weather.doubts(weather.Weather(ghi, AIR, first_hour))
    assert hint in doubt and not list(weather.doubts(weather.Weather(GHI, AIR)))


def test_file_over_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(weather, "WEATHER_BYTES_MAX", len(TABLE) - 1)
    with pytest.raises(BadInput, match="is over"):
        read(tmp_path, TABLE)

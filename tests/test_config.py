import dataclasses
import math
import pickle
from datetime import timedelta
from pathlib import Path

import pytest

from aioucx.config import SETTINGS, Config, mistyped_variables, ucx_arguments
from aioucx.errors import ConfigError


def test_an_argument_beats_a_variable_which_beats_the_default(monkeypatch):
    assert Config().recv_budget == 64 << 20
    monkeypatch.setenv("AIOUCX_RECV_BUDGET", " 8 MiB ")
    assert Config().recv_budget == 8 << 20
    assert Config(recv_budget="1m").recv_budget == 1 << 20


@pytest.mark.parametrize("empty", ["", " ", '""'])
def test_an_empty_variable_counts_as_unset(monkeypatch, empty):
    monkeypatch.setenv("AIOUCX_KEEPALIVE", empty)
    assert Config().keepalive == 2


def test_the_library_ignores_ucx_variables(monkeypatch):
    monkeypatch.setenv("UCX_RNDV_THRESH", "8k")
    assert Config().rndv_thresh == "auto"


def test_words_ignore_case_and_space():
    config = Config(flow_control=" Window ", mtu="AUTO", rndv_thresh="Inf")
    assert (config.flow_control, config.mtu, config.rndv_thresh) == ("window", "auto", "inf")


def test_a_switch_is_not_taken_for_the_directory_of_a_trace():
    assert {Config(trace=each).trace for each in ("0", " Off", "no", False)} == {None}
    for each in "1", "YES", True:
        with pytest.raises(ConfigError, match="expected a directory"):
            Config(trace=each)
    assert Config(trace="./1").trace == Config(trace=Path("1")).trace == str(Path.cwd() / "1")


def test_close_timeout_follows_peer_timeout_unless_it_is_given():
    assert Config(peer_timeout="7s").close_timeout == 7
    assert Config(peer_timeout="7s", close_timeout=1).close_timeout == 1
    assert Config(peer_timeout=timedelta(seconds=7), close_timeout=None).close_timeout == 7


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
@pytest.mark.parametrize("quotes", ['"{}"', " '{}' ", "\u201c{}\u201d"])
def test_quotes_around_a_variable_change_nothing(monkeypatch, setting, quotes):
    plain = Config()
    monkeypatch.setenv(setting.variable, quotes.format(setting.show(getattr(plain, setting.name))))
    assert Config() == plain


@pytest.mark.parametrize("name", ["connect_timeout", "keepalive", "peer_timeout", "close_timeout"])
@pytest.mark.parametrize("typed", [math.inf, "inf", " Infinity", "never"])
def test_a_time_out_may_be_infinite(name, typed):
    config = Config(**{name: typed})
    assert getattr(config, name) == math.inf
    assert dataclasses.replace(config) == config


@pytest.mark.parametrize(
    ("typed", "same_host", "other_host"),
    [
        ("auto", None, None),
        ("inf", math.inf, math.inf),
        (math.inf, math.inf, math.inf),
        (0, 0, 0),
        ("8k", 8192, 8192),
        ("intra:8k,inter:64k", 8192, 65536),
        (" INTER : inf , intra : 1 KiB", 1024, math.inf),
        ("inter:1m", None, 1 << 20),
        ("8192,inter:64k", 8192, 65536),
        ("'intra:0, inf'", 0, math.inf),
    ],
)
def test_the_rendezvous_threshold_depends_on_where_the_peer_is(typed, same_host, other_host):
    config = Config(rndv_thresh=typed)
    assert (config.rndv_threshold(True), config.rndv_threshold(False)) == (same_host, other_host)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("flow_control", "credits", "credit, window or none"),
        ("recv_budget", "63k", "at least 64 KiB"),
        ("recv_budget", "lots", "expected a size"),
        ("recv_budget", None, "expected a size"),
        ("socket_buffer", 32767, "at least 32 KiB"),
        ("socket_buffer", "4g", "at most 1 GiB"),
        ("mtu", 1279, "at least 1280"),
        ("mtu", 65537, "at most 64 KiB, or auto"),
        ("keepalive", 0, "more than 0"),
        ("peer_timeout", "8k", "expected a time"),
        ("peer_timeout", None, "inf means no limit"),
        ("peer_timeout", "400 days", "at most a year, or inf"),
        ("connect_timeout", -math.inf, "expected a time"),
        ("poll_time", -1, "negative"),
        ("poll_time", "inf", "expected a time"),
        ("rnr_timeout", "inf", "expected a time"),
        ("rndv_thresh", "8,192", "no comma"),
        ("rndv_thresh", "1k,2k,inter:3k", "at most once"),
        ("rndv_thresh", "never", "auto or inf"),
        ("rndv_thresh", "intra:1k,intra:2k", "at most once"),
        ("rndv_thresh", "near:1k", "intra:SIZE"),
        ("rndv_perf_diff", 100, "below 100"),
        ("rndv_perf_diff", math.nan, "percentage"),
        ("eager_bandwidth", 0, "more than 0"),
        ("fc_wnd_size", 1.5, "whole number"),
        ("fc_soft_thresh", 1, "between 0 and 1"),
        ("fc_hard_thresh", 0.6, "fc_soft_thresh"),
        ("rnr_retry_count", 8, "at most 7"),
        ("plain_socket", "perhaps", "yes or no"),
    ],
)
def test_a_bad_value_names_the_setting_and_the_cause(name, value, cause):
    with pytest.raises(ConfigError, match=f"^{name}=.*{cause}"):
        Config(**{name: value})


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("AIOUCX_MTU", "jumbo")
    with pytest.raises(ConfigError, match="AIOUCX_MTU"):
        Config()
    with pytest.raises(ConfigError, match="UCX_RNDV_THRESH"):
        ucx_arguments({"UCX_RNDV_THRESH": "big"})


def test_an_unknown_setting_gets_the_nearest_spelling():
    with pytest.raises(ConfigError, match=r"'recv_buget'.*did you mean recv_budget"):
        Config(recv_buget=1)


def test_a_config_is_a_frozen_value_that_can_be_copied():
    config = Config(rndv_thresh="intra:8k,inter:inf", eager_overhead="10us", plain_socket="y")
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.mtu = 1500
    assert {config, pickle.loads(pickle.dumps(config)), dataclasses.replace(config)} == {config}
    assert dataclasses.replace(config, mtu="9k").mtu == 9216


def test_ucx_variables_give_way_to_ours():
    environ = {
        "UCX_RNDV_THRESH": "8k",
        "UCX_RC_FC_WND_SIZE": "16",
        "UCX_RNDV_PERF_DIFF": "5",
        "AIOUCX_RNDV_PERF_DIFF": "7",
        "UCX_TLS": "tcp",
        "UCX_KEEPALIVE_INTERVAL": "auto",
    }
    assert ucx_arguments(environ) == {"rndv_thresh": 8192, "fc_wnd_size": 16}


def test_mistyped_variables_get_the_nearest_spelling():
    nearest = {
        "AIOUCX_RNDV_TRESH": "AIOUCX_RNDV_THRESH",
        "aioucx_mtu": "AIOUCX_MTU",
        "AIOUCX_COLOUR": None,
        "UCX_RNDV_PERF_DIF": "UCX_RNDV_PERF_DIFF",
        "UCX_KEEP_ALIVE_INTERVAL": "UCX_KEEPALIVE_INTERVAL",
        "ucx_ud_timeout": "UCX_UD_TIMEOUT",
        "UCX_RECV_BUDGET": "AIOUCX_RECV_BUDGET",
    }
    harmless = ["AIOUCX_MTU", "UCX_RNDV_THRESH", "UCX_TLS", "UCX_ZCOPY_THRESH", "PATH"]
    harmless += ["UCX_RC_TX_QUEUE_LEN", "UCX_DC_FC_WND_SIZE", "UCX_RC_RETRY_COUNT"]
    harmless += ["UCX_UD_RX_QUEUE_LEN", "UCX_RC_MLX5_RNR_RETRY_COUNT", "AIOUCX_NO_EXTENSIONS"]
    assert mistyped_variables(dict.fromkeys([*nearest, *harmless], "1")) == nearest


@pytest.mark.parametrize("setting", SETTINGS.values(), ids=SETTINGS)
def test_the_manual_gives_each_setting_with_its_default_and_variables(setting):
    manual = (Path(__file__).parents[1] / "docs/reference/settings.md").read_text()
    default = (
        {"close_timeout": "as `peer_timeout`"}.get(setting.name, "unset")
        if setting.default is None
        else setting.show(setting.default)
    )
    assert f"| `{setting.name}` | {default} |" in manual
    assert all(f"`{variable}`" in manual for variable in setting.ucx_variables)

import math

import pytest

import aioucx.integrations.ucxx as ucxx
from aioucx.integrations.ucxx import exceptions
from aioucx.integrations.ucxx._settings import Settings


def test_variables_and_options_reach_the_config(monkeypatch):
    monkeypatch.setenv("UCX_KEEPALIVE_INTERVAL", "250ms")
    monkeypatch.setenv("UCXPY_CONNECT_TIMEOUT", "30")
    settings = Settings({"RNDV_THRESH": 4096, "SEG_SIZE": "3M"})
    assert (settings.config.keepalive, settings.config.rndv_thresh) == (0.25, 4096)
    assert settings.connect_timeout == 30
    assert settings.options()["SEG_SIZE"] == "3M"


@pytest.mark.parametrize(
    ("devices", "host"),
    [
        (" lo ", "127.0.0.1"),
        ("ALL", "0.0.0.0"),
        ("mlx5_0:1", "0.0.0.0"),
        ("lo,eth0", "0.0.0.0"),
        ("mlx5_0", "0.0.0.0"),
        ("rocep1s0", "0.0.0.0"),
        ('"lo"', "127.0.0.1"),
    ],
)
def test_only_a_lone_interface_narrows_the_address(devices, host):
    assert Settings({"NET_DEVICES": devices}).host == host


@pytest.mark.parametrize(
    ("option", "value", "setting", "expected"),
    [
        ("KEEPALIVE_INTERVAL", "inf", "keepalive", math.inf),
        ("KEEPALIVE_INTERVAL", "auto", "keepalive", 2),
        ("RNDV_THRESH", "8192,inter:64k", "rndv_thresh", "intra:8192,inter:65536"),
        ("RC_TX_QUEUE_LEN", "256", "rx_queue_len", 4095),
    ],
)
def test_what_ucx_accepts_is_accepted_in_silence(option, value, setting, expected, caplog):
    assert getattr(Settings({option: value}).config, setting) == expected
    assert not caplog.records


def test_unknown_interface_is_named():
    with pytest.raises(exceptions.UCXNoDeviceError, match="nowhere0"):
        ucxx.init({"NET_DEVICES": "nowhere0"})


def test_bad_value_names_its_variable():
    with pytest.raises(exceptions.UCXInvalidParamError, match="UCX_RNDV_THRESH"):
        ucxx.init({"RNDV_THRESH": "plenty"})


def test_mistyped_option_logs_the_nearest(caplog):
    ucxx.init({"RNDV_TRESH": "8k"})
    assert "UCX_RNDV_THRESH" in caplog.text
